import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import shunt.*;

/**
 * A program written against version 1.0 of the Java binding. NEVER EDIT IT: every later jar must run it as it is.
 *
 * <pre>java -cp shunt.jar Client.java tests/data/checkpoints/qwen3_moe</pre>
 *
 * It runs on the CPU backend, and checks only what the contract promises: no message's text, and no planner's choice.
 */
public final class Client {
  private static final int WIDTH = 128;
  private static final List<AutoCloseable> OPENED = new ArrayList<>();
  private static final Context CONTEXT = cpu();
  private static final Stream STREAM = keep(new Stream(CONTEXT));

  private record Rank(int index, Context context, Mesh mesh, Stream stream) {}

  private record Job(Runnable work, Buffer output) {}

  public static void main(String[] arguments) throws Exception {
    enumerations();
    records();
    contextsAndMemory();
    streamsEventsAndGraphs();
    buildingBlocks();
    tensorFiles();
    route();
    quantizeAndGemm();
    maskedAndGeneralGemm();
    layerWithOwnWeights();
    checkpointOnTwoRanks(Path.of(arguments[0]));
    dispatchAndCombine();
    collectives();
    meshes();
    for (AutoCloseable closeable : OPENED) closeable.close();
    thrown(IllegalStateException.class, () -> CONTEXT.allocate(1));
    System.out.println("the 1.0 program is right");
  }

  private static void enumerations() {
    inOrder(Backend.AUTO, Backend.CUDA, Backend.CPU);
    inOrder(ClusterAxis.NONE, ClusterAxis.AXIS_0, ClusterAxis.AXIS_1);
    inOrder(DType.BF16, DType.F16, DType.F32);
    inOrder(Format.BF16, Format.FP8, Format.MXFP8, Format.MXFP4, Format.NVFP4);
    inOrder(Phase.BOTH, Phase.SEND, Phase.RECEIVE);
    inOrder(Toggle.AUTO, Toggle.ON, Toggle.OFF);
    inOrder(Memory.Kind.DEVICE, Memory.Kind.PINNED_HOST);
    inOrder(Mesh.Transport.AUTO, Mesh.Transport.PEER, Mesh.Transport.NCCL);
    inOrder(Gemm.Layout.RAGGED, Gemm.Layout.MASKED, Gemm.Layout.GENERAL);
    inOrder(Gemm.Epilogue.STORE, Gemm.Epilogue.REDUCE);
    inOrder(Route.Scoring.SOFTMAX, Route.Scoring.SIGMOID);
    inOrder(Moe.Activation.SWIGLU, Moe.Activation.GEGLU, Moe.Activation.GEGLU_TANH, Moe.Activation.GPT_OSS);
    inOrder(Moe.CombineMode.ORDERED, Moe.CombineMode.REDUCE);
    inOrder(Moe.TokenMode.SHARDED, Moe.TokenMode.REPLICATED, Moe.TokenMode.REPLICATED_SCATTER);
    inOrder(AllGather.Topology.AUTO, AllGather.Topology.RING, AllGather.Topology.LINEAR, AllGather.Topology.DIRECT);
    String statuses =
        "OK INVALID_ARGUMENT UNSUPPORTED OUT_OF_MEMORY FILE BACKEND MISMATCH BAD_INPUT OVERFLOW TIMEOUT ABORTED INTERNAL";
    inOrder(Arrays.stream(statuses.split(" ")).map(ShuntException.Status::valueOf).toArray(Enum<?>[]::new));
    same(List.of(2, 2, 4), List.of(DType.BF16.bytes(), DType.F16.bytes(), DType.F32.bytes()));
    same(List.of(0L, 2L, 5L, 5L, 10L), formats().stream().map(format -> format.blocks(160)).toList());
    for (Format format : formats()) same(format == Format.FP8 ? Format.FP8 : Format.BF16, format.ofActivations());
  }

