import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.Test;
import shunt.AllGather;
import shunt.Buffer;
import shunt.Checkpoint;
import shunt.HostTensor;
import shunt.Layer;
import shunt.Memory;
import shunt.Mesh;
import shunt.Moe;
import shunt.ShuntException;
import shunt.Stream;

public final class ErrorsTest extends Fixture {
  private final Checkpoint checkpoint = keep(new Checkpoint(folder("qwen3_moe")));
  private final Moe.Desc desc = describe();
  private final Moe moe = keep(new Moe(context, desc));
  private final Layer layer = keep(checkpoint.load(context, 0));
  private final Buffer workspace = keep(moe.allocateWorkspace());
  private final Buffer x = keep(context.upload(hiddenStates("qwen3_moe", "input")));
  private final Buffer y = keep(context.allocate(x.bytes()));

  @Test
  public void badArgumentsAreNamed() {
    desc.topK = 99;
    assertRefused("top_k", () -> new Moe(context, desc));
    assertRefused("input has 9472 bytes, but 9728 are needed", () -> run(new Moe.Args(38, x, y)));
    assertRefused("input has 9472 bytes", () -> run(new Moe.Args(Long.MAX_VALUE, x, y)));
    assertRefused("input has 9472 bytes", () -> run(new Moe.Args(37, x.withRowStride(136), y)));
    assertRefused("num_tokens", () -> run(new Moe.Args(-1, x, y)));
    assertRefused("output", () -> run(new Moe.Args(37, x, null)));
    assertRefused("overlap", () -> run(new Moe.Args(2, x, x.slice(256, 512))));
    assertRefused("workspace", () -> moe.execute(layer, new Moe.Args(37, x, y), null, stream));
    assertRefused("direct", () -> Memory.of(ByteBuffer.allocate(16)));
    assertRefused("read-only", () -> stream.copy(Memory.of(ByteBuffer.allocateDirect(9472).asReadOnlyBuffer()), x));
    assertRefused("NUL", () -> HostTensor.read(folder("qwen3_moe"), "a\0b"));
    Layer.Desc half = new Layer.Desc();
    half.numRanks = 2;
    assertRefused("localSlots=4", () -> moe.execute(keep(checkpoint.load(context, half)), null, workspace, stream));
  }

  @Test
  public void whatWouldBeMisreadIsRefused() {
    assertRefused("BIG_ENDIAN", () -> context.upload(ByteBuffer.allocate(4).putFloat(1).flip()));
    assertRefused("stride", () -> stream.copy(y, Memory.of(ByteBuffer.allocateDirect(16)).withRowStride(2)));
    Moe.Args args = new Moe.Args(1, x, y);
    args.logits = keep(context.upload(new float[8]));
    assertRefused("logitsDtype", () -> run(args));
    AllGather.Desc gather = new AllGather.Desc(4, 8);
    gather.elementBytes = 4;
    gather.memoryConfig = new AllGather.MemoryConfig();
    gather.memoryConfig.strides = new long[] {0, 1};
    assertRefused("above 0", () -> new AllGather(context, null, gather));
    assertEquals(5L, keep(context.upload(5L, 6L)).read().getLong());
    assertEquals(2, keep(context.upload((short) 7)).bytes());
  }

  @Test
  public void aDroppedStreamKeepsItsBuffers() {
    ByteBuffer target = ByteBuffer.allocateDirect(16);
    WeakReference<ByteBuffer> watched = new WeakReference<>(target);
    new Stream(context).copy(Memory.of(target), x.slice(0, 16));
    target = null;
    System.gc();
    assertNotNull(watched.get());
  }

  @Test
  public void otherFailuresHaveTheirStatus() {
    assertStatus(ShuntException.Status.FILE, () -> new Checkpoint(folder("absent")));
    Moe.Args args = new Moe.Args(1, x, y);
    args.ids = keep(context.upload(0, 8));
    args.routeWeights = keep(context.upload(1f, 1f));
    run(args);
    stream.synchronize();
    assertStatus(ShuntException.Status.BAD_INPUT, moe::poll);
    Mesh mesh = twoRanks().get(0).mesh();
    mesh.abort();
    assertStatus(ShuntException.Status.ABORTED, mesh::poll);
  }

  @Test
  public void useAfterCloseThrows() {
    Memory part = x.slice(0, 256);
    x.close();
    x.close();
    assertClosed("buffer", x::read);
    assertClosed("buffer", () -> run(new Moe.Args(1, part, y)));
    layer.close();
    assertClosed("layer", () -> run(new Moe.Args(0, null, null)));
    moe.close();
    assertClosed("plan", moe::sizes);
    stream.close();
    assertClosed("stream", () -> stream.fill(y, (byte) 0));
    context.close();
    assertClosed("context", () -> context.allocate(1));
  }

  @Test
  public void closingUnderQueuedWorkIsHarmless() {
    CompletableFuture<Void> gate = new CompletableFuture<>();
    stream.callHost(gate::join);
    try {
      run(new Moe.Args(37, x, y));
      List.of(x, workspace).forEach(Buffer::close);
      List.of(moe, layer, context).forEach(handle -> handle.close());
    } finally {
      gate.complete(null);
    }
    stream.synchronize();
    assertClose(y.read(), hiddenStates("qwen3_moe", "expected").asFloatBuffer(), 128, BF16_TOLERANCE);
  }

  @Test
  public void exceptionsOfCallbacksReachTheCaller() {
    Layer.Desc which = new Layer.Desc();
    which.progress = (done, total) -> List.of().iterator().remove();
    assertThrows(UnsupportedOperationException.class, () -> checkpoint.load(context, which));
    assertRefused("allGather gave", () -> twoRanks().get(0).mesh().connectWith(List::of));
    assertRefused("output", () -> stream.capture(() -> run(new Moe.Args(37, x, null))));
    stream.synchronize(); // it would fail if the stream were still capturing
  }

  private Moe.Desc describe() {
    Moe.Desc described = checkpoint.describe(0);
    described.maxTokens = 64;
    return described;
  }

  private void run(Moe.Args args) {
    moe.execute(layer, args, workspace, stream);
  }

  private static void assertRefused(String words, Runnable call) {
    String message = assertThrows(IllegalArgumentException.class, call::run).getMessage();
    assertTrue(message, message.contains(words));
  }

  private static void assertStatus(ShuntException.Status status, Runnable call) {
    assertEquals(status, assertThrows(ShuntException.class, call::run).status());
  }

  private static void assertClosed(String name, Runnable call) {
    assertEquals("the " + name + " is closed", assertThrows(IllegalStateException.class, call::run).getMessage());
  }
}
