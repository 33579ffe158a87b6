import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;

import java.util.Arrays;
import java.util.function.Consumer;
import org.junit.Test;
import shunt.Bf16;
import shunt.Buffer;
import shunt.DType;
import shunt.ElementType;
import shunt.Memory;
import shunt.Moe;
import shunt.Weights;

/** On a row of ones, expert e of this layer gives e + 1. */
public final class ElementTypesTest extends Fixture {
  private static final int WIDTH = 16;

  private final Moe moe =
      keep(new Moe(context, new Moe.Desc().maxTokens(1).hidden(WIDTH).intermediate(WIDTH).numExperts(4).topK(2)));
  private final Moe.Experts experts =
      new Moe.Experts(diagonals(16, 16, 16, 16), diagonals(1 / 16f, 1 / 16f, 1 / 16f, 1 / 16f), diagonals(1, 2, 3, 4));
  private final Buffer y = keep(context.allocate(ElementType.BF16, WIDTH));

  @Test
  public void arraysOfTheWrongTypeAreRefused() {
    assertRight(args -> {});
    assertRefused("ids was uploaded from long[]; it must hold I32", args -> args.ids = keep(context.upload(2L, 3L)));
    assertRefused("ids was uploaded from long[]; it must hold I32",
        args -> args.ids = keep(context.upload(0L, 2L, 3L)).slice(8, 16));
    assertRefused("ids was uploaded from long[]; it must hold I32", args -> {
      args.ids = keep(context.upload(2L, 3L));
      args.expertLoad = args.ids.as(ElementType.I64);
    });
    assertRefused("ids was uploaded from float[]; it must hold I32", args -> args.ids = keep(context.upload(2f, 3f)));
    assertRefused("routeWeights was uploaded from int[]; it must hold F32",
        args -> args.routeWeights = keep(context.upload(1, 1)));
    assertRefused(
        "input was uploaded from float[]; it must hold BF16", args -> args.input = keep(context.upload(row(1))));
    assertRefused("logits was uploaded from float[]; it must hold BF16", args -> {
      args.logits = keep(context.upload(0f, 0f, 1f, 1f));
      args.logitsDtype = DType.BF16;
    });
  }

  @Test
  public void aDeclaredTypeHoldsForOutputsAndAfterWrites() {
    assertRefused("output holds F32; it must hold BF16", args -> args.output = y.as(ElementType.F32));
    assertRefused("ids holds F32; it must hold I32", args -> {
      args.ids = keep(context.allocate(ElementType.F32, 2));
      stream.copy(args.ids, keep(context.upload(2, 3)));
    });
    assertRefused("ids has 8 bytes, but 16 are needed",
        args -> args.ids = Memory.at(keep(context.upload(2L, 3L)).address(), 16).as(ElementType.I64).slice(0, 8));
    assertThrows(IllegalArgumentException.class, y::readFloats);
  }

  @Test
  public void anUploadedArrayCanBeReusedForAnotherType() {
    assertRight(args -> args.ids = keep(context.upload(2L | 3L << 32)).as(ElementType.I32));
    assertRight(args -> args.ids = keep(context.upload(9L)).write(keep(context.upload(2, 3)).read()));
    assertRight(args -> {
      args.ids = keep(context.upload(9L));
      stream.copy(args.ids, keep(context.upload(2, 3)));
    });
    assertRight(args -> args.input = keep(context.upload(Bf16.fromFloats(row(1)))));
  }

  @Test
  public void bf16RoundsToNearestEven() {
    float[] values = {257, 259, -257.5f, 0, Float.MAX_VALUE, Float.intBitsToFloat(0x7fffffff)};
    float[] rounded = {256, 260, -258, 0, Float.POSITIVE_INFINITY, Float.NaN};
    assertArrayEquals(rounded, Bf16.toFloats(Bf16.fromFloats(values)), 0);
    assertArrayEquals(rounded, keep(context.uploadBf16(values)).readBf16(), 0);
    assertEquals((short) 0xbf80, Bf16.fromFloat(-1));
  }

  private static float[] row(float value) {
    float[] values = new float[WIDTH];
    Arrays.fill(values, value);
    return values;
  }

  private Weights diagonals(float... values) {
    float[] matrices = new float[values.length * WIDTH * WIDTH];
    for (int row = 0; row < values.length * WIDTH; ++row) matrices[row * WIDTH + row % WIDTH] = values[row / WIDTH];
    return new Weights(keep(context.uploadBf16(matrices)));
  }

  private void run(Consumer<Moe.Args> change) {
    Moe.Args args = new Moe.Args(1, keep(context.uploadBf16(row(1))), y);
    args.ids = keep(context.upload(2, 3));
    args.routeWeights = keep(context.upload(0.5f, 0.5f));
    change.accept(args);
    stream.fill(y, (byte) 0xff);
    moe.execute(new Moe.OwnWeights(experts, null, null), args, keep(moe.allocateWorkspace()), stream);
    stream.synchronize();
    moe.poll();
  }

  private void assertRight(Consumer<Moe.Args> change) {
    run(change);
    assertArrayEquals(row(3.5f), y.readBf16(), 0);
  }

  private void assertRefused(String message, Consumer<Moe.Args> change) {
    assertEquals(message, assertThrows(IllegalArgumentException.class, () -> run(change)).getMessage());
  }
}
