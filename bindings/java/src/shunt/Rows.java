package shunt;

import shunt.capi.shunt_rows;

/** Activations [rows, width] and their scales [rows, blocks], in the format that the plan names. */
public final class Rows {
  public Memory data;
  public Memory scales;
  public long scaleBlockStride;
  /** One float; NVFP4 only. */
  public Memory tensorScale;

  public Rows(Memory data) {
    this(data, null);
  }

  public Rows(Memory data, Memory scales) {
    this.data = data;
    this.scales = scales;
  }

  shunt_rows toStruct(Launch launch, boolean written, Format format, long rows, long width) {
    // With no row stride, the library starts rows of scales blocks * scaleBlockStride apart.
    long blocks = format.blocks(width);
    long scaleWidth = Launch.rowStride(scales) == 0 ? Launch.product(blocks, Math.max(scaleBlockStride, 1))
                                                    : Launch.reach(blocks, scaleBlockStride, 1);
    Call.require(Launch.expertStride(data) == 0, "the rows' data takes no expert stride");
    shunt_rows struct = launch.call.own(new shunt_rows());
    struct.setData(launch.codes("the rows' data", data, written, format, 1, rows, width));
    struct.setRowStride(Launch.rowStride(data));
    struct.setScales(launch.matrix("the rows' scales", scales, written, format.scaleType(scales), rows, scaleWidth));
    struct.setScaleRowStride(Launch.rowStride(scales));
    struct.setScaleBlockStride(scaleBlockStride);
    struct.setTensorScale(launch.dense("tensorScale", tensorScale, false, ElementType.F32, 1, 1));
    return struct;
  }
}
