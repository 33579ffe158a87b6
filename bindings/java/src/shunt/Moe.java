package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_gemm_config;
import shunt.capi.shunt_moe_args;
import shunt.capi.shunt_moe_desc;
import shunt.capi.shunt_moe_weights;

/** The whole layer. One plan serves every layer of a model, and any number of tokens up to {@code maxTokens}. */
public final class Moe extends Plan<Moe.Desc> {
  public enum Activation { SWIGLU, GEGLU, GEGLU_TANH, GPT_OSS, SWIGLU_CAPPED, SITU, RELU2 }

  /** Whether a choice's weight multiplies the expert's output, or its input. */
  public enum Weighting { OUTPUT, INPUT }

  /** ORDERED gives the same bits on every run; REDUCE takes less workspace. */
  public enum CombineMode { ORDERED, REDUCE }

  public enum TokenMode { SHARDED, REPLICATED, REPLICATED_SCATTER }

  public record Configs(Gemm.Config gateUp, Gemm.Config down) {}

  /** Gate and up are [experts, intermediate, hidden], and down [experts, hidden, intermediate]. RELU2 has no gate. */
  public record Experts(Weights gate, Weights up, Weights down) {}

  /**
   * An engine's own weights: of this rank's slots, of the shared experts and of the router. Null where there are none.
   */
  public record OwnWeights(Experts routed, Experts shared, Router router) {}

  /** The further weights that a description may ask for. The vectors are all BF16, or all have one element type. */
  public static final class Extras {
    /** [latent, hidden], in the shared experts' format. */
    public Weights latentIn;
    /** [hidden, latent], likewise. */
    public Weights latentOut;
    /** [hidden]. */
    public Memory sharedScore;
    /** [hidden]. */
    public Memory routerNorm;
    /** [latent]. */
    public Memory latentNorm;

    private ElementType vectorType() {
      Memory first = sharedScore != null ? sharedScore : routerNorm != null ? routerNorm : latentNorm;
      return ElementType.of(first, ElementType.BF16, ElementType.F16, ElementType.F32);
    }
  }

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
    public Route.GroupRanking groupRanking = Route.GroupRanking.BEST_TWO;
    public Weighting weighting = Weighting.OUTPUT;
    /** Further rows of the router. A choice of one adds the token itself, times its weight. */
    public int numIdentityExperts;
    /** This and upBound are for {@link Activation#SITU}. */
    public float gateBound;
    public float upBound;
    /** Null is the routed experts' format. */
    public Format sharedFormat;
    /** Null is the routed experts' limit. */
    public Float sharedLimit;
    /** This and the norms each need their vector in {@link Extras}. */
    public boolean hasSharedScore;
    public boolean hasRouterNorm;
    public boolean hasLatentNorm;
    public float normEpsilon;
    /** The width of the routed experts' rows, if it is not hidden. */
    public long latent;
    /** An id that is unused, as -1 is; or null. */
    public Integer absentId;
    /** Lets an expert's row of expertMap be all -1. */
    public boolean skipsUnmapped;
    /** With no mesh and {@link TokenMode#REPLICATED}, the plan gives the partial sum of this rank among so many. */
    public int partialRank;
    public int partialNumRanks;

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
    public Desc groupRanking(Route.GroupRanking value) { groupRanking = value; return this; }
    public Desc weighting(Weighting value) { weighting = value; return this; }
    public Desc numIdentityExperts(int value) { numIdentityExperts = value; return this; }
    public Desc gateBound(float value) { gateBound = value; return this; }
    public Desc upBound(float value) { upBound = value; return this; }
    public Desc sharedFormat(Format value) { sharedFormat = value; return this; }
    public Desc sharedLimit(float value) { sharedLimit = value; return this; }
    public Desc hasSharedScore(boolean value) { hasSharedScore = value; return this; }
    public Desc hasRouterNorm(boolean value) { hasRouterNorm = value; return this; }
    public Desc hasLatentNorm(boolean value) { hasLatentNorm = value; return this; }
    public Desc normEpsilon(float value) { normEpsilon = value; return this; }
    public Desc latent(long value) { latent = value; return this; }
    public Desc absentId(int value) { absentId = value; return this; }
    public Desc skipsUnmapped(boolean value) { skipsUnmapped = value; return this; }
    public Desc partialRank(int value) { partialRank = value; return this; }
    public Desc partialNumRanks(int value) { partialNumRanks = value; return this; }
    // clang-format on

    int slots() {
      return numSlots != 0 ? numSlots : numExperts;
    }

    int routerRows() {
      return numExperts + numIdentityExperts;
    }

