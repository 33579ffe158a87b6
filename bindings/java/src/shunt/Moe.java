package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_gemm_config;
import shunt.capi.shunt_moe_args;
import shunt.capi.shunt_moe_desc;
import shunt.capi.shunt_moe_weights;

/** The whole layer. One plan serves every layer of a model, and any number of tokens up to {@code maxTokens}. */
public final class Moe extends Plan<Moe.Desc> {
  public enum Activation { SWIGLU, GEGLU, GEGLU_TANH, GPT_OSS }

  /** ORDERED gives the same bits on every run; REDUCE takes less workspace. */
  public enum CombineMode { ORDERED, REDUCE }

  public enum TokenMode { SHARDED, REPLICATED, REPLICATED_SCATTER }

  public record Configs(Gemm.Config gateUp, Gemm.Config down) {}

  /** Gate and up are [experts, intermediate, hidden], and down [experts, hidden, intermediate]. */
  public record Experts(Weights gate, Weights up, Weights down) {}

  /**
   * An engine's own weights: of this rank's slots, of the shared experts and of the router. Null where there are none.
   */
  public record OwnWeights(Experts routed, Experts shared, Router router) {}

  public static final class Desc extends Fields {
    public long maxTokens;
    public long hidden;
    public long intermediate;
    public long sharedIntermediate;
    public long receiveCapacity;
    public int numExperts;
    public int topK;
    /** The type of the input and the output. */
    public DType dtype = DType.BF16;
    /** The format of the weights. */
    public Format format = Format.BF16;
    public Activation activation = Activation.SWIGLU;
    public float activationLimit;
    public CombineMode combine = CombineMode.ORDERED;
    public TokenMode tokenMode = TokenMode.SHARDED;
    public Route.Scoring scoring = Route.Scoring.SOFTMAX;
    public boolean renormalize;
    public int numGroups;
    public int topGroups;
    public float routedScale;
    public int numSlots;
    public int maxReplicas;
    public Toggle roleSplit = Toggle.AUTO;
    public int blockSize;
    public int nTrips;
    public Gemm.Config gateUpConfig;
    public Gemm.Config downConfig;
    /** Gives a token the same bits in a batch of any size. It needs {@link CombineMode#ORDERED}. */
    public boolean batchInvariant;

    // clang-format off
    public Desc maxTokens(long value) { maxTokens = value; return this; }
    public Desc hidden(long value) { hidden = value; return this; }
    public Desc intermediate(long value) { intermediate = value; return this; }
    public Desc sharedIntermediate(long value) { sharedIntermediate = value; return this; }
    public Desc receiveCapacity(long value) { receiveCapacity = value; return this; }
    public Desc numExperts(int value) { numExperts = value; return this; }
    public Desc topK(int value) { topK = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    public Desc format(Format value) { format = value; return this; }
    public Desc activation(Activation value) { activation = value; return this; }
    public Desc activationLimit(float value) { activationLimit = value; return this; }
    public Desc combine(CombineMode value) { combine = value; return this; }
    public Desc tokenMode(TokenMode value) { tokenMode = value; return this; }
    public Desc scoring(Route.Scoring value) { scoring = value; return this; }
    public Desc renormalize(boolean value) { renormalize = value; return this; }
    public Desc numGroups(int value) { numGroups = value; return this; }
    public Desc topGroups(int value) { topGroups = value; return this; }
    public Desc routedScale(float value) { routedScale = value; return this; }
    public Desc numSlots(int value) { numSlots = value; return this; }
    public Desc maxReplicas(int value) { maxReplicas = value; return this; }
    public Desc roleSplit(Toggle value) { roleSplit = value; return this; }
    public Desc blockSize(int value) { blockSize = value; return this; }
    public Desc nTrips(int value) { nTrips = value; return this; }
    public Desc gateUpConfig(Gemm.Config value) { gateUpConfig = value; return this; }
    public Desc downConfig(Gemm.Config value) { downConfig = value; return this; }
    public Desc batchInvariant(boolean value) { batchInvariant = value; return this; }
    // clang-format on

    int slots() {
      return numSlots != 0 ? numSlots : numExperts;
    }

    @Override
    Struct newStruct() {
      return new shunt_moe_desc();
    }
  }

  /** The routing comes from ids and routeWeights if given, else from logits, else from the router's matrix. */
  public static final class Args {
    public long numTokens;
    public Memory input;
    public Memory output;
    /** [numTokens, topK] ints. */
    public Memory ids;
    /** [numTokens, topK] floats. */
    public Memory routeWeights;
    public Memory logits;
    /** Needed with logits. */
    public DType logitsDtype;
    /** [numExperts, maxReplicas] ints. */
    public Memory expertMap;
    /** [numExperts] longs, to which this rank's choices are added. */
    public Memory expertLoad;

