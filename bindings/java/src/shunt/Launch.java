package shunt;

import java.nio.ByteBuffer;
import java.util.function.LongConsumer;

/** One call that queues work. It checks that each argument's memory is in reach and long enough. */
final class Launch implements AutoCloseable {
  final Call call = new Call();
  private final Stream stream;
  private final int place;

  Launch(Context context, Stream stream) {
    this.stream = stream;
    place = context.place();
    Call.require(stream.context.place() == place, "the stream is on another device than the plan");
  }

  /** The elements spanned by {@code count} runs of {@code inner} that start {@code stride} apart. 0 means dense. */
  static long reach(long count, long stride, long inner) {
    if (count <= 0 || inner <= 0) return 0;
    long reach = product(count - 1, stride == 0 ? inner : stride) + inner;
    return reach < 0 ? Long.MAX_VALUE : reach;
  }

  /** An overflow gives Long.MAX_VALUE, which then fails every check of a length. */
  static long product(long... factors) {
    long product = 1;
    for (long factor : factors) {
      Call.require(factor >= 0, "an extent or stride is %d; it must not be negative", factor);
      product = factor != 0 && product > Long.MAX_VALUE / factor ? Long.MAX_VALUE : product * factor;
    }
    return product;
  }

  static long rowStride(Memory memory) {
    return memory == null ? 0 : memory.rowStride;
  }

  static long expertStride(Memory memory) {
    return memory == null ? 0 : memory.expertStride;
  }

  /** Memory that is left out is null, which the library refuses where it must. */
  long stack(String name, Memory memory, boolean written, int bits, long experts, long rows, long width) {
    if (memory == null) return 0;
    boolean isInReach = memory.place == place || memory.place == Memory.ANYWHERE;
    Call.require(isInReach, "%s is on another device than the context", name);
    long step = memory.expertStride != 0 ? memory.expertStride : product(Math.max(rows, 0), memory.rowStride);
    long elements = reach(experts, step, reach(rows, memory.rowStride, width));
    return whole(name, memory, written, bits == 4 ? elements - elements / 2 : product(elements, bits / 8));
  }

  long matrix(String name, Memory memory, boolean written, int bits, long rows, long width) {
    Call.require(expertStride(memory) == 0, "%s takes no expert stride", name);
    return stack(name, memory, written, bits, 1, rows, width);
  }

  long dense(String name, Memory memory, boolean written, int bits, long rows, long width) {
    Call.require(rowStride(memory) == 0, "%s takes no row stride", name);
    return matrix(name, memory, written, bits, rows, width);
  }

  /** Checks the source or the destination of a copy, which may also be in host memory. */
  long copied(String name, Memory memory, boolean written, long bytes) {
    Call.require(memory.rowStride == 0 && memory.expertStride == 0, "%s takes no stride", name);
    return memory.place == Memory.HOST ? whole(name, memory, written, bytes)
                                       : dense(name, memory, written, 8, 1, bytes);
  }

  /** Calls {@code function} with the raw stream. The stream then keeps alive whatever this launch used. */
  void run(LongConsumer function) {
    stream.lifetime.acquire();
    try {
      function.accept(stream.lifetime.address);
      stream.retain(call.used);
    } finally {
      stream.lifetime.release();
    }
  }

  @Override
  public void close() {
    call.close();
  }

  private long whole(String name, Memory memory, boolean written, long bytes) {
    Call.require(bytes <= memory.bytes(), "%s has %d bytes, but %d are needed", name, memory.bytes(), bytes);
    if (memory.owner instanceof Lifetime lifetime) call.use(lifetime);
    if (memory.owner instanceof ByteBuffer buffer) {
      Call.require(!written || !buffer.isReadOnly(), "%s is read-only", name);
      call.used.add(buffer);
    }
    return memory.address;
  }
}
