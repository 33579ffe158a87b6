package shunt;

import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicReference;
import shunt.capi.Capi;

/**
 * Bytes that queued work reads or writes: a {@link Buffer}, a direct ByteBuffer, a raw address, or part of one.
 *
 * <p>Memory that has an element type, from {@link #as} or {@link Context#allocate(ElementType, long)}, is refused
 * wherever another type is needed. A buffer that was uploaded from an array is checked against the array's type too,
 * but only where it is read, and only until something may have overwritten it.
 */
public class Memory {
  /** Both the host and queued work can address PINNED_HOST. */
  public enum Kind { DEVICE, PINNED_HOST }

  /** A place is a CUDA ordinal, or one of these two. */
  static final int HOST = -1;
  static final int ANYWHERE = -2;

  final long address;
  final int place;
  final Object owner;
  final long rowStride;
  final long expertStride;
  private final long bytes;
  private final ElementType type;
  /** The array that the contents came from, or null. All views of one allocation share this. */
  final AtomicReference<SourceArray> source;

  Memory(long address, long bytes, int place, Object owner, ElementType type) {
    this(address, bytes, place, owner, 0, 0, type, new AtomicReference<>());
  }

  private Memory(long address, long bytes, int place, Object owner, long rowStride, long expertStride, ElementType type,
      AtomicReference<SourceArray> source) {
    Call.require(bytes >= 0 && rowStride >= 0 && expertStride >= 0, "sizes and strides must not be negative");
    this.address = address;
    this.bytes = bytes;
    this.place = place;
    this.owner = owner;
    this.rowStride = rowStride;
    this.expertStride = expertStride;
    this.type = Objects.requireNonNull(type, "type");
    this.source = source;
  }

  /** The remaining bytes of a direct buffer, for copies and for the CPU backend. */
  public static Memory of(ByteBuffer buffer) {
    Call.require(buffer.isDirect(), "the buffer must be direct");
    return new Memory(Capi.address_of(buffer) + buffer.position(), buffer.remaining(), HOST, buffer, ElementType.BYTE);
  }

  /** Another library's memory. The caller vouches that the context can address it until the work has run. */
  public static Memory at(long address, long bytes) {
    return new Memory(address, bytes, ANYWHERE, null, ElementType.BYTE);
  }

  public final long address() {
    if (owner instanceof Lifetime lifetime) lifetime.acquire().release();
    source.set(null); // Whoever has the address may write anything there.
    return address;
  }

  public final long bytes() {
    return bytes;
  }

  /** The element type, which is BYTE if none was given. */
  public final ElementType elementType() {
    return type;
  }

  /** The same bytes as elements of {@code type}. Nothing is converted. */
  public final Memory as(ElementType type) {
    return new Memory(address, bytes, place, owner, rowStride, expertStride, type, source);
  }

  /** A part of this memory. The offset and the length are in bytes. */
  public final Memory slice(long offset, long length) {
    Objects.checkFromIndexSize(offset, length, bytes);
    return new Memory(address + offset, length, place, owner, rowStride, expertStride, type, source);
  }

  /** Rows that start this many elements apart. Four-bit codes count one each. */
  public final Memory withRowStride(long elements) {
    return new Memory(address, bytes, place, owner, elements, expertStride, type, source);
  }

  /** Experts' matrices that start this many elements apart. */
  public final Memory withExpertStride(long elements) {
    return new Memory(address, bytes, place, owner, rowStride, elements, type, source);
  }

  final void checkElementType(String name, ElementType wanted) {
    Call.require(type.standsFor(wanted), "%s holds %s; it must hold %s", name, type, wanted);
  }

  final void checkSource(String name, ElementType wanted) {
    if (type != ElementType.BYTE) return; // The caller's word overrides the array's type.
    SourceArray array = source.get();
    Call.require(
        array == null || array.canHold(wanted), "%s was uploaded from %s; it must hold %s", name, array, wanted);
  }
}
