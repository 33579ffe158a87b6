package shunt;

import java.nio.ByteBuffer;
import java.util.function.LongConsumer;

/** One call that queues work. It checks that each argument's memory is in reach, long enough and of the right type. */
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

  /** Checks one matrix for each expert, and returns their address. */
  long stack(String name, Memory memory, boolean written, ElementType type, long experts, long rows, long width) {
    checkType(name, memory, written, type);
    return extent(name, memory, written, 8 * type.bytes(), experts, rows, width);
  }

  long matrix(String name, Memory memory, boolean written, ElementType type, long rows, long width) {
    Call.require(expertStride(memory) == 0, "%s takes no expert stride", name);
    return stack(name, memory, written, type, 1, rows, width);
  }

  long dense(String name, Memory memory, boolean written, ElementType type, long rows, long width) {
    Call.require(rowStride(memory) == 0, "%s takes no row stride", name);
    return matrix(name, memory, written, type, rows, width);
  }

  /** Like {@link #stack}, for a format's codes, which may be narrower than a byte. */
  long codes(String name, Memory memory, boolean written, Format format, long experts, long rows, long width) {
    checkType(name, memory, written, format.codeType());
    return extent(name, memory, written, format.info().codeBits, experts, rows, width);
  }

  /** Like {@link #stack}, for elements of any type that is {@code bits} wide. Untyped memory may hold any. */
  long elements(String name, Memory memory, boolean written, int bits, long experts, long rows, long width) {
    ElementType type = memory == null ? ElementType.BYTE : memory.elementType();
    Call.require(type == ElementType.BYTE || 8 * type.bytes() == bits, "%s holds %s, not %d bits", name, type, bits);
    return extent(name, memory, written, bits, experts, rows, width);
  }

  /** Checks dense memory that may hold any type. */
  long bytes(String name, Memory memory, boolean written, long bytes) {
    Call.require(rowStride(memory) == 0 && expertStride(memory) == 0, "%s takes no stride", name);
    return extent(name, memory, written, 8, 1, 1, bytes);
  }

  /** Checks the source or the destination of a copy, which may also be in host memory. */
  long copied(String name, Memory memory, boolean written, long bytes) {
    Call.require(memory.rowStride == 0 && memory.expertStride == 0, "%s takes no stride", name);
    return memory.place == Memory.HOST ? whole(name, memory, written, bytes) : bytes(name, memory, written, bytes);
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

  private static void checkType(String name, Memory memory, boolean written, ElementType type) {
    if (memory == null) return;
    memory.checkElementType(name, type);
    if (!written) memory.checkSource(name, type);
  }

  /** Memory that is left out has the address 0, which the library refuses if the argument is required. */
  private long extent(String name, Memory memory, boolean written, int bits, long experts, long rows, long width) {
    if (memory == null) return 0;
    boolean isInReach = memory.place == place || memory.place == Memory.ANYWHERE;
    Call.require(isInReach, "%s is on another device than the context", name);
    long step = memory.expertStride != 0 ? memory.expertStride : product(Math.max(rows, 0), memory.rowStride);
    long elements = reach(experts, step, reach(rows, memory.rowStride, width));
    return whole(name, memory, written, bits == 4 ? elements - elements / 2 : product(elements, bits / 8));
  }

  private long whole(String name, Memory memory, boolean written, long bytes) {
    Call.require(bytes <= memory.bytes(), "%s has %d bytes, but %d are needed", name, memory.bytes(), bytes);
    if (memory.owner instanceof Lifetime lifetime) call.use(lifetime);
    if (memory.owner instanceof ByteBuffer buffer) {
      Call.require(!written || !buffer.isReadOnly(), "%s is read-only", name);
      call.used.add(buffer);
    }
    if (written) memory.source.set(null);
    return memory.address;
  }
}