  /** From Java 21 on, a pattern takes a record apart by position, so no record may gain or lose a component. */
  private static void records() {
    components(AllGather.Schedule.class,
        "bufferBytes bytesPerLink topology numLinks numWorkers numBuffersPerChannel numSteps numPeers");
    components(Checkpoint.Info.class, "modelType numLayers firstMoeLayer");
    components(Context.Info.class, "name memoryBytes backend device smCount smBudget");
    components(Dispatch.Ledger.class, "offsets origins routes");
    components(Gemm.EpilogueInfo.class, "tmaBm stageN swizzle numBuffers");
    components(HostTensor.class, "dtype shape data");
    components(Moe.Configs.class, "gateUp down");
    components(Moe.Experts.class, "gate up down");
    components(Moe.OwnWeights.class, "routed shared router");
    components(Partition.class, "axisSize unitNumel axisPart axisRemainder stride tail rankUnitStart rankUnits "
        + "rankNumElements rankPart rankStart rankEnd thrLocalStart");
    components(Plan.Sizes.class, "workspaceBytes peerBytes");
    components(RoleSplit.Info.class, "enabled nWarps nPublisherWarps nCopyWarps nCopyThreads nItems nTrips isCopyRole "
        + "copyRoleIndex isPublisherRole publisherRoleIndex");
    components(Scheduler.Problem.class, "m n k l");
    components(Scheduler.WorkItem.class, "group m n l kTileCount groupChanged");
    components(Weights.Converted.class, "data scales tensorScales");
  }

  private static void contextsAndMemory() {
    same(true, Shunt.version() >= 10000 && Shunt.deviceCount() >= 0);
    try (Handle any = new Context()) {
      same(false, ((Context) any).info().backend() == Backend.AUTO);
    }
    Context.Info info = CONTEXT.info();
    same(new Context.Info(info.name(), info.memoryBytes(), Backend.CPU, 0, 0, 1), info);

    same(new float[] {1, 2}, keep(CONTEXT.upload(1f, 2f)).readFloats());
    same(4, keep(CONTEXT.upload(3, 4)).read().getInt(4));
    same(6L, keep(CONTEXT.upload(5L, 6L)).read().getLong(8));
    same((short) 7, keep(CONTEXT.upload((short) 7)).read().getShort());
    Buffer pinned = keep(CONTEXT.allocate(8, Memory.Kind.PINNED_HOST)).write(bf16(1, 2, 3, 4));
    same(bf16(1, 2, 3, 4), pinned.read());
    Memory half = pinned.slice(4, 4);
    same(List.of(pinned.address() + 4, 4L), List.of(half.address(), half.bytes()));
    ByteBuffer host = ByteBuffer.allocateDirect(4).order(ByteOrder.nativeOrder());
    STREAM.copy(Memory.of(host), Memory.at(half.address(), 4));
    STREAM.synchronize();
    same(bf16(3, 4), host);
    thrown(IllegalArgumentException.class, () -> CONTEXT.allocate(-1));
  }

  private static void streamsEventsAndGraphs() {
    Buffer source = keep(CONTEXT.allocate(4));
    ByteBuffer target = ByteBuffer.allocateDirect(4);
    List<Integer> seen = new ArrayList<>();
    try (Stream borrowed = Stream.borrow(CONTEXT, STREAM.address()); Event start = new Event(CONTEXT);
        Event end = new Event(CONTEXT); Graph graph = borrowed.capture(() -> borrowed.copy(Memory.of(target), source))) {
      start.record(borrowed);
      for (byte value = 1; value <= 2; ++value) {
        borrowed.fill(source, value);
        graph.launch(borrowed);
        borrowed.callHost(() -> seen.add(target.getInt(0)));
      }
      end.record(borrowed);
      end.holdBack(borrowed);
      borrowed.synchronize();
      same(true, end.microsecondsSince(start) >= 0);
    }
    same(List.of(0x01010101, 0x02020202), seen);
  }

  private static void buildingBlocks() {
    same(2L, Partition.share(10, 2, 4));
    Partition.Desc flat = new Partition.Desc();
    flat.axisSize = 8219;
    flat.unitNumel = 0;
    flat.threadsPerGpu = 64;
    flat.numRanks = 8;
    flat.dtype = DType.BF16;
    same(new Partition(1027, 8, 128, 3, 512, 3, 387, 128, 1024, 1024, 3096, 4120, 16), Partition.of(flat, 3, 2));

    RoleSplit roles = new RoleSplit();
    roles.hidden = 6144;
    roles.blockSize = 384;
    roles.nTrips = 3;
    roles.flag = true;
    same(new RoleSplit.Info(true, 12, 4, 8, 256, 768, 3, true, 5, false, -8), roles.query(5));

    Scheduler scheduler = new Scheduler();
    scheduler.tileM = scheduler.tileN = 16;
    scheduler.tileK = 32;
    scheduler.maxGroups = scheduler.numStages = 2;
    scheduler.ctaGroup = 1;
    scheduler.grid = 4;
    scheduler.band = 0;
    List<Scheduler.Problem> problems = List.of(new Scheduler.Problem(32, 32, 64, 1), new Scheduler.Problem(48, 48, 96, 1));
    same(13L, scheduler.countTiles(problems));
    same(List.of(new Scheduler.WorkItem(0, 1, 0, 0, 2, true), new Scheduler.WorkItem(1, 1, 0, 0, 3, true),
        new Scheduler.WorkItem(1, 2, 1, 0, 3, false)), scheduler.walk(problems, 1));

    Gemm.EpilogueInfo staging = Gemm.epilogueInfo(DType.F32);
    same(new Gemm.EpilogueInfo(staging.tmaBm(), staging.stageN(), 4 * staging.stageN(), staging.numBuffers()), staging);
  }

