package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_route_args;
import shunt.capi.shunt_route_desc;

/** Chooses each token's experts, in F32. Among equal scores the lower id wins. */
public final class Route extends Plan<Route.Desc> {
  public enum Scoring { SOFTMAX, SIGMOID, SQRT_SOFTPLUS }

  /** Whether a group of experts is ranked by the sum of its two best scores, or by its best. */
  public enum GroupRanking { BEST_TWO, BEST }

  public static final class Desc extends Fields {
    public long maxTokens;
    public long hidden;
    public int numExperts;
    public int topK;
    public DType dtype = DType.BF16;
    public Scoring scoring = Scoring.SOFTMAX;
    public boolean renormalize;
    public int numGroups;
    public int topGroups;
    public float routedScale;
    public GroupRanking groupRanking = GroupRanking.BEST_TWO;

    // clang-format off
    public Desc maxTokens(long value) { maxTokens = value; return this; }
    public Desc hidden(long value) { hidden = value; return this; }
    public Desc numExperts(int value) { numExperts = value; return this; }
    public Desc topK(int value) { topK = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    public Desc scoring(Scoring value) { scoring = value; return this; }
    public Desc renormalize(boolean value) { renormalize = value; return this; }
    public Desc numGroups(int value) { numGroups = value; return this; }
    public Desc topGroups(int value) { topGroups = value; return this; }
    public Desc routedScale(float value) { routedScale = value; return this; }
    public Desc groupRanking(GroupRanking value) { groupRanking = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_route_desc();
    }
  }

  /** Set either the logits, or the input and the router. */
  public static final class Args {
    public long numTokens;
    /** Out: [numTokens, topK] ints, best first. */
    public Memory ids;
    /** Out: [numTokens, topK] floats. */
    public Memory weights;
    public Memory logits;
    /** Needed with logits. */
    public DType logitsDtype;
    public Memory input;
    public Router router;

    public Args(long numTokens, Memory ids, Memory weights) {
      this.numTokens = numTokens;
      this.ids = ids;
      this.weights = weights;
    }
  }

  public Route(Context context, Desc desc) {
    super(context, null, desc,
        (long raw, long mesh, shunt_route_desc struct, long[] out) -> Capi.shunt_route_plan(raw, struct, out));
  }

  public static Sizes querySizes(Desc desc) {
    return Plan.<shunt_route_desc>query(desc, null, (struct, mesh, out) -> Capi.shunt_route_query_sizes(struct, out));
  }

  public void execute(Args args, Memory workspace, Stream stream) {
    long tokens = args.numTokens;
    try (Launch launch = new Launch(context, stream)) {
      shunt_route_args struct = launch.call.own(new shunt_route_args());
      struct.setNumTokens(tokens);
      DType logitsDtype = checkedLogitsDtype(args.logits, args.logitsDtype);
      struct.setLogits(launch.matrix("logits", args.logits, false, logitsDtype.elementType(), tokens, desc.numExperts));
      struct.setLogitsStride(Launch.rowStride(args.logits));
      struct.setLogitsDtype(logitsDtype.ordinal());
      struct.setInput(launch.matrix("input", args.input, false, desc.dtype.elementType(), tokens, desc.hidden));
      struct.setInputStride(Launch.rowStride(args.input));
      struct.setRouter(Router.toStruct(launch, args.router, desc.numExperts, desc.hidden, desc.topK));
      struct.setIds(launch.dense("ids", args.ids, true, ElementType.I32, tokens, desc.topK));
      struct.setWeights(launch.dense("weights", args.weights, true, ElementType.F32, tokens, desc.topK));
      run(launch, Capi::shunt_route_execute, struct, workspace);
    }
  }

  /** Memory need not know its element type, so a default could misread F32 logits in silence. */
  static DType checkedLogitsDtype(Memory logits, DType dtype) {
    Call.require(logits == null || dtype != null, "logits is set, but logitsDtype is not");
    return dtype != null ? dtype : DType.BF16;
  }
}
