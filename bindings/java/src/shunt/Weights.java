package shunt;

import java.nio.ByteBuffer;
import java.util.Arrays;
import shunt.capi.Capi;
import shunt.capi.shunt_pack_args;
import shunt.capi.shunt_transpose_args;
import shunt.capi.shunt_weights;

/** One matrix [n, k] per expert. Two of these may be slices of one fused or row-interleaved buffer. */
public final class Weights {
  /** Dense weights on the host, ready to upload. What their format lacks is empty. */
  public record Converted(ByteBuffer data, ByteBuffer scales, ByteBuffer tensorScales) {}

  public Format format;
  public Memory data;
  /** INT4's are BF16, unless their element type is F16. */
  public Memory scales;
  /** A byte for each scale, with the scales' strides; INT4 only. */
  public Memory zeroPoints;
  /** [experts] floats; NVFP4 only. */
  public Memory tensorScales;
  /** [experts, n] floats, unless their element type is BF16 or F16. */
  public Memory bias;

  public Weights(Memory bf16) {
    this(Format.BF16, bf16, null);
  }

  public Weights(Format format, Memory data, Memory scales) {
    this.format = format;
    this.data = data;
    this.scales = scales;
  }

  /** Converts dense matrices [experts, n, k] on the host. */
  public static Converted convert(ByteBuffer source, DType dtype, long n, long k, Format format) {
    long[] dataBytes = new long[1];
    long[] scaleBytes = new long[1];
    Capi.shunt_weights_query_bytes(format.ordinal(), n, k, dataBytes, scaleBytes);
    long matrixBytes = n * k * dtype.bytes();
    Call.require(matrixBytes > 0 && source.remaining() % matrixBytes == 0,
        "source has %d bytes, which are no whole matrices of %d x %d", source.remaining(), n, k);
    long experts = source.remaining() / matrixBytes;
    long[] bytes = {dataBytes[0], scaleBytes[0], format.info().hasTensorScale ? Float.BYTES : 0};
    ByteBuffer[] parts =
        Arrays.stream(bytes).mapToObj(size -> Call.allocate(experts * size)).toArray(ByteBuffer[] ::new);
    try (Call call = new Call()) {
      long from = call.bytes(Call.inNativeOrder("source", source));
      for (long expert = 0; expert < experts; ++expert) {
        long[] to = new long[parts.length];
        for (int i = 0; i < to.length; ++i) to[i] = bytes[i] == 0 ? 0 : call.bytes(parts[i]) + expert * bytes[i];
        Capi.shunt_weights_convert(
            from + expert * matrixBytes, dtype.ordinal(), n, k, format.ordinal(), to[0], to[1], to[2]);
      }
    }
    return new Converted(parts[0], parts[1], parts[2]);
  }

  /**
   * Queues the copy of matrices [experts, k, n], which may have strides, into dense ones [experts, n, k]. It serves
   * codes and scales of 4, 8, 16 or 32 bits.
   */
  public static void transpose(
      Memory input, Memory output, int experts, long k, long n, int elementBits, Stream stream) {
    try (Launch launch = new Launch(stream.context, stream)) {
      Call.require(Launch.rowStride(output) == 0 && Launch.expertStride(output) == 0, "output takes no stride");
      shunt_transpose_args struct = launch.call.own(new shunt_transpose_args());
      struct.setInput(launch.elements("input", input, false, elementBits, experts, k, n));
      struct.setRowStride(Launch.rowStride(input));
      struct.setExpertStride(Launch.expertStride(input));
      struct.setOutput(launch.elements("output", output, true, elementBits, experts, n, k));
      struct.setK(k);
      struct.setN(n);
      struct.setNumExperts(experts);
      struct.setElementBits(elementBits);
      launch.run(raw -> Capi.shunt_weights_transpose(stream.context.lifetime.address, struct, raw));
    }
  }

  /**
   * Queues the packing of four-bit codes [experts, n, k] as {@code format}, a PACKED or W4A8 one. The output is the
   * input itself, if its rows are dense, or else dense memory apart from it. The scales stay as they are.
   */
  public static void pack(Memory input, Memory output, int experts, long n, long k, Format format, Stream stream) {
    try (Launch launch = new Launch(stream.context, stream)) {
      Call.require(output == input || (Launch.rowStride(output) == 0 && Launch.expertStride(output) == 0),
          "output takes no stride, unless it is the input");
      shunt_pack_args struct = launch.call.own(new shunt_pack_args());
      struct.setInput(launch.codes("input", input, false, format, experts, n, k));
      struct.setRowStride(Launch.rowStride(input));
      struct.setExpertStride(Launch.expertStride(input));
      struct.setOutput(launch.codes("output", output, true, format, experts, n, k));
      Call.require(output == input || struct.getOutput() != struct.getInput() || Launch.expertStride(input) == 0,
          "output starts where input does, but lacks its stride");
      struct.setN(n);
      struct.setK(k);
      struct.setNumExperts(experts);
      struct.setFormat(format.ordinal());
      launch.run(raw -> Capi.shunt_weights_pack(stream.context.lifetime.address, struct, raw));
    }
  }

  static shunt_weights toStruct(Launch launch, String name, Weights weights, long experts, long n, long k) {
    if (weights == null) return null;
    Format format = weights.format;
    long scaleRows = format.scaleRows(n);
    long blocks = format.blocks(k);
    shunt_weights struct = launch.call.own(new shunt_weights());
    struct.setFormat(format.ordinal());
    struct.setData(launch.codes(name, weights.data, false, format, experts, n, k));
    struct.setRowStride(Launch.rowStride(weights.data));
    struct.setExpertStride(Launch.expertStride(weights.data));
    ElementType scaleType = format.scaleType(weights.scales);
    struct.setScales(launch.stack("scales", weights.scales, false, scaleType, experts, scaleRows, blocks));
    if (scaleType == ElementType.F16) struct.setScaleDtype(scaleType.dtype());
    if (weights.zeroPoints != null) {
      Memory zeroPoints = weights.zeroPoints.withRowStride(Launch.rowStride(weights.scales))
                              .withExpertStride(Launch.expertStride(weights.scales));
      struct.setZeroPoints(launch.stack("zeroPoints", zeroPoints, false, ElementType.BYTE, experts, scaleRows, blocks));
    }
    struct.setScaleRowStride(Launch.rowStride(weights.scales));
    struct.setScaleExpertStride(Launch.expertStride(weights.scales));
    struct.setTensorScales(launch.dense("tensorScales", weights.tensorScales, false, ElementType.F32, 1, experts));
    ElementType biasType = ElementType.ofReals(weights.bias);
    struct.setBias(launch.matrix("bias", weights.bias, false, biasType, experts, n));
    struct.setBiasType(biasType.realType());
    struct.setBiasExpertStride(Launch.rowStride(weights.bias));
    return struct;
  }
}