    public Args(long numTokens, Memory input, Memory output) {
      this.numTokens = numTokens;
      this.input = input;
      this.output = output;
    }
  }

  private final Layer.Shape shape;

  public Moe(Context context, Desc desc) {
    this(context, null, desc);
  }

  public Moe(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc, Capi::shunt_moe_plan);
    shape = Layer.Shape.of(desc, ranks.rank, ranks.numRanks, context);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc, mesh, Capi::shunt_moe_query_sizes);
  }

  /** How many experts, or replicas of them, this rank holds. */
  public long localSlots() {
    return shape.localSlots();
  }

  public RoleSplit roleSplit() {
    return RoleSplit.of(this);
  }

  public Configs configs(long numTokens) {
    try (Call call = new Call()) {
      shunt_gemm_config gateUp = call.own(new shunt_gemm_config());
      shunt_gemm_config down = call.own(new shunt_gemm_config());
      Capi.shunt_moe_get_config(call.use(this), numTokens, gateUp, down);
      Configs configs = new Configs(new Gemm.Config(), new Gemm.Config());
      configs.gateUp.read(gateUp);
      configs.down.read(down);
      return configs;
    }
  }

  /** Collective. */
  public void execute(Layer layer, Args args, Memory workspace, Stream stream) {
    try (Launch launch = new Launch(context, stream)) {
      execute(launch, layer.weightsFor(launch.call, shape), args, workspace);
    }
  }

  /** Collective. */
  public void execute(OwnWeights weights, Args args, Memory workspace, Stream stream) {
    long hidden = desc.hidden;
    try (Launch launch = new Launch(context, stream)) {
      shunt_moe_weights struct = launch.call.own(new shunt_moe_weights());
      if (weights.routed != null) {
        struct.setGate(Weights.toStruct(launch, "gate", weights.routed.gate, localSlots(), desc.intermediate, hidden));
        struct.setUp(Weights.toStruct(launch, "up", weights.routed.up, localSlots(), desc.intermediate, hidden));
        struct.setDown(Weights.toStruct(launch, "down", weights.routed.down, localSlots(), hidden, desc.intermediate));
      }
      if (weights.shared != null) {
        long width = desc.sharedIntermediate;
        struct.setSharedGate(Weights.toStruct(launch, "shared.gate", weights.shared.gate, 1, width, hidden));
        struct.setSharedUp(Weights.toStruct(launch, "shared.up", weights.shared.up, 1, width, hidden));
        struct.setSharedDown(Weights.toStruct(launch, "shared.down", weights.shared.down, 1, hidden, width));
      }
      struct.setRouter(Router.toStruct(launch, weights.router, desc.numExperts, hidden));
      execute(launch, struct, args, workspace);
    }
  }

  private void execute(Launch launch, shunt_moe_weights weights, Args args, Memory workspace) {
    long tokens = args.numTokens;
    long rows = desc.tokenMode == TokenMode.REPLICATED_SCATTER ? share(tokens) : tokens;
    shunt_moe_args struct = launch.call.own(new shunt_moe_args());
    struct.setNumTokens(tokens);
    struct.setInput(launch.matrix("input", args.input, false, desc.dtype.elementType(), tokens, desc.hidden));
    struct.setInputStride(Launch.rowStride(args.input));
    struct.setOutput(launch.matrix("output", args.output, true, desc.dtype.elementType(), rows, desc.hidden));
    struct.setOutputStride(Launch.rowStride(args.output));
    struct.setWeights(weights);
    struct.setIds(launch.dense("ids", args.ids, false, ElementType.I32, tokens, desc.topK));
    struct.setRouteWeights(launch.dense("routeWeights", args.routeWeights, false, ElementType.F32, tokens, desc.topK));
    DType logitsDtype = Route.checkedLogitsDtype(args.logits, args.logitsDtype);
    struct.setLogits(launch.matrix("logits", args.logits, false, logitsDtype.elementType(), tokens, desc.numExperts));
    struct.setLogitsStride(Launch.rowStride(args.logits));
    struct.setLogitsDtype(logitsDtype.ordinal());
    struct.setExpertMap(
        launch.dense("expertMap", args.expertMap, false, ElementType.I32, desc.numExperts, desc.maxReplicas));
    struct.setExpertLoad(launch.dense("expertLoad", args.expertLoad, true, ElementType.I64, desc.numExperts, 1));
    run(launch, Capi::shunt_moe_execute, struct, workspace);
  }
}
