package shunt;

import shunt.capi.Capi;
import shunt.capi.shunt_moe_weights;

/** One rank's weights of one layer, in a context's memory. It does not need its checkpoint to stay open. */
public final class Layer extends Handle {
  /** Gets the bytes done and their total, on the loading thread. */
  public interface Progress {
    void report(long done, long total);
  }

  public static final class Desc {
    public int layer;
    public int rank;
    public int numRanks = 1;
    /** Converts the experts while loading; null keeps the stored format. */
    public Format format;
    /** The same for the shared experts and the latent matrices. */
    public Format sharedFormat;
    /** The expert in each slot of the whole mesh; null if expert e is in slot e. */
    public int[] slotExperts;
    public Progress progress;

    // clang-format off
    public Desc layer(int value) { layer = value; return this; }
    public Desc rank(int value) { rank = value; return this; }
    public Desc numRanks(int value) { numRanks = value; return this; }
    public Desc format(Format value) { format = value; return this; }
    public Desc sharedFormat(Format value) { sharedFormat = value; return this; }
    public Desc slotExperts(int... value) { slotExperts = value; return this; }
    public Desc progress(Progress value) { progress = value; return this; }
    // clang-format on
  }

  /** What a plan and a layer must agree on. */
  record Shape(long hidden, long intermediate, long sharedIntermediate, long latent, int numExperts,
      int numIdentityExperts, long firstSlot, long localSlots, int device) {
    static Shape of(Moe.Desc desc, int rank, int numRanks, Context context) {
      Partition.Desc slots = new Partition.Desc();
      slots.axisSize = desc.slots();
      slots.unitNumel = 1;
      slots.numRanks = numRanks;
      Partition own = Partition.of(slots, rank, 0);
      return new Shape(desc.hidden, desc.intermediate, desc.sharedIntermediate, desc.latent, desc.numExperts,
          desc.numIdentityExperts, own.rankUnitStart(), own.rankUnits(), context.place());
    }
  }

  private final Shape shape;
  private final int topK;

  Layer(long address, Shape shape, int topK) {
    super(new Lifetime("layer", address, Capi::shunt_layer_destroy));
    this.shape = shape;
    this.topK = topK;
  }

  /** A plan may choose more or fewer experts than the model does, unless a table holds the choices. */
  shunt_moe_weights weightsFor(Call call, Shape plan, int planTopK) {
    Call.require(shape.equals(plan), "the layer has %s, but the plan needs %s", shape, plan);
    long address = Call.result(out -> Capi.shunt_layer_get_weights(call.use(this), out));
    shunt_moe_weights weights = new shunt_moe_weights(address, false);
    Call.require(planTopK == topK || weights.getRouter().getIdTable() == 0,
        "the layer's table has %d ids for a token, but the plan's topK is %d", topK, planTopK);
    return weights;
  }
}
