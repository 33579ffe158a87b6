package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_all_reduce_args;
import shunt.capi.shunt_all_reduce_desc;

/** Sums the group's tensors in F32, in rank order, and gives every rank the same bits. */
public final class AllReduce extends Plan<AllReduce.Desc> {
  public static final class Desc extends Fields {
    public long maxElements;
    public DType dtype = DType.BF16;
    public ClusterAxis clusterAxis = ClusterAxis.NONE;

    // clang-format off
    public Desc maxElements(long value) { maxElements = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    public Desc clusterAxis(ClusterAxis value) { clusterAxis = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_all_reduce_desc();
    }
  }

  public AllReduce(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc, Capi::shunt_all_reduce_plan);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc, mesh, Capi::shunt_all_reduce_query_sizes);
  }

  /** Collective. The number of elements is the same in the whole group. The output may be the input. */
  public void execute(long numElements, Memory input, Memory output, Stream stream) {
    try (Launch launch = new Launch(context, stream)) {
      shunt_all_reduce_args struct = launch.call.own(new shunt_all_reduce_args());
      struct.setNumElements(numElements);
      struct.setInput(launch.dense("input", input, false, desc.dtype.elementType(), 1, numElements));
      struct.setOutput(launch.dense("output", output, true, desc.dtype.elementType(), 1, numElements));
      launch.run(raw -> Capi.shunt_all_reduce_execute(launch.call.use(this), struct, raw));
    }
  }
}
