import static org.junit.Assert.assertEquals;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.function.Function;
import org.junit.After;
import shunt.Backend;
import shunt.Buffer;
import shunt.Context;
import shunt.HostTensor;
import shunt.Mesh;
import shunt.Stream;

/** Tests run on the default backend: CUDA on a Hopper GPU, and else the CPU. */
abstract class Fixture {
  /** Of a token, relative to its norm, as the checkpoints' README gives them. */
  static final double BF16_TOLERANCE = 0.02;
  static final double FP8_TOLERANCE = 0.15;

  record Rank(int index, Context context, Mesh mesh, Stream stream) {}

  /** What a rank queues once all have connected, and where its result lands. */
  record Job(Runnable work, Buffer output) {}

  private final List<AutoCloseable> opened = new ArrayList<>();
  final Context context = keep(new Context());
  final Stream stream = keep(new Stream(context));

  @After
  public void closeAll() throws Exception {
    for (AutoCloseable closeable : opened) closeable.close(); // parents first, which must be harmless
  }

  final <T extends AutoCloseable> T keep(T closeable) {
    opened.add(closeable);
    return closeable;
  }

  static Path folder(String name) {
    return Path.of(System.getProperty("checkpoints"), name);
  }

  static ByteBuffer hiddenStates(String checkpoint, String file) {
    return HostTensor.read(folder(checkpoint).resolve(file + ".safetensors"), "hidden_states").data();
  }

  static void assertClose(ByteBuffer bf16, FloatBuffer expected, long width, double tolerance) {
    assertEquals(2 * expected.remaining(), bf16.remaining());
    while (expected.hasRemaining()) {
      double error = 0;
      double norm = 0;
      for (int i = 0; i < width; ++i) {
        float wanted = expected.get();
        error += Math.pow(Float.intBitsToFloat(bf16.getShort() << 16) - wanted, 2);
        norm += wanted * wanted;
      }
      assertEquals(0, Math.sqrt(error / norm), tolerance);
    }
  }

  /** Small enough that every format holds them, and F32 their sums of products, exactly. */
  static float[] integers(int count, int seed) {
    Random random = new Random(seed);
    float[] values = new float[count];
    for (int i = 0; i < count; ++i) values[i] = random.nextInt(5) - 2;
    return values;
  }

  static ByteBuffer bf16(float[] values) {
    ByteBuffer bytes = ByteBuffer.allocate(2 * values.length).order(ByteOrder.nativeOrder());
    for (float value : values) bytes.putShort((short) (Float.floatToIntBits(value) >> 16));
    return bytes.flip();
  }

  /** Adds a * b^T, of rows of k, to c. */
  static float[] addProduct(float[] c, float[] a, float[] b, int k) {
    int n = b.length / k;
    for (int cell = 0; cell < c.length; ++cell) {
      for (int i = 0; i < k; ++i) c[cell] += a[cell / n * k + i] * b[cell % n * k + i];
    }
    return c;
  }

  final List<Rank> twoRanks() {
    Context.Desc desc = new Context.Desc();
    desc.smBudget = context.info().backend() == Backend.CUDA ? 16 : 0;
    List<Rank> ranks = new ArrayList<>();
    for (int index = 0; index < 2; ++index) {
      Context own = keep(new Context(desc));
      ranks.add(new Rank(index, own, keep(new Mesh(own, new Mesh.Desc(index, 2))), keep(new Stream(own))));
    }
    return ranks;
  }

  /** Allocating may wait for a rank that waits for its peer, so both prepare before either queues its work. */
  final ByteBuffer onTwoRanks(Function<Rank, Job> prepare) {
    List<Rank> ranks = twoRanks();
    List<Job> jobs = ranks.stream().map(prepare).toList();
    Mesh.connectLocal(ranks.stream().map(Rank::mesh).toList());
    jobs.forEach(job -> job.work.run());
    ranks.forEach(rank -> rank.stream.synchronize());
    ranks.forEach(rank -> rank.mesh.poll());
    ByteBuffer joined = ByteBuffer.allocate((int) jobs.stream().mapToLong(job -> job.output.bytes()).sum());
    jobs.forEach(job -> joined.put(job.output.read()));
    return joined.flip().order(ByteOrder.nativeOrder());
  }
}
