package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_quantize_args;
import shunt.capi.shunt_quantize_desc;

/** Encodes rows in any format. */
public final class Quantize extends Plan<Quantize.Desc> {
  public static final class Desc extends Fields {
    public long maxRows;
    public long width;
    public DType dtype = DType.BF16;
    public Format format = Format.BF16;

    // clang-format off
    public Desc maxRows(long value) { maxRows = value; return this; }
    public Desc width(long value) { width = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    public Desc format(Format value) { format = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_quantize_desc();
    }
  }

  public Quantize(Context context, Desc desc) {
    super(context, null, desc,
        (long raw, long mesh, shunt_quantize_desc struct, long[] out) -> Capi.shunt_quantize_plan(raw, struct, out));
  }

  public void execute(long numRows, Memory input, Rows output, Stream stream) {
    try (Launch launch = new Launch(context, stream)) {
      shunt_quantize_args struct = launch.call.own(new shunt_quantize_args());
      struct.setNumRows(numRows);
      struct.setInput(launch.matrix("input", input, false, desc.dtype.elementType(), numRows, desc.width));
      struct.setInputStride(Launch.rowStride(input));
      struct.setOutput(output.toStruct(launch, true, desc.format, numRows, desc.width));
      launch.run(raw -> Capi.shunt_quantize_execute(launch.call.use(this), struct, raw));
    }
  }
}
