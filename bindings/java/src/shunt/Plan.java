package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_mesh_desc;
import shunt.capi.shunt_sizes;

/** A checked and configured operation, which one thread executes at a time. On a mesh, creating it is collective. */
public abstract class Plan<D extends Fields> extends Handle {
  /** The caller lends the workspace to each execution; the plan allocates the memory that peers touch. */
  public record Sizes(long workspaceBytes, long peerBytes) {}

  interface Create<S extends Struct> {
    void call(long context, long mesh, S desc, long[] plan);
  }

  interface Query<S extends Struct> {
    void call(S desc, shunt_mesh_desc mesh, shunt_sizes sizes);
  }

  interface Execute<S extends Struct> {
    void call(long plan, S args, long workspace, long workspaceBytes, long stream);
  }

  final Context context;
  final D desc;
  final Mesh.Desc ranks;

  <S extends Struct> Plan(Context context, Mesh mesh, D desc, Create<S> create) {
    super(create(context, mesh, desc, create));
    this.context = context;
    this.desc = Fields.copyOf(desc);
    ranks = ranksOf(mesh);
  }

  /** Returns a copy of the description. */
  public final D desc() {
    return Fields.copyOf(desc);
  }

  public final Sizes sizes() {
    return Call.query(Sizes.class, new shunt_sizes(), (call, out) -> Capi.shunt_plan_get_sizes(call.use(this), out));
  }

  /** Plans on one stream can share the largest of their workspaces. */
  public final Buffer allocateWorkspace() {
    return context.allocate(sizes().workspaceBytes);
  }

  /** Throws, and forgets, the first fault that queued work has met, such as a bad expert id. Synchronise first. */
  public final void poll() {
    Call.with(this, Capi::shunt_plan_poll);
  }

  /**
   * Promises that no rank has more tokens in the coming calls of a Moe, Dispatch or Combine; 0 lifts the promise.
   * Between hosts the messages shrink to match. Every rank gives the same number, between the same two calls.
   */
  public final void limitTokens(long tokens) {
    Call.with(this, plan -> Capi.shunt_plan_limit_tokens(plan, tokens));
  }

  /**
   * While it is enabled, a call that spans hosts first exchanges its counts, and then sends only the tokens that each
   * host serves. It synchronises the stream, and so cannot be captured. Every rank sets it alike.
   */
  public final void sendExactSizes(boolean enabled) {
    Call.with(this, plan -> Capi.shunt_plan_send_exact_sizes(plan, enabled ? 1 : 0));
  }

  static Mesh.Desc ranksOf(Mesh mesh) {
    return mesh == null ? new Mesh.Desc(0, 1) : mesh.desc();
  }

  static <S extends Struct> Sizes query(Fields desc, Mesh.Desc mesh, Query<S> query) {
    return Call.query(Sizes.class, new shunt_sizes(),
        (call, out) -> query.call(desc.toStruct(call), mesh == null ? null : mesh.toStruct(call), out));
  }

  final long share(long units) {
    return Partition.share(units, ranks.rank, ranks.numRanks);
  }

  final <S extends Struct> void run(Launch launch, Execute<S> execute, S args, Memory workspace) {
    long bytes = workspace == null ? 0 : workspace.bytes();
    long address = launch.bytes("workspace", workspace, true, bytes);
    launch.run(stream -> execute.call(launch.call.use(this), args, address, bytes, stream));
  }

  private static <S extends Struct> Lifetime create(Context context, Mesh mesh, Fields desc, Create<S> create) {
    try (Call call = new Call()) {
      long plan = Call.result(
          out -> create.call(call.use(context), mesh == null ? 0 : call.use(mesh), desc.toStruct(call), out));
      return new Lifetime("plan", plan, Capi::shunt_plan_destroy);
    }
  }
}
