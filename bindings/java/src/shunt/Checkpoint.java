package shunt;

import java.nio.file.Path;
import shunt.capi.Callback;
import shunt.capi.Capi;
import shunt.capi.shunt_checkpoint_info;
import shunt.capi.shunt_layer_desc;
import shunt.capi.shunt_moe_desc;

/** A Hugging Face folder: config.json and single or sharded safetensors, memory-mapped. */
public final class Checkpoint extends Handle {
  public record Info(String modelType, int numLayers, int firstMoeLayer) {}

  public Checkpoint(Path folder) {
    super(new Lifetime("checkpoint",
        Call.result(out -> Capi.shunt_checkpoint_open(Call.text("folder", folder.toString()), out)),
        Capi::shunt_checkpoint_destroy));
  }

  public Info info() {
    try (Call call = new Call()) {
      shunt_checkpoint_info info = call.own(new shunt_checkpoint_info());
      Capi.shunt_checkpoint_get_info(call.use(this), info);
      return Fields.readRecord(Info.class, info);
    }
  }

  /** Describes a layer of the model, in its stored format. The caller then sets {@code maxTokens}. */
  public Moe.Desc describe(int layer) {
    return Call.query(new Moe.Desc(), new shunt_moe_desc(),
        (call, out) -> Capi.shunt_checkpoint_describe(call.use(this), layer, out));
  }

  /** Loads all of a layer's experts, in their stored format. */
  public Layer load(Context context, int layer) {
    Layer.Desc desc = new Layer.Desc();
    desc.layer = layer;
    return load(context, desc);
  }

  /** Reads only this rank's experts. */
  public Layer load(Context context, Layer.Desc desc) {
    Moe.Desc model = describe(desc.layer);
    model.numSlots = desc.slotExperts == null ? 0 : desc.slotExperts.length;
    Layer.Shape shape = Layer.Shape.of(model, desc.rank, desc.numRanks, context);
    long[] layer = new long[1];
    try (Call call = new Call();
        Callback progress = new Callback((done, total, unused) -> desc.progress.report(done, total))) {
      shunt_layer_desc struct = call.own(new shunt_layer_desc());
      struct.setLayer(desc.layer);
      struct.setRank(desc.rank);
      struct.setNumRanks(desc.numRanks);
      struct.setNumSlots(model.numSlots);
      if (desc.slotExperts != null) struct.setSlotExperts(call.array(desc.slotExperts));
      if (desc.progress != null) struct.setProgress(Capi.progress_function());
      struct.setUserData(progress.userData());
      if (desc.format != null) {
        struct.setHasFormat(1);
        struct.setFormat(desc.format.ordinal());
      }
      if (desc.sharedFormat != null) {
        struct.setHasSharedFormat(1);
        struct.setSharedFormat(desc.sharedFormat.ordinal());
      }
      progress.during(() -> Capi.shunt_layer_load(call.use(context), call.use(this), struct, layer));
    } catch (RuntimeException | Error failure) {
      Capi.shunt_layer_destroy(layer[0]);
      throw failure;
    }
    return new Layer(layer[0], shape, model.topK);
  }
}
