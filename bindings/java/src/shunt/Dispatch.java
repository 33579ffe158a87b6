package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_dispatch_args;
import shunt.capi.shunt_dispatch_desc;

/** Sends tokens to their experts' ranks, for engines that bring their own experts. */
public final class Dispatch extends Plan<Dispatch.Desc> {
  /**
   * The ints that dispatch writes and combine reads.
   *
   * @param offsets [localSlots + 1]: where each slot's rows start
   * @param origins [capacity, 3] of rank, token and position among its topK
   * @param routes [numTokens, topK], opaque
   */
  public record Ledger(Memory offsets, Memory origins, Memory routes) {}

  public static final class Desc extends Fields {
    public long maxTokens;
    public long hidden;
    public long receiveCapacity;
    public int numExperts;
    public int topK;
    public int numSlots;
    public int maxReplicas;
    public DType dtype = DType.BF16;
    public Format format = Format.BF16;
    public Toggle roleSplit = Toggle.AUTO;
    public int blockSize;
    public int nTrips;

    // clang-format off
    public Desc maxTokens(long value) { maxTokens = value; return this; }
    public Desc hidden(long value) { hidden = value; return this; }
    public Desc receiveCapacity(long value) { receiveCapacity = value; return this; }
    public Desc numExperts(int value) { numExperts = value; return this; }
    public Desc topK(int value) { topK = value; return this; }
    public Desc numSlots(int value) { numSlots = value; return this; }
    public Desc maxReplicas(int value) { maxReplicas = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    public Desc format(Format value) { format = value; return this; }
    public Desc roleSplit(Toggle value) { roleSplit = value; return this; }
    public Desc blockSize(int value) { blockSize = value; return this; }
    public Desc nTrips(int value) { nTrips = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_dispatch_desc();
    }
  }

  public static final class Args {
    public long numTokens;
    public Memory input;
    /** [numTokens, topK] ints. */
    public Memory ids;
    /** Out: [capacity, hidden], sorted by local slot, then by origin. */
    public Rows rows;
    public Ledger ledger;
    /** [numExperts, maxReplicas] ints. */
    public Memory expertMap;
    /** [numExperts] longs, to which this rank's choices are added. */
    public Memory expertLoad;
    public Phase phase = Phase.BOTH;

    public Args(long numTokens, Memory input, Memory ids, Rows rows, Ledger ledger) {
      this.numTokens = numTokens;
      this.input = input;
      this.ids = ids;
      this.rows = rows;
      this.ledger = ledger;
    }
  }

  /** One rank needs no mesh: pass null. */
  public Dispatch(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc, Capi::shunt_dispatch_plan);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc, mesh, Capi::shunt_dispatch_query_sizes);
  }

  /** How many experts, or replicas of them, this rank holds. */
  public long localSlots() {
    return share(desc.numSlots != 0 ? desc.numSlots : desc.numExperts);
  }

  /** The rows that this rank must be able to receive. */
  public long capacity() {
    return capacity(desc.receiveCapacity, ranks.numRanks * desc.maxTokens * desc.topK);
  }

  public RoleSplit roleSplit() {
    return RoleSplit.of(this);
  }

  /** Collective. */
  public void execute(Args args, Memory workspace, Stream stream) {
    long tokens = args.numTokens;
    try (Launch launch = new Launch(context, stream)) {
      shunt_dispatch_args struct = launch.call.own(new shunt_dispatch_args());
      struct.setNumTokens(tokens);
      struct.setInput(launch.matrix("input", args.input, false, desc.dtype.elementType(), tokens, desc.hidden));
      struct.setInputStride(Launch.rowStride(args.input));
      struct.setIds(launch.dense("ids", args.ids, false, ElementType.I32, tokens, desc.topK));
      struct.setExpertMap(
          launch.dense("expertMap", args.expertMap, false, ElementType.I32, desc.numExperts, desc.maxReplicas));
      struct.setExpertLoad(launch.dense("expertLoad", args.expertLoad, true, ElementType.I64, desc.numExperts, 1));
      struct.setRows(args.rows.toStruct(launch, true, desc.format, capacity(), desc.hidden));
      struct.setOffsets(launch.dense("offsets", args.ledger.offsets, true, ElementType.I32, 1, localSlots() + 1));
      struct.setOrigins(launch.dense("origins", args.ledger.origins, true, ElementType.I32, capacity(), 3));
      struct.setRoutes(launch.dense("routes", args.ledger.routes, true, ElementType.I32, tokens, desc.topK));
      struct.setPhase(args.phase.ordinal());
      run(launch, Capi::shunt_dispatch_execute, struct, workspace);
    }
  }

  static long capacity(long asked, long most) {
    return asked == 0 ? most : Math.min(asked, most);
  }
}