  private static void tensorFiles() throws IOException {
    Path path = Files.createTempFile("client", ".safetensors");
    new HostTensor(DType.BF16, new long[] {2, 3}, bf16(integers(6, 0))).write(path, "x");
    HostTensor read = HostTensor.read(path, "x");
    Files.delete(path);
    same(DType.BF16, read.dtype());
    same(new long[] {2, 3}, read.shape());
    same(bf16(integers(6, 0)), read.data());
    same(ShuntException.Status.FILE, thrown(ShuntException.class, () -> HostTensor.read(path, "x")).status());
  }

  private static void route() {
    Route.Desc desc = new Route.Desc();
    desc.maxTokens = 1;
    desc.hidden = 8;
    desc.numExperts = 4;
    desc.topK = 2;
    desc.dtype = DType.F32;
    desc.scoring = Route.Scoring.SOFTMAX;
    desc.renormalize = true;
    desc.numGroups = desc.topGroups = 0;
    desc.routedScale = 2;
    Route route = keep(new Route(CONTEXT, desc));
    Plan<Route.Desc> plan = route;
    Fields fields = plan.desc();
    same(4, ((Route.Desc) fields).numExperts);
    same(new Plan.Sizes(plan.sizes().workspaceBytes(), plan.sizes().peerBytes()), Route.querySizes(desc));
    Buffer ids = keep(CONTEXT.allocate(8));
    Buffer weights = keep(CONTEXT.allocate(8));
    Route.Args args = new Route.Args(0, null, null);
    args.numTokens = 1;
    args.ids = ids;
    args.weights = weights;
    args.logits = keep(CONTEXT.upload(0f, 0f, 1f, 2f));
    args.logitsDtype = DType.F32;
    route.execute(args, keep(plan.allocateWorkspace()), STREAM);
    STREAM.synchronize();
    same(List.of(3, 2), List.of(ids.read().getInt(0), ids.read().getInt(4)));
    near(new float[] {1.462117f, 0.537883f}, weights.readFloats(), 1e-5);

    float[] identity = new float[4 * 8];
    for (int expert = 0; expert < 4; ++expert) identity[9 * expert] = 1;
    args = new Route.Args(1, ids, weights);
    args.input = keep(CONTEXT.upload(2f, 1f, 1f, 1f, 0f, 0f, 0f, 0f));
    args.router = new Router(null, DType.BF16);
    args.router.matrix = keep(CONTEXT.upload(identity));
    args.router.dtype = DType.F32;
    args.router.logitBias = keep(CONTEXT.upload(0f, 1f, 0f, 0f));
    args.router.choiceBias = keep(CONTEXT.upload(9f, 0f, 0f, 0f));
    route.execute(args, keep(plan.allocateWorkspace()), STREAM);
    STREAM.synchronize();
    same(List.of(0, 1), List.of(ids.read().getInt(0), ids.read().getInt(4)));
    near(new float[] {1, 1}, weights.readFloats(), 1e-5);
  }

