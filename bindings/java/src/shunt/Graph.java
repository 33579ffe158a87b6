package shunt;

import shunt.capi.Capi;

/** Work that {@link Stream#capture} recorded. It keeps the plans and memory of that work alive. */
public final class Graph extends Handle {
  private final Context context;

  Graph(Context context, long address, InUse used) {
    super(new Lifetime("graph", address, graph -> used.releaseAfter(() -> Capi.shunt_graph_destroy(graph))));
    this.context = context;
  }

  public void launch(Stream stream) {
    try (Launch launch = new Launch(context, stream)) {
      launch.run(raw -> Capi.shunt_graph_launch(launch.call.use(this), raw));
    }
  }
}
