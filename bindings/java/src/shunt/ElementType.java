package shunt;

import java.util.Arrays;
import shunt.capi.Capi;

/** What a {@link Memory} holds. BYTE is for quantised codes and scales, and may stand for any other type. */
public enum ElementType {
  BYTE(1),
  BF16(2),
  F16(2),
  F32(4),
  I32(4),
  /** Ids whose -1 is 0xFFFFFFFF. It may stand for I32. */
  U32(4),
  I64(8);

  private final int bytes;

  ElementType(int bytes) {
    this.bytes = bytes;
  }

  public int bytes() {
    return bytes;
  }

  /** The memory's type if it is among {@code others}. Otherwise {@code usual}, which a check then holds it to. */
  static ElementType of(Memory memory, ElementType usual, ElementType... others) {
    return memory != null && Arrays.asList(others).contains(memory.elementType()) ? memory.elementType() : usual;
  }

  static ElementType ofReals(Memory memory) {
    return of(memory, F32, BF16, F16);
  }

  static ElementType ofIndices(Memory memory) {
    return of(memory, I32, U32, I64);
  }

  boolean standsFor(ElementType wanted) {
    return this == wanted || this == BYTE || (this == U32 && wanted == I32);
  }

  /** The shunt_dtype of a floating-point type. */
  int dtype() {
    return this == F32 ? Capi.SHUNT_DTYPE_F32 : this == F16 ? Capi.SHUNT_DTYPE_F16 : Capi.SHUNT_DTYPE_BF16;
  }

  /** The shunt_real_type of a floating-point type. */
  int realType() {
    return this == BF16 ? Capi.SHUNT_REAL_BF16 : this == F16 ? Capi.SHUNT_REAL_F16 : Capi.SHUNT_REAL_F32;
  }

  /** The shunt_index_type of an integer type. */
  int indexType() {
    return this == I64 ? Capi.SHUNT_INDEX_I64 : this == U32 ? Capi.SHUNT_INDEX_U32 : Capi.SHUNT_INDEX_I32;
  }
}
