package shunt;

import java.util.Locale;

/** The kind of Java array that a buffer was uploaded from, which limits what its contents can be read as. */
enum SourceArray {
  SHORT(null),
  INT(ElementType.I32),
  LONG(ElementType.I64),
  FLOAT(ElementType.F32);

  private final ElementType own;

  SourceArray(ElementType own) {
    this.own = own;
  }

  /** Java has no 16-bit floats and no quantised codes, so any array of integers may carry their bits. */
  boolean canHold(ElementType type) {
    return type == own || (this != FLOAT && type.bytes() <= 2);
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT) + "[]";
  }
}
