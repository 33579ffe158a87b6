import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Exchanger;
import java.util.function.Consumer;
import org.junit.Test;
import shunt.AllGather;
import shunt.AllReduce;
import shunt.Backend;
import shunt.Buffer;
import shunt.CodePath;
import shunt.Combine;
import shunt.Context;
import shunt.DType;
import shunt.Dispatch;
import shunt.Format;
import shunt.Gemm;
import shunt.GemmReduceScatter;
import shunt.HostTensor;
import shunt.Memory;
import shunt.Mesh;
import shunt.Moe;
import shunt.Partition;
import shunt.Phase;
import shunt.Quantize;
import shunt.ReduceScatter;
import shunt.RoleSplit;
import shunt.Route;
import shunt.Router;
import shunt.Rows;
import shunt.Scheduler;
import shunt.Shunt;
import shunt.Weights;

public final class OperationsTest extends Fixture {
  @Test
  public void reduceScatterThenAllGatherIsTheSum() {
    ByteBuffer gathered = onTwoRanks(rank -> {
      ReduceScatter.Desc desc = new ReduceScatter.Desc(5, 7);
      desc.dim = -1;
      desc.dtype = DType.F32;
      ReduceScatter scatter = keep(new ReduceScatter(rank.context(), rank.mesh(), desc));
      AllGather.Desc back = new AllGather.Desc(scatter.outputShape(5, 7));
      back.dim = 1;
      back.elementBytes = 4;
      back.shardLengths = new long[] {4, 3};
      back.topology = AllGather.Topology.RING;
      back.memoryConfig = new AllGather.MemoryConfig();
      back.memoryConfig.strides = new long[] {7, 1};
      AllGather gather = keep(new AllGather(rank.context(), rank.mesh(), back));
      assertEquals(AllGather.Topology.RING, gather.schedule().topology());
      Buffer x = keep(rank.context().upload(integers(35, rank.index())));
      Buffer part = keep(rank.mesh().allocate(4 * 20));
      Buffer y = keep(rank.context().allocate(x.bytes()));
      return new Job(() -> {
        scatter.execute(x, part, rank.stream());
        gather.execute(part, y, rank.stream());
      }, y);
    });
    for (int i = 0; i < 70; ++i)
      assertEquals(integers(35, 0)[i % 35] + integers(35, 1)[i % 35], gathered.getFloat(), 0);
  }

  @Test
  public void collectivesWorkInPlace() {
    ByteBuffer sums = onTwoRanks(rank -> {
      AllReduce.Desc desc = new AllReduce.Desc().maxElements(99).dtype(DType.F32);
      AllReduce reduce = keep(new AllReduce(rank.context(), rank.mesh(), desc));
      ReduceScatter scatter =
          keep(new ReduceScatter(rank.context(), rank.mesh(), new ReduceScatter.Desc(40).dtype(DType.F32)));
      AllGather gather = keep(new AllGather(rank.context(), rank.mesh(), new AllGather.Desc(20).elementBytes(4)));
      assertThrows(IllegalArgumentException.class, () -> reduce.limitTokens(1));
      assertThrows(IllegalArgumentException.class, () -> reduce.sendExactSizes(true));
      Buffer x = keep(rank.context().upload(integers(40, rank.index())));
      Memory part = x.slice(80L * rank.index(), 80);
      return new Job(() -> {
        reduce.execute(40, x, x, rank.stream());
        scatter.execute(x, part, rank.stream());
        gather.execute(part, x, rank.stream());
      }, x);
    });
    for (int i = 0; i < 80; ++i)
      assertEquals(2 * (integers(40, 0)[i % 40] + integers(40, 1)[i % 40]), sums.getFloat(), 0);
  }

  @Test
  public void transposesWeights() {
    Buffer stored = keep(context.upload(1f, 2f, 9f, 3f, 4f, 9f, 5f, 6f));
    Buffer turned = keep(context.allocate(6 * 4));
    Weights.transpose(stored.withRowStride(3), turned, 1, 3, 2, 32, stream);
    stream.synchronize();
    assertArrayEquals(new float[] {1, 3, 5, 2, 4, 6}, turned.readFloats(), 0);
    assertThrows(IllegalArgumentException.class, () -> Weights.transpose(stored, turned, 2, 2, 2, 32, stream));
  }

