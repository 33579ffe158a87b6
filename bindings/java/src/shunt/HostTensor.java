package shunt;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import shunt.capi.Capi;
import shunt.capi.shunt_tensor_view;

/** One tensor of a safetensors file. Its data is the buffer's remaining bytes. */
public record HostTensor(DType dtype, long[] shape, ByteBuffer data) {
  /** The data is a direct copy, in native order. */
  public static HostTensor read(Path path, String name) {
    long tensor =
        Call.result(out -> Capi.shunt_tensor_read(Call.text("path", path.toString()), Call.text("name", name), out));
    try (Call call = new Call()) {
      shunt_tensor_view view = call.own(new shunt_tensor_view());
      Capi.shunt_tensor_get_view(tensor, view);
      DType dtype = DType.values()[view.getDtype()];
      long[] shape = new long[view.getNumDims()];
      copyOf(view.getShape(), 8L * shape.length).asLongBuffer().get(shape);
      return new HostTensor(dtype, shape, copyOf(view.getData(), Launch.product(shape) * dtype.bytes()));
    } finally {
      Capi.shunt_tensor_destroy(tensor);
    }
  }

  /** Reads an I32, U32 or I64 tensor of exactly {@code count} elements, such as a batch's token ids. */
  public static int[] readIds(Path path, String name, int count) {
    ByteBuffer bytes = Call.allocate(Launch.product(count, Integer.BYTES));
    try (Call call = new Call()) {
      Capi.shunt_tensor_read_ids(Call.text("path", path.toString()), Call.text("name", name), call.bytes(bytes), count);
    }
    int[] ids = new int[count];
    bytes.asIntBuffer().get(ids);
    return ids;
  }

  /** Writes a file of this tensor. On failure, a file already at {@code path} stays as it was. */
  public void write(Path path, String name) {
    long bytes = Launch.product(Launch.product(shape), dtype.bytes());
    Call.require(bytes == data.remaining(), "data has %d bytes, but the shape needs %d", data.remaining(), bytes);
    try (Call call = new Call()) {
      shunt_tensor_view view = call.own(new shunt_tensor_view());
      view.setData(call.bytes(Call.inNativeOrder("data", data)));
      view.setShape(call.array(shape));
      view.setNumDims(shape.length);
      view.setDtype(dtype.ordinal());
      Capi.shunt_tensor_write(Call.text("path", path.toString()), Call.text("name", name), view);
    }
  }

  private static ByteBuffer copyOf(long address, long bytes) {
    ByteBuffer copy = Call.allocate(bytes);
    return bytes == 0 ? copy : copy.put((ByteBuffer) Capi.buffer_at(address, bytes)).flip();
  }
}
