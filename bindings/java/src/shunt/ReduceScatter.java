package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_reduce_scatter_args;
import shunt.capi.shunt_reduce_scatter_desc;

/** Sums the group's tensors in F32, in rank order, and leaves each rank its part. */
public final class ReduceScatter extends Plan<ReduceScatter.Desc> {
  public static final class Desc extends Fields {
    /** The largest shape that each rank's input may have. */
    public long[] shape;
    /** The dimension to split; -1 is the last. Null partitions the tensor flat. */
    public Integer dim;
    public long granularity;
    public DType dtype = DType.BF16;
    public ClusterAxis clusterAxis = ClusterAxis.NONE;

    // clang-format off
    public Desc shape(long... value) { shape = value; return this; }
    public Desc dim(int value) { dim = value; return this; }
    public Desc granularity(long value) { granularity = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    public Desc clusterAxis(ClusterAxis value) { clusterAxis = value; return this; }
    // clang-format on

    public Desc(long... shape) {
      this.shape = shape;
    }

    @Override
    Struct newStruct() {
      shunt_reduce_scatter_desc struct = new shunt_reduce_scatter_desc();
      struct.setNumDims(shape.length);
      struct.setHasDim(dim != null ? 1 : 0);
      return struct;
    }
  }

  public ReduceScatter(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc, Capi::shunt_reduce_scatter_plan);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc, mesh, Capi::shunt_reduce_scatter_query_sizes);
  }

  /** This rank's part of an input of {@code shape}. */
  public long[] outputShape(long... shape) {
    Call.require(
        shape.length == desc.shape.length, "shape has %d entries; it must have %d", shape.length, desc.shape.length);
    int own = ranks.groupRank(desc.clusterAxis);
    int size = ranks.groupSize(desc.clusterAxis);
    if (desc.dim == null) return new long[] {Partition.elements(Launch.product(shape), 0, desc.dtype, own, size)};
    int axis = Math.floorMod(desc.dim, shape.length);
    long unit = Math.max(desc.granularity, 1);
    long[] part = shape.clone();
    part[axis] = Partition.share(shape[axis] / unit, own, size) * unit;
    return part;
  }

  /** Collective. */
  public void execute(Memory input, Memory output, Stream stream) {
    execute(desc.shape, input, output, stream);
  }

  /** Collective. The shape is this call's: the same on all ranks, and no larger than planned. */
  public void execute(long[] shape, Memory input, Memory output, Stream stream) {
    try (Launch launch = new Launch(context, stream)) {
      shunt_reduce_scatter_args struct = launch.call.own(new shunt_reduce_scatter_args());
      struct.setInput(launch.dense("input", input, false, desc.dtype.elementType(), 1, Launch.product(shape)));
      struct.setOutput(
          launch.dense("output", output, true, desc.dtype.elementType(), 1, Launch.product(outputShape(shape))));
      if (shape != desc.shape) struct.setShape(launch.call.array(shape));
      launch.run(raw -> Capi.shunt_reduce_scatter_execute(launch.call.use(this), struct, raw));
    }
  }
}
