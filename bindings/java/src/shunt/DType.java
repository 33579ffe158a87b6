package shunt;

/** The type of tokens and results. */
public enum DType {
  BF16,
  F16,
  F32;

  public int bytes() {
    return this == F32 ? 4 : 2;
  }

  int bits() {
    return 8 * bytes();
  }
}