  private static void quantizeAndGemm() {
    float[] a = integers(5 * 160, 0);
    float[] b = integers(24 * 160, 1);
    float[] expected = addProduct(filled(5 * 24, 3), a, b, 160);
    for (Format format : formats()) {
      Quantize.Desc encoding = new Quantize.Desc();
      Gemm.Desc desc = new Gemm.Desc();
      encoding.maxRows = desc.maxRows = 5;
      encoding.width = desc.k = 160;
      encoding.dtype = desc.cDtype = DType.F32;
      encoding.format = format.ofActivations();
      desc.n = 24;
      desc.numGroups = 1;
      desc.layout = Gemm.Layout.RAGGED;
      desc.format = format;
      desc.epilogue = Gemm.Epilogue.STORE;
      desc.config = config();
      Gemm gemm = keep(new Gemm(CONTEXT, desc));
      same(32, gemm.config(5).tileM);
      same(gemm.sizes(), Gemm.querySizes(desc));

      Weights.Converted host = Weights.convert(bf16(b), DType.BF16, 24, 160, format);
      same(new Weights.Converted(host.data(), host.scales(), host.tensorScales()), host);
      Weights weights = new Weights(format, keep(CONTEXT.upload(host.data())), keep(CONTEXT.upload(host.scales())));
      same(true, weights.format == format && weights.data != null && weights.scales != null);
      if (format == Format.NVFP4) weights.tensorScales = keep(CONTEXT.upload(host.tensorScales()));
      weights.bias = keep(CONTEXT.upload(filled(24, 3)));
      // An uploaded array may serve as scratch memory for another type.
      Rows rows = new Rows(keep(CONTEXT.upload(filled(5 * 80, 1))), null);
      rows.tensorScale = null;
      if (format == Format.FP8) {
        rows.scales = keep(CONTEXT.allocate(5 * 2 * 4)).withRowStride(1);
        rows.scaleBlockStride = 5;
      }
      Buffer c = keep(CONTEXT.allocate(5 * 24 * 4));
      Gemm.Args args = new Gemm.Args(rows, weights, c);
      same(true, args.a == rows && args.b == weights && args.c == c);
      args.offsets = keep(CONTEXT.upload(0, 5));
      args.numRows = 5L;
      args.expectedRows = 5;
      keep(new Quantize(CONTEXT, encoding)).execute(5, keep(CONTEXT.upload(a)), rows, STREAM);
      gemm.execute(args, keep(gemm.allocateWorkspace()), STREAM);
      STREAM.synchronize();
      near(expected, c.readFloats(), 0.01);
    }
  }

  private static void maskedAndGeneralGemm() {
    float[] a = integers(3 * 16, 0);
    float[] b = integers(8 * 16, 1);
    Buffer left = keep(CONTEXT.upload(bf16(a)));
    Buffer right = keep(CONTEXT.upload(bf16(b)));
    Buffer c = keep(CONTEXT.allocate(3 * 8 * 4));
    Gemm.Desc desc = new Gemm.Desc();
    desc.numGroups = 1;
    desc.cDtype = DType.F32;
    desc.layout = Gemm.Layout.GENERAL;
    desc.epilogue = Gemm.Epilogue.REDUCE;
    Gemm general = keep(new Gemm(CONTEXT, desc));
    desc.layout = Gemm.Layout.MASKED;
    desc.epilogue = Gemm.Epilogue.STORE;
    desc.maxRows = 3;
    desc.n = 8;
    desc.k = 16;
    Gemm masked = keep(new Gemm(CONTEXT, desc));

    Gemm.Args args = new Gemm.Args(new Rows(left), new Weights(right), c);
    args.counts = keep(CONTEXT.upload(3));
    masked.execute(args, keep(masked.allocateWorkspace()), STREAM);
    Gemm.GeneralArgs tables = new Gemm.GeneralArgs();
    tables.problems = keep(CONTEXT.upload(3, 8, 16, 1));
    tables.aPointers = keep(CONTEXT.upload(left.address()));
    tables.bPointers = keep(CONTEXT.upload(right.address()));
    tables.cPointers = keep(CONTEXT.upload(c.address()));
    tables.aScalePointers = tables.bScalePointers = null;
    tables.rowStrides = keep(CONTEXT.upload(16L, 16L, 8L));
    tables.expectedRows = 3;
    general.execute(tables, keep(general.allocateWorkspace()), STREAM);
    STREAM.synchronize();
    same(addProduct(addProduct(new float[24], a, b, 16), a, b, 16), c.readFloats());
  }