  @Test
  public void packsWeights() {
    Format packed = Format.MXFP4.info().packed;
    ByteBuffer values = bf16(integers(2 * 8 * 64, 1));
    Buffer codes = keep(context.upload(Weights.convert(values, DType.BF16, 8, 64, Format.MXFP4).data()));
    Weights.pack(codes, codes, 2, 8, 64, packed, stream);
    stream.synchronize();
    assertEquals(Weights.convert(values, DType.BF16, 8, 64, packed).data(), codes.read());
    assertThrows(IllegalArgumentException.class, () -> Weights.pack(codes, codes, 3, 8, 64, packed, stream));
  }

  @Test
  public void takesThePortablePath() {
    Context portable = keep(new Context(new Context.Desc().codePath(CodePath.PORTABLE).sharedBytes(99 * 1024)));
    assertEquals(CodePath.PORTABLE, portable.codePath());
    assertEquals(99 * 1024, portable.sharedBytes());
  }

  @Test
  public void gemmReduceScatter() {
    GemmReduceScatter.Desc desc = new GemmReduceScatter.Desc();
    desc.maxRows = desc.n = desc.k = 16;
    desc.cDtype = DType.F32;
    float[] expected = new float[5 * 16];
    ByteBuffer rows = onTwoRanks(rank -> {
      float[] a = integers(5 * 16, rank.index());
      float[] b = integers(16 * 16, rank.index() + 2);
      addProduct(expected, a, b, 16);
      GemmReduceScatter plan = keep(new GemmReduceScatter(rank.context(), rank.mesh(), desc));
      Rows left = new Rows(keep(rank.context().upload(bf16(a))));
      Weights right = new Weights(keep(rank.context().upload(bf16(b))));
      Buffer y = keep(rank.context().allocate(plan.outputRows(5) * 16 * 4));
      return new Job(() -> plan.execute(5, left, right, y, rank.stream()), y);
    });
    for (float value : expected) assertEquals(value, rows.getFloat(), 0);
  }

  @Test
  public void dispatchInHalvesThenCombine() {
    Dispatch.Desc desc = new Dispatch.Desc();
    Combine.Desc back = new Combine.Desc();
    desc.maxTokens = back.maxTokens = desc.topK = back.topK = 2;
    desc.hidden = back.hidden = 16;
    desc.numExperts = back.numSlots = 4;
    back.dtype = DType.F32;
    ByteBuffer result = onTwoRanks(rank -> {
      Context own = rank.context();
      Dispatch dispatch = keep(new Dispatch(own, rank.mesh(), desc));
      Combine combine = keep(new Combine(own, rank.mesh(), back));
      Dispatch.Ledger ledger = new Dispatch.Ledger(keep(own.allocate(4 * (dispatch.localSlots() + 1))),
          keep(own.allocate(12 * dispatch.capacity())), keep(own.allocate(16)));
      Rows rows = new Rows(keep(own.allocate(32 * dispatch.capacity())));
      Buffer x = keep(own.upload(bf16(integers(32, rank.index()))));
      Dispatch.Args there = new Dispatch.Args(2, x, keep(own.upload(0, 3, 2, -1)), rows, ledger);
      Buffer y = keep(own.allocate(4 * 32));
      Combine.Args home = new Combine.Args(2, rows.data, ledger, keep(own.upload(1f, 2f, 3f, 9f)), y);
      Buffer workspace = keep(dispatch.allocateWorkspace());
      return new Job(() -> {
        for (Phase phase : List.of(Phase.SEND, Phase.RECEIVE)) {
          there.phase = phase;
          dispatch.execute(there, workspace, rank.stream());
        }
        combine.execute(home, rank.stream());
      }, y);
    });
    for (int i = 0; i < 64; ++i) assertEquals(3 * integers(32, i / 32)[i % 32], result.getFloat(), 0);
  }

  @Test
  public void routePicksTheBestProducts() {
    Route.Desc desc = new Route.Desc();
    desc.maxTokens = 1;
    desc.hidden = 8;
    desc.numExperts = 3;
    desc.topK = 2;
    desc.renormalize = true;
    Route route = keep(new Route(context, desc));
    float[] matrix = new float[24];
    matrix[0] = matrix[16] = 1;
    Buffer ids = keep(context.allocate(8));
    Buffer weights = keep(context.allocate(8));
    Route.Args args = new Route.Args(1, ids, weights);
    args.input = keep(context.upload(bf16(Arrays.copyOf(new float[] {2}, 8))));
    args.router = new Router(keep(context.upload(matrix)), DType.F32);
    route.execute(args, keep(route.allocateWorkspace()), stream);
    stream.synchronize();
    assertEquals(List.of(0, 2), List.of(ids.read().getInt(0), ids.read().getInt(4)));
    assertArrayEquals(new float[] {0.5f, 0.5f}, weights.readFloats(), 1e-6f);
  }

