package shunt;

/** The type of tokens and results. */
public enum DType {
  BF16(ElementType.BF16),
  F16(ElementType.F16),
  F32(ElementType.F32);

  private final ElementType elementType;

  DType(ElementType elementType) {
    this.elementType = elementType;
  }

  public int bytes() {
    return elementType.bytes();
  }

  public ElementType elementType() {
    return elementType;
  }
}