  /** On a row of ones, expert e gives e + 1 and the shared expert gives 8. */
  private static void layerWithOwnWeights() {
    Moe.Desc desc = new Moe.Desc();
    desc.maxTokens = 1;
    desc.hidden = desc.intermediate = desc.sharedIntermediate = WIDTH;
    desc.receiveCapacity = 0;
    desc.numExperts = desc.numSlots = 4;
    desc.topK = 2;
    desc.dtype = DType.F32;
    desc.format = Format.BF16;
    desc.activation = Moe.Activation.SWIGLU;
    desc.activationLimit = 0;
    desc.combine = Moe.CombineMode.ORDERED;
    desc.tokenMode = Moe.TokenMode.SHARDED;
    desc.scoring = Route.Scoring.SIGMOID;
    desc.renormalize = true;
    desc.numGroups = desc.topGroups = desc.blockSize = desc.nTrips = 0;
    desc.routedScale = 1;
    desc.maxReplicas = 1;
    desc.roleSplit = Toggle.OFF;
    desc.gateUpConfig = config();
    desc.downConfig = new Gemm.Config();
    Moe moe = keep(new Moe(CONTEXT, desc));
    Moe.Configs configs = new Moe.Configs(moe.configs(1).gateUp(), moe.configs(1).down());
    same(true, configs.gateUp().tileM == 32 && configs.down().tileM > 0 && moe.localSlots() == 4);
    same(true, moe.roleSplit().hidden == WIDTH && !moe.roleSplit().flag);

    long matrix = WIDTH * WIDTH;
    Memory fused = diagonals(16, 1 / 16f, 16, 1 / 16f, 16, 1 / 16f, 16, 1 / 16f).withExpertStride(2 * matrix);
    Weights gate = new Weights(fused);
    Weights up = new Weights(fused.slice(2 * matrix, 14 * matrix));
    Moe.Experts routed = new Moe.Experts(gate, up, new Weights(diagonals(1, 2, 3, 4)));
    Moe.Experts shared = new Moe.Experts(routed.gate(), routed.up(), new Weights(diagonals(8)));
    Moe.OwnWeights weights = new Moe.OwnWeights(routed, shared, new Router(keep(CONTEXT.upload(new int[2 * WIDTH])), DType.BF16));
    Buffer workspace = keep(moe.allocateWorkspace());
    Buffer y = keep(CONTEXT.allocate(4 * WIDTH));
    Buffer load = keep(CONTEXT.upload(new int[8])); // four longs
    Moe.Args args = new Moe.Args(0, null, null);
    Function<Moe.Args, float[]> run = given -> {
      moe.execute(weights, given, workspace, STREAM);
      STREAM.synchronize();
      moe.poll();
      return y.readFloats();
    };
    args.numTokens = 1;
    args.input = keep(CONTEXT.upload(filled(WIDTH, 1)));
    args.output = y;
    args.expertMap = keep(CONTEXT.upload(0, 1, 2, 3));
    args.expertLoad = load;
    near(filled(WIDTH, 9.5f), run.apply(args), 1e-4);
    args.logits = keep(CONTEXT.upload((short) 0, (short) 0x4040, (short) 0, (short) 0x4040));
    args.logitsDtype = DType.BF16;
    near(filled(WIDTH, 11), run.apply(args), 1e-4);
    args.logits = null;
    args.ids = keep(CONTEXT.upload(2, 3));
    args.routeWeights = keep(CONTEXT.upload(0.25f, 0.75f));
    same(filled(WIDTH, 11.75f), run.apply(args));
    long[] counts = new long[4];
    load.read().asLongBuffer().get(counts);
    same(new long[] {1, 2, 1, 2}, counts);
    args.ids = keep(CONTEXT.upload(0, 4));
    same(ShuntException.Status.BAD_INPUT, thrown(ShuntException.class, () -> run.apply(args)).status());
  }

