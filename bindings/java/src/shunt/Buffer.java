package shunt;

import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.ShortBuffer;
import shunt.capi.Capi;

/** A context's memory, not cleared. Its reads and writes wait only for the default stream: synchronise others first. */
public final class Buffer extends Memory implements AutoCloseable {
  private final Lifetime lifetime;
  private final long context;

  /** The lifetime must keep the context alive. */
  Buffer(Lifetime lifetime, Context context, long address, long bytes, int place, ElementType type) {
    super(address, bytes, place, lifetime, type);
    this.lifetime = lifetime;
    this.context = context.lifetime.address;
  }

  /** Copies the remaining bytes of {@code source} to the start. */
  public Buffer write(ByteBuffer source) {
    Call.require(source.remaining() <= bytes(), "%d bytes exceed the buffer's %d", source.remaining(), bytes());
    this.source.set(null);
    try (Call call = new Call()) {
      copyNow(call, address, call.bytes(Call.inNativeOrder("source", source)), source.remaining());
    }
    return this;
  }

  /** Copies the contents to a new direct buffer, in native order. */
  public ByteBuffer read() {
    ByteBuffer copy = Call.allocate(bytes());
    try (Call call = new Call()) {
      copyNow(call, call.bytes(copy), address, bytes());
    }
    return copy;
  }

  /** Reads the contents as F32. */
  public float[] readFloats() {
    checkElementType("the buffer", ElementType.F32);
    FloatBuffer floats = read().asFloatBuffer();
    float[] values = new float[floats.remaining()];
    floats.get(values);
    return values;
  }

  /** Reads the contents as BF16, and widens them. */
  public float[] readBf16() {
    checkElementType("the buffer", ElementType.BF16);
    ShortBuffer shorts = read().asShortBuffer();
    short[] bits = new short[shorts.remaining()];
    shorts.get(bits);
    return Bf16.toFloats(bits);
  }

  /** Freeing may wait for all work on the device. */
  @Override
  public void close() {
    lifetime.close();
  }

  private void copyNow(Call call, long destination, long source, long count) {
    call.use(lifetime);
    Capi.shunt_memory_copy(context, destination, source, count, 0);
    Capi.shunt_stream_synchronize(context, 0);
  }
}
