import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.Test;
import shunt.Buffer;
import shunt.Checkpoint;
import shunt.Event;
import shunt.Format;
import shunt.Gemm;
import shunt.Graph;
import shunt.Layer;
import shunt.Memory;
import shunt.Moe;
import shunt.Stream;
import shunt.Weights;

public final class LayerTest extends Fixture {
  @Test
  public void checkpointsOnTwoRanks() {
    for (String name : List.of("qwen3_moe", "deepseek_v3", "gpt_oss_mxfp4")) runOnTwoRanks(name, null, BF16_TOLERANCE);
  }

  @Test
  public void quantisedWhileLoading() {
    runOnTwoRanks("qwen3_moe", Format.FP8, FP8_TOLERANCE);
  }

  @Test
  public void replicatedTokensAndExperts() {
    Checkpoint checkpoint = keep(new Checkpoint(folder("qwen3_moe")));
    Moe.Desc desc = checkpoint.describe(0);
    desc.maxTokens = 37;
    desc.tokenMode = Moe.TokenMode.REPLICATED_SCATTER;
    desc.numSlots = 9;
    desc.maxReplicas = 2;
    ByteBuffer result = onTwoRanks(rank -> {
      Layer.Desc which = share(rank);
      which.slotExperts = new int[] {0, 1, 2, 3, 4, 5, 6, 7, 0};
      Layer layer = keep(checkpoint.load(rank.context(), which));
      Moe moe = keep(new Moe(rank.context(), rank.mesh(), desc));
      Buffer y = keep(rank.context().allocate((19 - rank.index()) * 256));
      Moe.Args args = new Moe.Args(37, keep(rank.context().upload(hiddenStates("qwen3_moe", "input"))), y);
      args.expertMap = keep(rank.context().upload(0, 8, 1, -1, 2, -1, 3, -1, 4, -1, 5, -1, 6, -1, 7, -1));
      Buffer workspace = keep(moe.allocateWorkspace());
      return new Job(() -> moe.execute(layer, args, workspace, rank.stream()), y);
    });
    assertClose(result, hiddenStates("qwen3_moe", "expected").asFloatBuffer(), 128, BF16_TOLERANCE);
  }

  @Test
  public void ownFusedWeightsAndRoutingAtRawAddresses() {
    float[] x = integers(16, 0);
    float[] gateUp = integers(4 * 256, 1);
    float[] down = integers(2 * 256, 2);
    float[] projected = addProduct(new float[32], x, Arrays.copyOfRange(gateUp, 512, 1024), 16);
    float[] active = new float[16];
    for (int i = 0; i < 16; ++i) active[i] = (float) (projected[i] / (1 + Math.exp(-projected[i])) * projected[16 + i]);
    float[] expected = addProduct(new float[16], active, Arrays.copyOfRange(down, 256, 512), 16);

    Moe.Desc desc = new Moe.Desc();
    desc.maxTokens = desc.topK = 1;
    desc.hidden = desc.intermediate = 16;
    desc.numExperts = 2;
    desc.downConfig = new Gemm.Config();
    desc.downConfig.tileM = 32;
    Moe moe = keep(new Moe(context, desc));
    assertEquals(32, moe.configs(1).down().tileM);
    assertEquals(16, moe.roleSplit().hidden);
    Memory fused = keep(context.upload(bf16(gateUp))).withExpertStride(512);
    Moe.Experts experts = new Moe.Experts(
        new Weights(fused), new Weights(fused.slice(512, 1536)), new Weights(keep(context.upload(bf16(down)))));
    Buffer y = keep(context.allocate(32));
    Buffer load = keep(context.upload(new int[4]));
    Moe.Args args = new Moe.Args(1, keep(context.upload(bf16(x))), Memory.at(y.address(), 32));
    args.ids = keep(context.upload(1));
    args.routeWeights = keep(context.upload(1f));
    args.expertLoad = load;
    try (Stream borrowed = Stream.borrow(context, stream.address())) {
      moe.execute(new Moe.OwnWeights(experts, null, null), args, keep(moe.allocateWorkspace()), borrowed);
    }
    assertClose(y.read(), FloatBuffer.wrap(expected), 16, BF16_TOLERANCE);
    assertEquals(1, load.read().getLong(8));
  }

  @Test
  public void graphOutlivesItsClosedPlanAndReplaysOnNewInput() {
    Checkpoint checkpoint = keep(new Checkpoint(folder("olmoe")));
    Moe.Desc desc = checkpoint.describe(0);
    desc.maxTokens = 37;
    ByteBuffer input = hiddenStates("olmoe", "input");
    ByteBuffer output = ByteBuffer.allocateDirect(input.remaining()).order(ByteOrder.nativeOrder());
    Moe.Args args =
        new Moe.Args(37, keep(context.allocate(input.remaining())), keep(context.allocate(input.remaining())));
    Graph graph;
    try (Moe moe = new Moe(context, desc); Layer layer = checkpoint.load(context, 0);
        Buffer workspace = moe.allocateWorkspace()) {
      graph = keep(stream.capture(() -> moe.execute(layer, args, workspace, stream)));
    }
    Event start = keep(new Event(context));
    Event end = keep(new Event(context));
    AtomicBoolean hasRun = new AtomicBoolean();
    stream.copy(args.input, Memory.of(input));
    start.record(stream);
    graph.launch(stream);
    end.record(stream);
    end.holdBack(stream);
    stream.copy(Memory.of(output), args.output);
    stream.callHost(() -> hasRun.set(true));
    stream.synchronize();
    assertTrue(hasRun.get() && end.microsecondsSince(start) > 0);
    assertClose(output, hiddenStates("olmoe", "expected").asFloatBuffer(), desc.hidden, BF16_TOLERANCE);
  }

  private static Layer.Desc share(Rank rank) {
    Layer.Desc which = new Layer.Desc();
    which.rank = rank.index();
    which.numRanks = 2;
    return which;
  }

  private void runOnTwoRanks(String name, Format format, double tolerance) {
    Checkpoint checkpoint = keep(new Checkpoint(folder(name)));
    Moe.Desc desc = checkpoint.describe(checkpoint.info().firstMoeLayer());
    desc.maxTokens = 20;
    if (format != null) desc.format = format;
    int rowBytes = 2 * (int) desc.hidden;
    ByteBuffer result = onTwoRanks(rank -> {
      AtomicBoolean isWhole = new AtomicBoolean();
      Layer.Desc which = share(rank);
      which.format = format;
      which.progress = (done, total) -> isWhole.set(done == total);
      Layer layer = keep(checkpoint.load(rank.context(), which));
      assertTrue(isWhole.get());
      Moe moe = keep(new Moe(rank.context(), rank.mesh(), desc));
      assertEquals(Moe.querySizes(desc, rank.mesh().desc()), moe.sizes());
      int tokens = rank.index() == 0 ? 20 : 17;
      Buffer x = keep(rank.context().upload(hiddenStates(name, "input")
              .slice(20 * rank.index() * rowBytes, tokens * rowBytes)
              .order(ByteOrder.nativeOrder())));
      Buffer y = keep(rank.context().allocate(x.bytes()));
      Buffer workspace = keep(moe.allocateWorkspace());
      return new Job(() -> moe.execute(layer, new Moe.Args(tokens, x, y), workspace, rank.stream()), y);
    });
    assertClose(result, hiddenStates(name, "expected").asFloatBuffer(), desc.hidden, tolerance);
  }
}