  private static void checkpointOnTwoRanks(Path folder) {
    Checkpoint checkpoint = keep(new Checkpoint(folder));
    same(new Checkpoint.Info("qwen3_moe", 1, 0), checkpoint.info());
    Moe.Desc desc = checkpoint.describe(0);
    same(true, desc.hidden == 128 && desc.intermediate == 64 && desc.numExperts == 8 && desc.renormalize);
    desc.maxTokens = 37;
    ByteBuffer input = HostTensor.read(folder.resolve("input.safetensors"), "hidden_states").data();
    ByteBuffer expected = HostTensor.read(folder.resolve("expected.safetensors"), "hidden_states").data();

    Moe alone = keep(new Moe(CONTEXT, null, desc));
    Buffer whole = keep(CONTEXT.allocate(input.remaining()));
    alone.execute(keep(checkpoint.load(CONTEXT, 0)), new Moe.Args(37, Memory.of(input), whole),
        keep(alone.allocateWorkspace()), STREAM);
    STREAM.synchronize();

    ByteBuffer joined = onTwoRanks(rank -> {
      double[] share = new double[1];
      Layer.Progress progress = (done, total) -> share[0] = (double) done / total;
      Layer.Desc which = new Layer.Desc();
      which.layer = 0;
      which.rank = rank.index;
      which.numRanks = 2;
      which.format = Format.BF16;
      which.slotExperts = new int[] {0, 1, 2, 3, 4, 5, 6, 7};
      which.progress = progress;
      Layer layer = keep(checkpoint.load(rank.context, which));
      same(1.0, share[0]);
      Moe moe = keep(new Moe(rank.context, rank.mesh, desc));
      same(moe.sizes(), Moe.querySizes(desc, rank.mesh.desc()));
      int tokens = rank.index == 0 ? 20 : 17;
      Memory x = Memory.of(input).slice(20 * 256 * rank.index, tokens * 256);
      Buffer y = keep(rank.context.allocate(x.bytes()));
      Buffer workspace = keep(moe.allocateWorkspace());
      return new Job(() -> moe.execute(layer, new Moe.Args(tokens, x, y), workspace, rank.stream), y);
    });
    for (ByteBuffer result : List.of(whole.read(), joined)) {
      FloatBuffer wanted = expected.asFloatBuffer();
      for (int token = 0; token < 37; ++token) {
        double error = 0;
        double norm = 0;
        for (int i = 0; i < 128; ++i) {
          float value = wanted.get();
          error += Math.pow(Float.intBitsToFloat(result.getShort() << 16) - value, 2);
          norm += value * value;
        }
        same(true, Math.sqrt(error / norm) < 0.02);
      }
    }
  }

  private static void dispatchAndCombine() {
    Dispatch.Desc desc = new Dispatch.Desc();
    Combine.Desc back = new Combine.Desc();
    desc.maxTokens = back.maxTokens = desc.topK = back.topK = 2;
    desc.hidden = back.hidden = 16;
    desc.receiveCapacity = back.receiveCapacity = 6;
    desc.numExperts = back.numSlots = 4;
    desc.numSlots = desc.maxReplicas = desc.blockSize = desc.nTrips = 0;
    desc.dtype = back.dtype = DType.F32;
    desc.format = Format.BF16;
    desc.roleSplit = Toggle.AUTO;
    back.rowDtype = DType.BF16;
    ByteBuffer result = onTwoRanks(rank -> {
      Context own = rank.context;
      Dispatch dispatch = keep(new Dispatch(own, rank.mesh, desc));
      Combine combine = keep(new Combine(own, rank.mesh, back));
      same(List.of(6L, 2L, 16L), List.of(dispatch.capacity(), dispatch.localSlots(), dispatch.roleSplit().hidden));
      same(dispatch.sizes(), Dispatch.querySizes(desc, rank.mesh.desc()));
      same(combine.sizes(), Combine.querySizes(back, rank.mesh.desc()));
      Dispatch.Ledger ledger = new Dispatch.Ledger(keep(own.allocate(12)), keep(own.allocate(72)), keep(own.allocate(16)));
      Dispatch.Args there = new Dispatch.Args(
          2, keep(own.upload(integers(32, rank.index))), keep(own.upload(0, 3, 2, -1)), new Rows(keep(own.allocate(192))), ledger);
      same(true, there.input != null && there.ids != null && there.expertMap == null && there.expertLoad == null);
      Buffer y = keep(own.allocate(128));
      Combine.Args home = new Combine.Args(there.numTokens, there.rows.data, there.ledger, keep(own.upload(1f, 2f, 3f, 9f)), y);
      same(true, home.numTokens == 2 && home.rows != null && home.ledger == ledger && home.weights != null && home.output == y);
      home.phase = Phase.BOTH;
      Buffer workspace = keep(dispatch.allocateWorkspace());
      return new Job(() -> {
        for (Phase phase : List.of(Phase.SEND, Phase.RECEIVE)) {
          there.phase = phase;
          dispatch.execute(there, workspace, rank.stream);
        }
        combine.execute(home, rank.stream);
      }, y);
    });
    for (int i = 0; i < 64; ++i) same(3 * integers(32, i / 32)[i % 32], result.getFloat());
  }

