package shunt;

import java.util.Arrays;
import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_all_gather_args;
import shunt.capi.shunt_all_gather_desc;
import shunt.capi.shunt_all_gather_schedule;
import shunt.capi.shunt_memory_config;

/** Concatenates the group's tensors along {@code dim}, in rank order, bit for bit. */
public final class AllGather extends Plan<AllGather.Desc> {
  public enum Topology { AUTO, RING, LINEAR, DIRECT }

  public record Schedule(long bufferBytes, long bytesPerLink, Topology topology, int numLinks, int numWorkers,
      int numBuffersPerChannel, int numSteps, int numPeers) {}

  /** Where the output lies. With no strides it is dense. */
  public static final class MemoryConfig extends Fields {
    public long[] strides;
    public Memory.Kind memory = Memory.Kind.DEVICE;

    // clang-format off
    public MemoryConfig strides(long... value) { strides = value; return this; }
    public MemoryConfig memory(Memory.Kind value) { memory = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_memory_config();
    }
  }

  public static final class Desc extends Fields {
    /** The shape of this rank's input. */
    public long[] shape;
    /** The dimension to concatenate along; -1 is the last. */
    public int dim;
    public int elementBytes;
    /** Each rank's extent along dim; null if all are equal. */
    public long[] shardLengths;
    public MemoryConfig memoryConfig;
    public ClusterAxis clusterAxis = ClusterAxis.NONE;
    public Topology topology = Topology.AUTO;
    public int numLinks;
    public int numWorkers;
    public int numBuffersPerChannel;

    // clang-format off
    public Desc shape(long... value) { shape = value; return this; }
    public Desc dim(int value) { dim = value; return this; }
    public Desc elementBytes(int value) { elementBytes = value; return this; }
    public Desc shardLengths(long... value) { shardLengths = value; return this; }
    public Desc memoryConfig(MemoryConfig value) { memoryConfig = value; return this; }
    public Desc clusterAxis(ClusterAxis value) { clusterAxis = value; return this; }
    public Desc topology(Topology value) { topology = value; return this; }
    public Desc numLinks(int value) { numLinks = value; return this; }
    public Desc numWorkers(int value) { numWorkers = value; return this; }
    public Desc numBuffersPerChannel(int value) { numBuffersPerChannel = value; return this; }
    // clang-format on

    public Desc(long... shape) {
      this.shape = shape;
    }

    @Override
    Struct newStruct() {
      shunt_all_gather_desc struct = new shunt_all_gather_desc();
      struct.setNumDims(shape.length);
      return struct;
    }

    private long[] strides() {
      return memoryConfig == null ? null : memoryConfig.strides;
    }

    private Desc checked(Mesh.Desc ranks) {
      checkLength("memoryConfig.strides", strides(), shape.length);
      Call.require(strides() == null || Arrays.stream(strides()).allMatch(stride -> stride > 0),
          "memoryConfig.strides must all be above 0");
      checkLength("shardLengths", shardLengths, ranks == null ? 1 : ranks.groupSize(clusterAxis));
      return this;
    }
  }

  public AllGather(Context context, Mesh mesh, Desc desc) {
    super(context, mesh, desc.checked(ranksOf(mesh)), Capi::shunt_all_gather_plan);
  }

  public static Sizes querySizes(Desc desc, Mesh.Desc mesh) {
    return query(desc.checked(mesh), mesh, Capi::shunt_all_gather_query_sizes);
  }

  public Schedule schedule() {
    return Call.query(Schedule.class, new shunt_all_gather_schedule(),
        (call, out) -> Capi.shunt_all_gather_get_schedule(call.use(this), out));
  }

  /** Collective. */
  public void execute(Memory input, Memory output, Stream stream) {
    execute(null, input, output, stream);
  }

  /** Collective. The lengths are this call's: the same in the whole group, and none larger than planned. */
  public void execute(long[] shardLengths, Memory input, Memory output, Stream stream) {
    int size = ranks.groupSize(desc.clusterAxis);
    checkLength("shardLengths", shardLengths, size);
    long[] lengths = shardLengths != null ? shardLengths : desc.shardLengths;
    int axis = Math.floorMod(desc.dim, desc.shape.length);
    long[] own = desc.shape.clone();
    long[] gathered = desc.shape.clone();
    if (lengths != null) own[axis] = lengths[ranks.groupRank(desc.clusterAxis)];
    gathered[axis] = lengths != null ? Arrays.stream(lengths).sum() : size * own[axis];
    try (Launch launch = new Launch(context, stream)) {
      shunt_all_gather_args struct = launch.call.own(new shunt_all_gather_args());
      struct.setInput(launch.bytes("input", input, false, Launch.product(Launch.product(own), desc.elementBytes)));
      struct.setOutput(launch.bytes("output", output, true, Launch.product(reach(gathered), desc.elementBytes)));
      if (shardLengths != null) struct.setShardLengths(launch.call.array(shardLengths));
      launch.run(raw -> Capi.shunt_all_gather_execute(launch.call.use(this), struct, raw));
    }
  }

  private long reach(long[] shape) {
    long[] strides = desc.strides();
    if (strides == null) return Launch.product(shape);
    long reach = 1;
    for (int dim = 0; dim < shape.length; ++dim) reach = Launch.reach(shape[dim], strides[dim], reach);
    return reach;
  }

  private static void checkLength(String name, long[] values, int length) {
    Call.require(values == null || values.length == length, "%s must have %d entries", name, length);
  }
}
