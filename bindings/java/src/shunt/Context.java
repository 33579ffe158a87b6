package shunt;

import java.nio.ByteBuffer;
import java.util.stream.IntStream;
import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_context_desc;
import shunt.capi.shunt_context_info;

/** One rank's share of a GPU or of the CPU. */
public final class Context extends Handle {
  public static final class Desc extends Fields {
    public Backend backend = Backend.AUTO;
    public int device;
    /** Ranks that share a GPU divide its SMs. */
    public int smBudget;
    public int cpuThreads;
    public CodePath codePath = CodePath.AUTO;
    /** What a block of the portable path may use; 0 is what the card offers. */
    public int sharedBytes;

    // clang-format off
    public Desc backend(Backend value) { backend = value; return this; }
    public Desc device(int value) { device = value; return this; }
    public Desc smBudget(int value) { smBudget = value; return this; }
    public Desc cpuThreads(int value) { cpuThreads = value; return this; }
    public Desc codePath(CodePath value) { codePath = value; return this; }
    public Desc sharedBytes(int value) { sharedBytes = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_context_desc();
    }
  }

  public record Info(String name, long memoryBytes, Backend backend, int device, int smCount, int smBudget) {}

  private final Info info;
  private final String fallbackReason;
  private final CodePath codePath;
  private final int sharedBytes;

  /** Uses a Hopper GPU if there is one, and else the CPU. */
  public Context() {
    this(new Desc());
  }

  public Context(Desc desc) {
    super(new Lifetime("context", create(desc), Capi::shunt_context_destroy));
    try (Call call = new Call()) {
      shunt_context_info struct = call.own(new shunt_context_info());
      Capi.shunt_context_get_info(call.use(this), struct);
      info = Fields.readRecord(Info.class, struct);
      fallbackReason = Call.string(struct.getFallbackReason());
      codePath = CodePath.values()[struct.getCodePath()];
      sharedBytes = struct.getSharedBytes();
    }
  }

  public Info info() {
    return info;
  }

  /** Why {@link Backend#AUTO} took the CPU. It is empty otherwise. */
  public String fallbackReason() {
    return fallbackReason;
  }

  /** The kernels in use, which is never AUTO. */
  public CodePath codePath() {
    return codePath;
  }

  /** The shared memory that a block may use. */
  public int sharedBytes() {
    return sharedBytes;
  }

  /** Allocating may wait for all work on the device. */
  public Buffer allocate(long bytes) {
    return allocate(bytes, Memory.Kind.DEVICE);
  }

  public Buffer allocate(long bytes, Memory.Kind kind) {
    return allocate(bytes, kind, ElementType.BYTE);
  }

  /** Allocates {@code count} elements of {@code type}. Calls refuse the buffer where they need another type. */
  public Buffer allocate(ElementType type, long count) {
    return allocate(Launch.product(count, type.bytes()), Memory.Kind.DEVICE, type);
  }

  private Buffer allocate(long bytes, Memory.Kind kind, ElementType type) {
    Call.require(bytes >= 0, "bytes is %d; it must not be negative", bytes);
    try (Call call = new Call()) {
      long context = call.use(this);
      long address = Call.result(out -> Capi.shunt_memory_allocate(context, kind.ordinal(), bytes, out));
      Lifetime memory = new Lifetime("buffer", address, pointer -> Capi.shunt_memory_free(context, pointer), lifetime);
      return new Buffer(memory, this, address, bytes, kind == Memory.Kind.DEVICE ? place() : Memory.ANYWHERE, type);
    }
  }

  /** A copy of the remaining bytes in the context's memory. */
  public Buffer upload(ByteBuffer bytes) {
    return allocate(Call.inNativeOrder("bytes", bytes).remaining()).write(bytes);
  }

  public Buffer upload(float... values) {
    ByteBuffer bytes = Call.allocate(4L * values.length);
    bytes.asFloatBuffer().put(values);
    return upload(bytes, SourceArray.FLOAT);
  }

  public Buffer upload(int... values) {
    ByteBuffer bytes = Call.allocate(4L * values.length);
    bytes.asIntBuffer().put(values);
    return upload(bytes, SourceArray.INT);
  }

  public Buffer upload(long... values) {
    ByteBuffer bytes = Call.allocate(8L * values.length);
    bytes.asLongBuffer().put(values);
    return upload(bytes, SourceArray.LONG);
  }

  /** Uploads the bits of BF16 or F16 values. */
  public Buffer upload(short... values) {
    ByteBuffer bytes = Call.allocate(2L * values.length);
    bytes.asShortBuffer().put(values);
    return upload(bytes, SourceArray.SHORT);
  }

  /** Rounds the values to BF16, and uploads those. */
  public Buffer uploadBf16(float... values) {
    ByteBuffer bytes = Call.allocate(2L * values.length);
    bytes.asShortBuffer().put(Bf16.fromFloats(values));
    return allocate(ElementType.BF16, values.length).write(bytes);
  }

  private Buffer upload(ByteBuffer bytes, SourceArray source) {
    Buffer buffer = upload(bytes);
    // Zeros are zeros in every type, so an array of them is a way to clear memory for any use.
    if (IntStream.range(0, bytes.limit()).anyMatch(index -> bytes.get(index) != 0)) buffer.source.set(source);
    return buffer;
  }

  int place() {
    return info.backend == Backend.CUDA ? info.device : Memory.HOST;
  }

  private static long create(Desc desc) {
    try (Call call = new Call()) {
      return Call.result(out -> Capi.shunt_context_create(desc.toStruct(call), out));
    }
  }
}