  private static void collectives() {
    for (boolean hasOwnShapes : new boolean[] {false, true}) {
      ByteBuffer gathered = onTwoRanks(rank -> {
        ReduceScatter.Desc desc = new ReduceScatter.Desc(5, 7);
        desc.dim = -1;
        desc.granularity = 1;
        desc.dtype = DType.F32;
        desc.clusterAxis = ClusterAxis.NONE;
        ReduceScatter scatter = keep(new ReduceScatter(rank.context, rank.mesh, desc));
        AllGather.Desc back = new AllGather.Desc(scatter.outputShape(5, 7));
        same(new long[] {5, 4 - rank.index}, back.shape);
        back.dim = back.numLinks = back.numWorkers = 1;
        back.elementBytes = 4;
        back.shardLengths = new long[] {4, 3};
        back.clusterAxis = ClusterAxis.AXIS_1;
        back.topology = AllGather.Topology.RING;
        back.numBuffersPerChannel = 2;
        back.memoryConfig = new AllGather.MemoryConfig();
        back.memoryConfig.strides = new long[] {7, 1};
        back.memoryConfig.memory = Memory.Kind.DEVICE;
        AllGather gather = keep(new AllGather(rank.context, rank.mesh, back));
        AllGather.Schedule schedule = gather.schedule();
        same(new AllGather.Schedule(schedule.bufferBytes(), schedule.bytesPerLink(), back.topology, 1, 1, 2, 1, 1), schedule);
        same(scatter.sizes(), ReduceScatter.querySizes(desc, rank.mesh.desc()));
        same(gather.sizes(), AllGather.querySizes(back, rank.mesh.desc()));
        Buffer x = keep(rank.context.upload(integers(35, rank.index)));
        Buffer part = keep(rank.mesh.allocate(4 * 20));
        Buffer y = keep(rank.context.allocate(x.bytes()));
        return new Job(() -> {
          if (hasOwnShapes) {
            scatter.execute(desc.shape.clone(), x, part, rank.stream);
            gather.execute(back.shardLengths, part, y, rank.stream);
          } else {
            scatter.execute(x, part, rank.stream);
            gather.execute(part, y, rank.stream);
          }
        }, y);
      });
      for (int i = 0; i < 70; ++i) same(integers(35, 0)[i % 35] + integers(35, 1)[i % 35], gathered.getFloat());
    }

    GemmReduceScatter.Desc desc = new GemmReduceScatter.Desc();
    desc.maxRows = desc.n = desc.k = 16;
    desc.format = Format.BF16;
    desc.cDtype = DType.F32;
    desc.clusterAxis = ClusterAxis.NONE;
    desc.config = config();
    float[] expected = new float[5 * 16];
    ByteBuffer rows = onTwoRanks(rank -> {
      float[] a = integers(5 * 16, rank.index);
      float[] b = integers(16 * 16, rank.index + 2);
      addProduct(expected, a, b, 16);
      GemmReduceScatter plan = keep(new GemmReduceScatter(rank.context, rank.mesh, desc));
      same(plan.sizes(), GemmReduceScatter.querySizes(desc, rank.mesh.desc()));
      Rows left = new Rows(keep(rank.context.upload(bf16(a))));
      Weights right = new Weights(keep(rank.context.upload(bf16(b))));
      Buffer y = keep(rank.context.allocate(plan.outputRows(5) * 16 * 4));
      return new Job(() -> plan.execute(5, left, right, y, rank.stream), y);
    });
    for (float value : expected) same(true, value == rows.getFloat());
  }

  private static void meshes() {
    Mesh.Desc grid = new Mesh.Desc(5, 6);
    grid.columns = 2;
    same(List.of(5, 6, 2, 3), List.of(grid.rank, grid.numRanks, grid.groupRank(ClusterAxis.AXIS_0), grid.groupSize(ClusterAxis.AXIS_0)));

    List<Mesh> byTicket = twoRanks().stream().map(Rank::mesh).toList();
    List<byte[]> tickets = byTicket.stream().map(Mesh::export).toList();
    byTicket.forEach(mesh -> mesh.connect(tickets));

    List<Mesh> byCallback = twoRanks().stream().map(Rank::mesh).toList();
    List<CompletableFuture<byte[]>> posted = List.of(new CompletableFuture<>(), new CompletableFuture<>());
    Function<Integer, Runnable> connect = rank -> () -> byCallback.get(rank).connectWith(mine -> {
      posted.get(rank).complete(mine);
      return posted.stream().map(CompletableFuture::join).toList();
    });
    CompletableFuture<Void> second = CompletableFuture.runAsync(connect.apply(1));
    connect.apply(0).run();
    second.join();

    for (Mesh mesh : List.of(byTicket.get(0), byCallback.get(1))) {
      same(Mesh.Transport.PEER, mesh.desc().transport);
      mesh.abort();
      same(ShuntException.Status.ABORTED, thrown(ShuntException.class, mesh::poll).status());
    }
    thrown(IllegalArgumentException.class, () -> twoRanks().get(0).mesh.connectNccl(0));
  }

