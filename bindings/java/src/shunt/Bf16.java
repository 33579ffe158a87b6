package shunt;

/** Converts between floats and bfloat16, whose bits Java holds in a short. */
public final class Bf16 {
  private Bf16() {}

  /** Rounds to the nearest, and ties to even. */
  public static short fromFloat(float value) {
    int bits = Float.floatToIntBits(value); // Every NaN becomes 0x7fc00000, which rounding leaves a NaN.
    return (short) ((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }

  public static float toFloat(short bits) {
    return Float.intBitsToFloat(bits << 16);
  }

  public static short[] fromFloats(float... values) {
    short[] bits = new short[values.length];
    for (int i = 0; i < bits.length; ++i) bits[i] = fromFloat(values[i]);
    return bits;
  }

  public static float[] toFloats(short... bits) {
    float[] values = new float[bits.length];
    for (int i = 0; i < bits.length; ++i) values[i] = toFloat(bits[i]);
    return values;
  }
}
