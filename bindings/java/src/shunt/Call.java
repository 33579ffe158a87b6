package shunt;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.LongConsumer;
import shunt.capi.Capi;
import shunt.capi.Struct;

/** One native call. It owns the structs made for it, and keeps the handles and memory that it uses alive. */
final class Call implements AutoCloseable {
  /** The Lifetimes and direct ByteBuffers that the call uses. */
  final List<Object> used = new ArrayList<>();

  private final List<Struct> structs = new ArrayList<>();
  private final List<ByteBuffer> arguments = new ArrayList<>();

  static void require(boolean condition, String format, Object... values) {
    if (!condition) throw new IllegalArgumentException(String.format(Locale.ROOT, format, values));
  }

  /** Makes a call that has one result. */
  static long result(Consumer<long[]> function) {
    long[] result = new long[1];
    function.accept(result);
    return result[0];
  }

  /** Makes a call that fills in a struct. */
  static <S extends Struct, R extends Record> R query(Class<R> type, S struct, BiConsumer<Call, S> function) {
    try (Call call = new Call()) {
      function.accept(call, call.own(struct));
      return Fields.readRecord(type, struct);
    }
  }

  static <S extends Struct, F extends Fields> F query(F fields, S struct, BiConsumer<Call, S> function) {
    try (Call call = new Call()) {
      function.accept(call, call.own(struct));
      fields.read(struct);
      return fields;
    }
  }

  static void with(Handle handle, LongConsumer function) {
    try (Call call = new Call()) {
      function.accept(call.use(handle));
    }
  }

  static byte[] text(String name, String text) {
    require(text.indexOf(0) < 0, "%s holds a NUL character", name);
    return (text + '\0').getBytes(StandardCharsets.UTF_8);
  }

  static String string(byte[] utf8) {
    return new String(utf8, StandardCharsets.UTF_8);
  }

  static ByteBuffer allocate(long bytes) {
    require(bytes <= Integer.MAX_VALUE - 32, "%d bytes do not fit a ByteBuffer", bytes);
    ByteBuffer aligned = ByteBuffer.allocateDirect((int) bytes + 32).alignedSlice(16);
    return aligned.slice(0, (int) bytes).order(ByteOrder.nativeOrder());
  }

  /** Refuses a big-endian buffer, which is what Java makes by default, since the library would misread its numbers. */
  static ByteBuffer inNativeOrder(String name, ByteBuffer numbers) {
    require(numbers.order() == ByteOrder.nativeOrder(), "%s is %s; give it order(ByteOrder.nativeOrder())", name,
        numbers.order());
    return numbers;
  }

  <S extends Struct> S own(S struct) {
    structs.add(struct);
    return struct;
  }

  long use(Handle handle) {
    return use(handle.lifetime);
  }

  long use(Lifetime lifetime) {
    used.add(lifetime.acquire());
    return lifetime.address;
  }

  /** The address of the remaining bytes. Those of a heap buffer are copied to native memory first. */
  long bytes(ByteBuffer bytes) {
    ByteBuffer direct = bytes.isDirect() ? bytes.slice() : allocate(bytes.remaining()).put(bytes.duplicate());
    arguments.add(direct);
    return Capi.address_of(direct);
  }

  long array(long[] values) {
    ByteBuffer copy = allocate(8L * values.length);
    copy.asLongBuffer().put(values);
    return bytes(copy);
  }

  long array(int[] values) {
    ByteBuffer copy = allocate(4L * values.length);
    copy.asIntBuffer().put(values);
    return bytes(copy);
  }

  @Override
  public void close() {
    structs.forEach(Struct::delete);
    arguments.clear();
    InUse.release(used);
  }
}