  @Test
  public void quantizeThenGemmInEveryFormat() {
    float[] a = integers(5 * 160, 0);
    float[] b = integers(24 * 160, 1);
    for (Format format : EnumSet.range(Format.BF16, Format.NVFP4)) {
      Quantize.Desc encoding = new Quantize.Desc();
      Gemm.Desc desc = new Gemm.Desc();
      encoding.maxRows = desc.maxRows = 5;
      encoding.width = desc.k = 160;
      encoding.dtype = desc.cDtype = DType.F32;
      encoding.format = format.ofActivations();
      desc.n = 24;
      desc.numGroups = 1;
      desc.format = format;
      Gemm gemm = keep(new Gemm(context, desc));
      Weights.Converted host = Weights.convert(bf16(b), DType.BF16, 24, 160, format);
      Weights weights = new Weights(format, keep(context.upload(host.data())), keep(context.upload(host.scales())));
      if (format == Format.NVFP4) weights.tensorScales = keep(context.upload(host.tensorScales()));
      Rows rows =
          new Rows(keep(context.allocate(5 * 320)), keep(context.allocate(5 * 4 * encoding.format.blocks(160))));
      Buffer c = keep(context.allocate(5 * 24 * 4));
      Gemm.Args args = new Gemm.Args(rows, weights, c);
      args.offsets = keep(context.upload(0, 5));
      keep(new Quantize(context, encoding)).execute(5, keep(context.upload(a)), rows, stream);
      gemm.execute(args, keep(gemm.allocateWorkspace()), stream);
      stream.synchronize();
      // The codes are exact. FP8's tensor cores keep about 14 bits of a sum, which here stays under 128.
      assertArrayEquals(format.name(), addProduct(new float[5 * 24], a, b, 160), c.readFloats(), 128f / 2048);
      assertTrue(gemm.config(5).tileM > 0);
    }
  }

  @Test
  public void generalGemm() {
    Gemm.Desc desc = new Gemm.Desc();
    desc.numGroups = 1;
    desc.layout = Gemm.Layout.GENERAL;
    desc.cDtype = DType.F32;
    Gemm gemm = keep(new Gemm(context, desc));
    float[] a = integers(3 * 16, 0);
    float[] b = integers(8 * 16, 1);
    Buffer c = keep(context.allocate(3 * 8 * 4));
    ByteBuffer addresses = ByteBuffer.allocate(24).order(ByteOrder.nativeOrder());
    addresses.putLong(keep(context.upload(bf16(a))).address()).putLong(keep(context.upload(bf16(b))).address());
    Buffer pointers = keep(context.upload(addresses.putLong(c.address()).flip()));
    Gemm.GeneralArgs args = new Gemm.GeneralArgs();
    args.problems = keep(context.upload(3, 8, 16, 1));
    args.aPointers = pointers.slice(0, 8);
    args.bPointers = pointers.slice(8, 8);
    args.cPointers = pointers.slice(16, 8);
    gemm.execute(args, keep(gemm.allocateWorkspace()), stream);
    stream.synchronize();
    assertArrayEquals(addProduct(new float[24], a, b, 16), c.readFloats(), 0);
  }

  @Test
  public void ranksFormHosts() {
    Context.Desc onCpu = new Context.Desc();
    onCpu.backend = Backend.CPU;
    Context cpu = keep(new Context(onCpu));
    List<Mesh> meshes =
        List.of(0, 1, 2, 3)
            .stream()
            .map(rank -> keep(new Mesh(cpu, new Mesh.Desc(rank, 4).ranksPerHost(2).exchangeBytes(1 << 20))))
            .toList();
    Mesh.connectLocal(meshes);
    assertEquals(List.of(2, 1L << 20), List.of(meshes.get(0).desc().ranksPerHost, meshes.get(0).desc().exchangeBytes));
    Mesh.Peer near = meshes.get(0).peer(1);
    Mesh.Peer far = meshes.get(0).peer(2);
    assertEquals(List.of(Mesh.Transport.PEER, 0, 0L), List.of(near.transport, near.host, near.relayedBytes));
    assertEquals(List.of(Mesh.Transport.NCCL, 1), List.of(far.transport, far.host));
  }

