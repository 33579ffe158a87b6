package shunt;

/** What a {@link Memory} holds. BYTE is for quantised codes and scales, and may stand for any other type. */
public enum ElementType {
  BYTE(1),
  BF16(2),
  F16(2),
  F32(4),
  I32(4),
  I64(8);

  private final int bytes;

  ElementType(int bytes) {
    this.bytes = bytes;
  }

  public int bytes() {
    return bytes;
  }
}
