package shunt;

/** How the operands of a GEMM are stored. */
public enum Format {
  BF16(16, 0),
  FP8(8, 128),
  MXFP8(8, 32),
  MXFP4(4, 32),
  NVFP4(4, 16);

  final int codeBits;
  private final int block;

  Format(int codeBits, int block) {
    this.codeBits = codeBits;
    this.block = block;
  }

  /** The format of the activations that multiply weights of this one. */
  public Format ofActivations() {
    return this == FP8 ? FP8 : BF16;
  }

  /** The scales in a row. */
  public long blocks(long width) {
    return block == 0 ? 0 : (width + block - 1) / block;
  }

  int scaleBits() {
    return this == FP8 ? 32 : 8;
  }
}
