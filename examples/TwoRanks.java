import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.List;
import java.util.function.LongToDoubleFunction;
import shunt.*;

/**
 * Runs a layer of four experts on two ranks of one process, with weights and routing of the caller's own:
 * java -cp shunt.jar TwoRanks.java
 *
 * <p>The weights are diagonal, and chosen so that expert e turns a row of ones into a row of e + 1.
 */
public final class TwoRanks {
  private static final int WIDTH = 128;
  private static final int EXPERTS = 4;
  private static final int RANKS = 2;
  /** The two experts of each rank's one token. */
  private static final int[][] CHOICES = {{0, 3}, {1, 0}};

  /** What an engine keeps for one rank. */
  private static final class Rank implements AutoCloseable {
    private final Deque<Buffer> buffers = new ArrayDeque<>();
    // With a GPU for each rank, set device(rank). Here the ranks share one, and so divide its SMs.
    private final Context context = new Context(new Context.Desc().smBudget(16));
    private final Stream stream = new Stream(context);
    private final Buffer y = keep(context.allocate(ElementType.BF16, WIDTH));
    private final Mesh mesh;
    private final Moe moe;
    private final Buffer workspace;
    private final Moe.OwnWeights weights;
    private final Moe.Args args;

    Rank(int rank) {
      mesh = new Mesh(context, new Mesh.Desc(rank, RANKS));
      Moe.Desc desc = new Moe.Desc().maxTokens(1).hidden(WIDTH).intermediate(WIDTH).numExperts(EXPERTS).topK(2);
      moe = new Moe(context, mesh, desc);
      workspace = keep(moe.allocateWorkspace());

      // A rank holds only its own experts' weights.
      Partition own = Partition.of(new Partition.Desc().axisSize(EXPERTS).unitNumel(1).numRanks(RANKS), rank, 0);
      Weights gate = diagonals(own, expert -> 16);
      Weights up = diagonals(own, expert -> 1.0 / 16);
      Weights down = diagonals(own, expert -> expert + 1);
      weights = new Moe.OwnWeights(new Moe.Experts(gate, up, down), null, null);

      args = new Moe.Args(1, keep(context.uploadBf16(rowOf(1))), y);
      args.ids = keep(context.upload(CHOICES[rank]));
      args.routeWeights = keep(context.upload(0.5f, 0.5f));
    }

    private Weights diagonals(Partition own, LongToDoubleFunction valueOfExpert) {
      float[] matrices = new float[(int) own.rankUnits() * WIDTH * WIDTH];
      for (int row = 0; row < own.rankUnits() * WIDTH; ++row) {
        matrices[row * WIDTH + row % WIDTH] = (float) valueOfExpert.applyAsDouble(own.rankStart() + row / WIDTH);
      }
      return new Weights(keep(context.uploadBf16(matrices)));
    }

    private Buffer keep(Buffer buffer) {
      buffers.push(buffer);
      return buffer;
    }

    @Override
    public void close() {
      buffers.forEach(Buffer::close);
      List.of(stream, moe, mesh, context).forEach(Handle::close);
    }
  }

  private static float[] rowOf(float value) {
    float[] row = new float[WIDTH];
    Arrays.fill(row, value);
    return row;
  }

  public static void main(String[] arguments) {
    // Allocating may wait for the whole GPU, so every rank does it before any rank waits for a peer.
    try (Rank first = new Rank(0); Rank second = new Rank(1)) {
      List<Rank> ranks = List.of(first, second);
      Mesh.connectLocal(List.of(first.mesh, second.mesh));
      for (Rank rank : ranks) rank.moe.execute(rank.weights, rank.args, rank.workspace, rank.stream);
      for (int index = 0; index < RANKS; ++index) {
        Rank rank = ranks.get(index);
        rank.stream.synchronize();
        rank.moe.poll();
        float[] y = rank.y.readBf16();
        System.out.println("rank " + index + ": y = " + y[0] + " " + y[1] + " ...");
        if (!Arrays.equals(y, rowOf((CHOICES[index][0] + CHOICES[index][1]) / 2f + 1))) throw new AssertionError();
      }
    }
  }
}
