package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_epilogue_info;
import shunt.capi.shunt_gemm_args;
import shunt.capi.shunt_gemm_config;
import shunt.capi.shunt_gemm_desc;

/** The grouped GEMM: C[g] = A[g] * B[g]^T, accumulated in F32. */
public final class Gemm extends Plan<Gemm.Desc> {
  public enum Layout { RAGGED, MASKED, GENERAL }

  public enum Epilogue { STORE, REDUCE }

  /** How the epilogue stages a tile for TMA. */
  public record EpilogueInfo(int tmaBm, int stageN, int swizzle, int numBuffers) {}

  /** A kernel configuration. As an override, a field left at 0 stays the planner's choice. */
  public static final class Config extends Fields {
    public int tileM;
    public int ctaGroup;
    public int pipelineStages;
    public int splitK;
    public int band;
    public int grid;

    // clang-format off
    public Config tileM(int value) { tileM = value; return this; }
    public Config ctaGroup(int value) { ctaGroup = value; return this; }
    public Config pipelineStages(int value) { pipelineStages = value; return this; }
    public Config splitK(int value) { splitK = value; return this; }
    public Config band(int value) { band = value; return this; }
    public Config grid(int value) { grid = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_gemm_config();
    }
  }

  public static final class Desc extends Fields {
    /** The most rows of all groups together if the layout is ragged, and of each group if it is masked. */
    public long maxRows;
    public long n;
    public long k;
    public int numGroups;
    public Layout layout = Layout.RAGGED;
    public Format format = Format.BF16;
    public DType cDtype = DType.BF16;
    public Epilogue epilogue = Epilogue.STORE;
    public Config config;

    // clang-format off
    public Desc maxRows(long value) { maxRows = value; return this; }
    public Desc n(long value) { n = value; return this; }
    public Desc k(long value) { k = value; return this; }
    public Desc numGroups(int value) { numGroups = value; return this; }
    public Desc layout(Layout value) { layout = value; return this; }
    public Desc format(Format value) { format = value; return this; }
    public Desc cDtype(DType value) { cDtype = value; return this; }
    public Desc epilogue(Epilogue value) { epilogue = value; return this; }
    public Desc config(Config value) { config = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_gemm_desc();
    }
  }

  /** The arguments of the ragged and masked layouts. */
  public static final class Args {
    public Rows a;
    public Weights b;
    public Memory c;
    /** Ragged: [numGroups + 1] ints. */
    public Memory offsets;
    /** Masked: [numGroups] ints. */
    public Memory counts;
    /** Ragged: the rows that A and C hold; null is maxRows. */
    public Long numRows;
    public long expectedRows;

    public Args(Rows a, Weights b, Memory c) {
      this.a = a;
      this.b = b;
      this.c = c;
    }
  }

  /** The general layout's arguments, each an array over the groups. What the addresses point to is not checked. */
  public static final class GeneralArgs {
    /** [numGroups, 4] ints: M, N, K and L. */
    public Memory problems;
    public Memory aPointers;
    public Memory aScalePointers;
    public Memory bPointers;
    public Memory bScalePointers;
    public Memory cPointers;
    /** [numGroups, 3] longs. */
    public Memory rowStrides;
    public long expectedRows;
  }

  public Gemm(Context context, Desc desc) {
    super(context, null, desc,
        (long raw, long mesh, shunt_gemm_desc struct, long[] out) -> Capi.shunt_gemm_plan(raw, struct, out));
  }

  public static Sizes querySizes(Desc desc) {
    return Plan.<shunt_gemm_desc>query(desc, null, (struct, mesh, out) -> Capi.shunt_gemm_query_sizes(struct, out));
  }

  public static EpilogueInfo epilogueInfo(DType cDtype) {
    return Call.query(
        EpilogueInfo.class, new shunt_epilogue_info(), (call, out) -> Capi.shunt_epilogue_query(cDtype.ordinal(), out));
  }

  public Config config(long expectedRows) {
    return Call.query(new Config(), new shunt_gemm_config(),
        (call, out) -> Capi.shunt_gemm_get_config(call.use(this), expectedRows, out));
  }

  public void execute(Args args, Memory workspace, Stream stream) {
    Call.require(desc.layout != Layout.GENERAL, "the general layout takes GeneralArgs");
    long rows = desc.layout == Layout.MASKED ? desc.numGroups * desc.maxRows
        : args.numRows == null               ? desc.maxRows
                                             : args.numRows;
    try (Launch launch = new Launch(context, stream)) {
      shunt_gemm_args struct = launch.call.own(new shunt_gemm_args());
      struct.setA(args.a.toStruct(launch, false, desc.format.ofActivations(), rows, desc.k));
      struct.setB(Weights.toStruct(launch, "b", args.b, desc.numGroups, desc.n, desc.k));
      struct.setC(launch.matrix("c", args.c, true, desc.cDtype.elementType(), rows, desc.n));
      struct.setCStride(Launch.rowStride(args.c));
      struct.setOffsets(launch.dense("offsets", args.offsets, false, ElementType.I32, 1, desc.numGroups + 1));
      struct.setCounts(launch.dense("counts", args.counts, false, ElementType.I32, 1, desc.numGroups));
      struct.setNumRows(args.numRows == null ? 0 : args.numRows);
      struct.setHasNumRows(args.numRows == null ? 0 : 1);
      struct.setExpectedRows(args.expectedRows);
      run(launch, Capi::shunt_gemm_execute, struct, workspace);
    }
  }

  public void execute(GeneralArgs args, Memory workspace, Stream stream) {
    int groups = desc.numGroups;
    try (Launch launch = new Launch(context, stream)) {
      shunt_gemm_args struct = launch.call.own(new shunt_gemm_args());
      struct.setProblems(launch.dense("problems", args.problems, false, ElementType.I32, groups, 4));
      struct.setAPointers(launch.dense("aPointers", args.aPointers, false, ElementType.I64, groups, 1));
      struct.setAScalePointers(launch.dense("aScalePointers", args.aScalePointers, false, ElementType.I64, groups, 1));
      struct.setBPointers(launch.dense("bPointers", args.bPointers, false, ElementType.I64, groups, 1));
      struct.setBScalePointers(launch.dense("bScalePointers", args.bScalePointers, false, ElementType.I64, groups, 1));
      struct.setCPointers(launch.dense("cPointers", args.cPointers, false, ElementType.I64, groups, 1));
      struct.setRowStrides(launch.dense("rowStrides", args.rowStrides, false, ElementType.I64, groups, 3));
      struct.setExpectedRows(args.expectedRows);
      run(launch, Capi::shunt_gemm_execute, struct, workspace);
    }
  }
}