  private static Context cpu() {
    Context.Desc desc = new Context.Desc();
    desc.backend = Backend.CPU;
    desc.device = desc.smBudget = 0;
    desc.cpuThreads = 1;
    return keep(new Context(desc));
  }

  private static Gemm.Config config() {
    Gemm.Config config = new Gemm.Config();
    config.tileM = 32;
    config.ctaGroup = config.pipelineStages = config.splitK = config.band = config.grid = 0;
    return config;
  }

  private static List<Format> formats() {
    return List.of(Format.BF16, Format.FP8, Format.MXFP8, Format.MXFP4, Format.NVFP4);
  }

  private static List<Rank> twoRanks() {
    List<Rank> ranks = new ArrayList<>();
    for (int index = 0; index < 2; ++index) {
      Context own = cpu();
      Mesh.Desc desc = new Mesh.Desc(index, 2);
      desc.transport = Mesh.Transport.AUTO;
      desc.timeoutMs = 60000;
      ranks.add(new Rank(index, own, keep(new Mesh(own, desc)), keep(new Stream(own))));
    }
    return ranks;
  }

  /** Returns the ranks' outputs, joined. */
  private static ByteBuffer onTwoRanks(Function<Rank, Job> prepare) {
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

  /** Every format holds these exactly, and F32 holds their sums of products. */
  private static float[] integers(int count, int seed) {
    float[] values = new float[count];
    for (int i = 0; i < count; ++i) values[i] = (i * i / 3 + i * 7 + seed) % 5 - 2;
    return values;
  }

  private static float[] filled(int count, float value) {
    float[] values = new float[count];
    Arrays.fill(values, value);
    return values;
  }

  private static ByteBuffer bf16(float... values) {
    ByteBuffer bytes = ByteBuffer.allocate(2 * values.length).order(ByteOrder.nativeOrder());
    for (float value : values) bytes.putShort((short) (Float.floatToIntBits(value) >> 16));
    return bytes.flip();
  }

  private static Buffer diagonals(float... values) {
    float[] matrices = new float[values.length * WIDTH * WIDTH];
    for (int row = 0; row < values.length * WIDTH; ++row) matrices[row * WIDTH + row % WIDTH] = values[row / WIDTH];
    return keep(CONTEXT.upload(bf16(matrices)));
  }

  /** Adds a * b^T to c. The rows of a and b have k elements. */
  private static float[] addProduct(float[] c, float[] a, float[] b, int k) {
    int n = b.length / k;
    for (int cell = 0; cell < c.length; ++cell) {
      for (int i = 0; i < k; ++i) c[cell] += a[cell / n * k + i] * b[cell % n * k + i];
    }
    return c;
  }

  private static <T extends AutoCloseable> T keep(T closeable) {
    OPENED.add(closeable);
    return closeable;
  }

  private static void same(Object expected, Object given) {
    if (!Objects.deepEquals(expected, given)) throw new AssertionError(Arrays.deepToString(new Object[] {expected, given}));
  }

  private static void near(float[] expected, float[] given, double tolerance) {
    same(expected.length, given.length);
    for (int i = 0; i < given.length; ++i) {
      if (!(Math.abs(given[i] - expected[i]) <= tolerance)) throw new AssertionError(given[i] + " is not " + expected[i]);
    }
  }

  private static void inOrder(Enum<?>... constants) {
    for (int i = 0; i < constants.length; ++i) same(i, constants[i].ordinal());
  }

  private static void components(Class<? extends Record> type, String names) {
    same(List.of(names.split(" ")), Arrays.stream(type.getRecordComponents()).map(part -> part.getName()).toList());
  }

  private static <E extends RuntimeException> E thrown(Class<E> type, Runnable call) {
    try {
      call.run();
    } catch (RuntimeException failure) {
      return type.cast(failure);
    }
    throw new AssertionError("the call threw nothing");
  }
}