    @Override
    Struct newStruct() {
      shunt_moe_desc struct = new shunt_moe_desc();
      struct.setHasSharedFormat(sharedFormat != null ? 1 : 0);
      struct.setHasSharedLimit(sharedLimit != null ? 1 : 0);
      struct.setHasAbsentId(absentId != null ? 1 : 0);
      return struct;
    }
  }

  /**
   * The choices are ids and their weights routeWeights. Either may be left to the scores, which come from logits if
   * given, and else from the router's matrix.
   */
  public static final class Args {
    public long numTokens;
    public Memory input;
    /** The input itself, or memory apart from it. */
    public Memory output;
    /** [numTokens, topK] ints, unless their element type is I64. */
    public Memory ids;
    /** [numTokens, topK] floats, unless their element type is BF16 or F16. */
    public Memory routeWeights;
    public Memory logits;
    /** Needed with logits. */
    public DType logitsDtype;
    /** [numExperts, maxReplicas] ints. */
    public Memory expertMap;
    /** [numExperts] longs, to which this rank's choices are added. */
    public Memory expertLoad;
    /** [numTokens, hidden], which the router reads in place of the input. */
    public Memory routerInput;
    /** The same for the shared experts and their score. */
    public Memory sharedInput;
    /** [numTokens], of a type that ids may have, for a router with a table of ids. */
    public Memory tokenIds;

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
    shape = desc.partialNumRanks > 1 ? Layer.Shape.of(desc, desc.partialRank, desc.partialNumRanks, context)
                                     : Layer.Shape.of(desc, ranks.rank, ranks.numRanks, context);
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
      execute(launch, layer.weightsFor(launch.call, shape, desc.topK), args, workspace);
    }
  }

  /** Collective. */
  public void execute(OwnWeights weights, Args args, Memory workspace, Stream stream) {
    execute(weights, new Extras(), args, workspace, stream);
  }

  /** Collective. */
  public void execute(OwnWeights weights, Extras extras, Args args, Memory workspace, Stream stream) {
    long hidden = desc.hidden;
    long latent = desc.latent;
    try (Launch launch = new Launch(context, stream)) {
      shunt_moe_weights struct = launch.call.own(new shunt_moe_weights());
      if (weights.routed != null) {
        long width = latent != 0 ? latent : hidden;
        struct.setGate(Weights.toStruct(launch, "gate", weights.routed.gate, localSlots(), desc.intermediate, width));
        struct.setUp(Weights.toStruct(launch, "up", weights.routed.up, localSlots(), desc.intermediate, width));
        struct.setDown(Weights.toStruct(launch, "down", weights.routed.down, localSlots(), width, desc.intermediate));
      }
      if (weights.shared != null) {
        long width = desc.sharedIntermediate;
        struct.setSharedGate(Weights.toStruct(launch, "shared.gate", weights.shared.gate, 1, width, hidden));
        struct.setSharedUp(Weights.toStruct(launch, "shared.up", weights.shared.up, 1, width, hidden));
        struct.setSharedDown(Weights.toStruct(launch, "shared.down", weights.shared.down, 1, hidden, width));
      }
      struct.setRouter(Router.toStruct(launch, weights.router, desc.routerRows(), hidden, desc.topK));
      struct.setLatentIn(Weights.toStruct(launch, "latentIn", extras.latentIn, 1, latent, hidden));
      struct.setLatentOut(Weights.toStruct(launch, "latentOut", extras.latentOut, 1, hidden, latent));
      ElementType vectorType = extras.vectorType();
      struct.setSharedScore(launch.dense("sharedScore", extras.sharedScore, false, vectorType, 1, hidden));
      struct.setRouterNorm(launch.dense("routerNorm", extras.routerNorm, false, vectorType, 1, hidden));
      struct.setLatentNorm(launch.dense("latentNorm", extras.latentNorm, false, vectorType, 1, latent));
      struct.setVectorDtype(vectorType.dtype());
      execute(launch, struct, args, workspace);
    }
  }

  private void execute(Launch launch, shunt_moe_weights weights, Args args, Memory workspace) {
    long tokens = args.numTokens;
    long rows = desc.tokenMode == TokenMode.REPLICATED_SCATTER ? share(tokens) : tokens;
    shunt_moe_args struct = launch.call.own(new shunt_moe_args());
    struct.setNumTokens(tokens);
    ElementType type = desc.dtype.elementType();
    struct.setInput(launch.matrix("input", args.input, false, type, tokens, desc.hidden));
    struct.setInputStride(Launch.rowStride(args.input));
    struct.setRouterInput(launch.matrix("routerInput", args.routerInput, false, type, tokens, desc.hidden));
    struct.setRouterInputStride(Launch.rowStride(args.routerInput));
    struct.setSharedInput(launch.matrix("sharedInput", args.sharedInput, false, type, tokens, desc.hidden));
    struct.setSharedInputStride(Launch.rowStride(args.sharedInput));
    struct.setOutput(launch.matrix("output", args.output, true, type, rows, desc.hidden));
    struct.setOutputStride(Launch.rowStride(args.output));
    struct.setWeights(weights);
    ElementType indexType = ElementType.ofIndices(args.ids != null ? args.ids : args.tokenIds);
    struct.setIds(launch.matrix("ids", args.ids, false, indexType, tokens, desc.topK));
    struct.setIdsStride(Launch.rowStride(args.ids));
    struct.setTokenIds(launch.dense("tokenIds", args.tokenIds, false, indexType, tokens, 1));
    struct.setIndexType(indexType.indexType());
    ElementType weightType = ElementType.ofReals(args.routeWeights);
    struct.setRouteWeights(launch.matrix("routeWeights", args.routeWeights, false, weightType, tokens, desc.topK));
    struct.setRouteWeightsStride(Launch.rowStride(args.routeWeights));
    struct.setRouteWeightsType(weightType.realType());
    DType logitsDtype = Route.checkedLogitsDtype(args.logits, args.logitsDtype);
    struct.setLogits(launch.matrix("logits", args.logits, false, logitsDtype.elementType(), tokens, desc.routerRows()));
    struct.setLogitsStride(Launch.rowStride(args.logits));
    struct.setLogitsDtype(logitsDtype.ordinal());
    struct.setExpertMap(
        launch.dense("expertMap", args.expertMap, false, ElementType.I32, desc.numExperts, desc.maxReplicas));
    struct.setExpertLoad(launch.dense("expertLoad", args.expertLoad, true, ElementType.I64, desc.numExperts, 1));
    run(launch, Capi::shunt_moe_execute, struct, workspace);
  }
}
