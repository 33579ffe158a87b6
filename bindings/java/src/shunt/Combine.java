package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_combine_args;
import shunt.capi.shunt_combine_desc;

/** Returns the experts' results to their tokens, and sums them by weight. */
public final class Combine extends Plan<Combine.Desc> {
  /** Its sizes are those of the dispatch that it answers. */
  public static final class Desc extends Fields {
    public long maxTokens;
    public long hidden;
    public long receiveCapacity;
    public int numSlots;
    public int topK;
    public DType rowDtype = DType.BF16;
    public DType dtype = DType.BF16;

    // clang-format off
    public Desc maxTokens(long value) { maxTokens = value; return this; }
    public Desc hidden(long value) { hidden = value; return this; }
    public Desc receiveCapacity(long value) { receiveCapacity = value; return this; }
    public Desc numSlots(int value) { numSlots = value; return this; }
    public Desc topK(int value) { topK = value; return this; }
    public Desc rowDtype(DType value) { rowDtype = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_combine_desc();
    }
  }

  public static final class Args {
    public long numTokens;
    /** The experts' results, in dispatch's order. */
    public Memory rows;
    public Dispatch.Ledger ledger;
    /** [numTokens, topK] floats. */
    public Memory weights;
    public Memory output;
    public Phase phase = Phase.BOTH;

    public Args(long numTokens, Memory rows, Dispatch.Ledger ledger, Memory weights, Memory output) {
      this.numTokens = numTokens;
      this.rows = rows;
      this.ledger = ledger;
      this.weights = weights;
      this.output = output;
    }
  }

  /** One rank needs no mesh: pass null. */
  public Combine(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc, Capi::shunt_combine_plan);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc, mesh, Capi::shunt_combine_query_sizes);
  }

  /** Collective. */
  public void execute(Args args, Stream stream) {
    long tokens = args.numTokens;
    long capacity = Dispatch.capacity(desc.receiveCapacity, ranks.numRanks * desc.maxTokens * desc.topK);
    try (Launch launch = new Launch(context, stream)) {
      shunt_combine_args struct = launch.call.own(new shunt_combine_args());
      struct.setNumTokens(tokens);
      struct.setRows(launch.matrix("rows", args.rows, false, desc.rowDtype.elementType(), capacity, desc.hidden));
      struct.setRowStride(Launch.rowStride(args.rows));
      struct.setOffsets(
          launch.dense("offsets", args.ledger.offsets(), false, ElementType.I32, 1, share(desc.numSlots) + 1));
      struct.setOrigins(launch.dense("origins", args.ledger.origins(), false, ElementType.I32, capacity, 3));
      struct.setRoutes(launch.dense("routes", args.ledger.routes(), false, ElementType.I32, tokens, desc.topK));
      struct.setWeights(launch.dense("weights", args.weights, false, ElementType.F32, tokens, desc.topK));
      struct.setOutput(launch.matrix("output", args.output, true, desc.dtype.elementType(), tokens, desc.hidden));
      struct.setOutputStride(Launch.rowStride(args.output));
      struct.setPhase(args.phase.ordinal());
      launch.run(raw -> Capi.shunt_combine_execute(launch.call.use(this), struct, raw));
    }
  }
}
