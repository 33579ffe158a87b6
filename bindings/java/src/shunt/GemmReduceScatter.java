package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_gemm_reduce_scatter_args;
import shunt.capi.shunt_gemm_reduce_scatter_desc;

/** Sums A * B^T over the group, in arrival order, and leaves each rank its partition of the rows. */
public final class GemmReduceScatter extends Plan<GemmReduceScatter.Desc> {
  public static final class Desc extends Fields {
    public long maxRows;
    public long n;
    public long k;
    public Format format = Format.BF16;
    public DType cDtype = DType.BF16;
    public ClusterAxis clusterAxis = ClusterAxis.NONE;
    public Gemm.Config config;

    // clang-format off
    public Desc maxRows(long value) { maxRows = value; return this; }
    public Desc n(long value) { n = value; return this; }
    public Desc k(long value) { k = value; return this; }
    public Desc format(Format value) { format = value; return this; }
    public Desc cDtype(DType value) { cDtype = value; return this; }
    public Desc clusterAxis(ClusterAxis value) { clusterAxis = value; return this; }
    public Desc config(Gemm.Config value) { config = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_gemm_reduce_scatter_desc();
    }
  }

  public GemmReduceScatter(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc, Capi::shunt_gemm_reduce_scatter_plan);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc, mesh, Capi::shunt_gemm_reduce_scatter_query_sizes);
  }

  /** This rank's share of {@code numRows}. */
  public long outputRows(long numRows) {
    return Partition.share(numRows, ranks.groupRank(desc.clusterAxis), ranks.groupSize(desc.clusterAxis));
  }

  /** Collective. */
  public void execute(long numRows, Rows a, Weights b, Memory output, Stream stream) {
    try (Launch launch = new Launch(context, stream)) {
      shunt_gemm_reduce_scatter_args struct = launch.call.own(new shunt_gemm_reduce_scatter_args());
      struct.setNumRows(numRows);
      struct.setA(a.toStruct(launch, false, desc.format.ofActivations(), numRows, desc.k));
      struct.setB(Weights.toStruct(launch, "b", b, 1, desc.n, desc.k));
      struct.setOutput(launch.dense("output", output, true, desc.cDtype.elementType(), outputRows(numRows), desc.n));
      launch.run(raw -> Capi.shunt_gemm_reduce_scatter_execute(launch.call.use(this), struct, raw));
    }
  }
}
