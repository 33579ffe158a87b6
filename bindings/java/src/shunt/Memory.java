package shunt;

import java.nio.ByteBuffer;
import java.util.Objects;
import shunt.capi.Capi;

/** Bytes that queued work reads or writes: a {@link Buffer}, a direct ByteBuffer, a raw address, or part of one. */
public class Memory {
  /** Both the host and queued work can address PINNED_HOST. */
  public enum Kind { DEVICE, PINNED_HOST }

  /** Who can address it: a CUDA ordinal, or one of these. */
  static final int HOST = -1;
  static final int ANYWHERE = -2;

  final long address;
  final int place;
  final Object owner;
  final long rowStride;
  final long expertStride;
  private final long bytes;

  Memory(long address, long bytes, int place, Object owner, long rowStride, long expertStride) {
    Call.require(bytes >= 0 && rowStride >= 0 && expertStride >= 0, "sizes and strides must not be negative");
    this.address = address;
    this.bytes = bytes;
    this.place = place;
    this.owner = owner;
    this.rowStride = rowStride;
    this.expertStride = expertStride;
  }

  /** The remaining bytes of a direct buffer, for copies and for the CPU backend. */
  public static Memory of(ByteBuffer buffer) {
    Call.require(buffer.isDirect(), "the buffer must be direct");
    return new Memory(Capi.address_of(buffer) + buffer.position(), buffer.remaining(), HOST, buffer, 0, 0);
  }

  /** Another library's memory. The caller vouches that the context can address it until the work has run. */
  public static Memory at(long address, long bytes) {
    return new Memory(address, bytes, ANYWHERE, null, 0, 0);
  }

  public final long address() {
    if (owner instanceof Lifetime lifetime) lifetime.acquire().release();
    return address;
  }

  public final long bytes() {
    return bytes;
  }

  /** In bytes. */
  public final Memory slice(long offset, long length) {
    Objects.checkFromIndexSize(offset, length, bytes);
    return new Memory(address + offset, length, place, owner, rowStride, expertStride);
  }

  /** Rows that start this many elements apart. Four-bit codes count one each. */
  public final Memory withRowStride(long elements) {
    return new Memory(address, bytes, place, owner, elements, expertStride);
  }

  /** Experts' matrices that start this many elements apart. */
  public final Memory withExpertStride(long elements) {
    return new Memory(address, bytes, place, owner, rowStride, elements);
  }
}
