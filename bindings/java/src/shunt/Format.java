package shunt;

import shunt.capi.Capi;
import shunt.capi.shunt_format_info;

/**
 * How the operands of a GEMM are stored. PACKED and W4A8 are opaque orders of the codes, which {@link Weights#pack}
 * makes. W4A8 multiplies FP8 activations.
 */
public enum Format {
  BF16,
  FP8,
  MXFP8,
  MXFP4,
  NVFP4,
  FP8_ROW,
  INT4_G32,
  INT4_G64,
  INT4_G128,
  MXFP4_PACKED,
  NVFP4_PACKED,
  INT4_G32_PACKED,
  INT4_G64_PACKED,
  INT4_G128_PACKED,
  MXFP4_W4A8,
  NVFP4_W4A8,
  INT4_G32_W4A8,
  INT4_G64_W4A8,
  INT4_G128_W4A8;

  /** The library is asked on first use, so that naming a format does not load it. */
  private Info info;

  /** How a format lays out its codes and scales, as the library reports it. */
  public static final class Info {
    /** The name in lower case, such as "mxfp4". */
    public final String name;
    public final int codeBits;
    /** A row's width is a multiple of this. */
    public final int widthMultiple;
    /** The size of one scale, or 0 if there are none. */
    public final int scaleBytes;
    /** The elements of a row that share a scale, or 0 if there are no scales. */
    public final int blockWidth;
    /** The rows of a weight matrix that share a scale. */
    public final int weightBlockRows;
    public final boolean hasTensorScale;
    /** The format of the rows that weights in this format multiply. */
    public final Format activations;
    /** These three are the forms of the same numbers. A format with only one gives itself. */
    public final Format stored;
    public final Format packed;
    public final Format w4a8;

    private Info(Format format) {
      try (Call call = new Call()) {
        shunt_format_info struct = call.own(new shunt_format_info());
        Capi.shunt_format_query(format.ordinal(), struct);
        name = Call.string(struct.getName());
        codeBits = struct.getCodeBits();
        widthMultiple = struct.getWidthMultiple();
        scaleBytes = struct.getScaleBytes();
        blockWidth = struct.getBlockWidth();
        weightBlockRows = struct.getWeightBlockRows();
        hasTensorScale = struct.getHasTensorScale() != 0;
        activations = values()[struct.getActivations()];
        stored = values()[struct.getStored()];
        packed = values()[struct.getPacked()];
        w4a8 = values()[struct.getW4a8()];
      }
    }
  }

  public Info info() {
    Info known = info; // Threads may race here, since every Info of a format is the same and never changes.
    return known != null ? known : (info = new Info(this));
  }

  /** The format of the activations that multiply weights of this one. */
  public Format ofActivations() {
    return info().activations;
  }

  /** The number of scales in a row of {@code width} elements. */
  public long blocks(long width) {
    return countBlocks(width, info().blockWidth);
  }

  /** The rows of scales of a weight matrix of {@code n} rows. */
  long scaleRows(long n) {
    return countBlocks(n, info().weightBlockRows);
  }

  ElementType codeType() {
    return info().codeBits > 8 ? ElementType.BF16 : ElementType.BYTE;
  }

  ElementType scaleType(Memory scales) {
    if (info().scaleBytes == 2) return ElementType.of(scales, ElementType.BF16, ElementType.F16);
    return info().scaleBytes > 1 ? ElementType.F32 : ElementType.BYTE;
  }

  private static long countBlocks(long extent, int block) {
    return block == 0 ? 0 : (extent + block - 1) / block;
  }
}