  @Test
  public void connectingByTicketsAndByACallback() {
    List<Rank> ranks = twoRanks();
    List<byte[]> tickets = ranks.stream().map(rank -> rank.mesh().export()).toList();
    ranks.forEach(rank -> rank.mesh().connect(tickets));
    assertEquals(Mesh.Transport.PEER, ranks.get(0).mesh().desc().transport);
    Mesh.Peer peer = ranks.get(0).mesh().peer(1);
    assertEquals(List.of(Mesh.Transport.PEER, ""), List.of(peer.transport, peer.fallbackReason));
    assertThrows(IllegalArgumentException.class, () -> ranks.get(0).mesh().peer(2));

    List<Rank> others = twoRanks();
    Exchanger<byte[]> exchanger = new Exchanger<>();
    Consumer<Rank> connect = rank -> rank.mesh().connectWith(mine -> {
      try {
        byte[] theirs = exchanger.exchange(mine);
        return rank.index() == 0 ? List.of(mine, theirs) : List.of(theirs, mine);
      } catch (InterruptedException cause) {
        throw new IllegalStateException(cause);
      }
    });
    CompletableFuture<Void> second = CompletableFuture.runAsync(() -> connect.accept(others.get(1)));
    connect.accept(others.get(0));
    second.join();
    assertEquals(Mesh.Transport.PEER, others.get(1).mesh().desc().transport);
  }

  @Test
  public void formatInfo() {
    Format.Info fp8 = Format.FP8.info();
    assertEquals(List.of("fp8", 8, 16, 4, 128, 128, false, Format.FP8),
        List.of(fp8.name, fp8.codeBits, fp8.widthMultiple, fp8.scaleBytes, fp8.blockWidth, fp8.weightBlockRows,
            fp8.hasTensorScale, fp8.activations));
  }

  @Test
  public void onlyAFallbackHasAReason() {
    assertEquals(context.info().backend() == Backend.CUDA, context.fallbackReason().isEmpty());
    Context.Desc desc = new Context.Desc();
    desc.backend = Backend.CPU;
    assertEquals("", keep(new Context(desc)).fallbackReason());
  }

  @Test
  public void aPlanTakesBatchInvariant() {
    Moe.Desc desc = new Moe.Desc();
    desc.maxTokens = desc.numExperts = desc.topK = 4;
    desc.hidden = desc.intermediate = 128;
    desc.batchInvariant = true;
    assertEquals(Moe.querySizes(desc, null), keep(new Moe(context, desc)).sizes());
  }

  @Test
  public void buildingBlocks() {
    assertTrue(Shunt.version() >= 10000 && Shunt.deviceCount() >= 0 && Gemm.epilogueInfo(DType.BF16).stageN() > 0);
    assertEquals(2, Partition.share(10, 2, 4));
    RoleSplit roles = new RoleSplit();
    roles.hidden = 7168;
    roles.blockSize = 1024;
    assertEquals(32, roles.query(0).nWarps());
    Scheduler scheduler = new Scheduler();
    scheduler.tileM = scheduler.tileN = scheduler.tileK = 128;
    scheduler.numStages = scheduler.grid = 1;
    List<Scheduler.Problem> problems = List.of(new Scheduler.Problem(200, 64, 256, 1));
    assertEquals(2, scheduler.countTiles(problems));
    assertEquals(List.of(0, 1), scheduler.walk(problems, 0).stream().map(Scheduler.WorkItem::m).toList());
  }

  @Test
  public void tensorFileRoundTrip() throws IOException {
    Path path = Files.createTempFile("tensor", ".safetensors");
    try {
      new HostTensor(DType.BF16, new long[] {2, 3}, bf16(integers(6, 0))).write(path, "données 🚂");
      HostTensor read = HostTensor.read(path, "données 🚂");
      assertArrayEquals(new long[] {2, 3}, read.shape());
      assertEquals(bf16(integers(6, 0)), read.data());
      assertTrue(assertThrows(RuntimeException.class, () -> HostTensor.read(path, "🚃")).getMessage().contains("🚃"));
    } finally {
      Files.delete(path);
    }
  }
}
