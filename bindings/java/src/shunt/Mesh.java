package shunt;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.Function;
import shunt.capi.Callback;
import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_mesh_desc;
import shunt.capi.shunt_peer_info;

/** One rank's end of a group. Create the mesh, then its plans and buffers, then connect, then execute. */
public final class Mesh extends Handle {
  public enum Transport { AUTO, PEER, NCCL }

  public static final class Desc extends Fields {
    public int rank;
    public int numRanks;
    public int columns;
    public Transport transport = Transport.AUTO;
    public long timeoutMs;
    public long exchangeBytes;
    public int ranksPerHost;

    // clang-format off
    public Desc rank(int value) { rank = value; return this; }
    public Desc numRanks(int value) { numRanks = value; return this; }
    public Desc columns(int value) { columns = value; return this; }
    public Desc transport(Transport value) { transport = value; return this; }
    public Desc timeoutMs(long value) { timeoutMs = value; return this; }
    public Desc exchangeBytes(long value) { exchangeBytes = value; return this; }
    public Desc ranksPerHost(int value) { ranksPerHost = value; return this; }
    // clang-format on

    public Desc(int rank, int numRanks) {
      this.rank = rank;
      this.numRanks = numRanks;
    }

    /** This rank's place in its group. */
    public int groupRank(ClusterAxis axis) {
      return axis == ClusterAxis.NONE ? rank : axis == ClusterAxis.AXIS_0 ? rank / width() : rank % width();
    }

    public int groupSize(ClusterAxis axis) {
      return axis == ClusterAxis.NONE ? numRanks : axis == ClusterAxis.AXIS_0 ? numRanks / width() : width();
    }

    private int width() {
      return columns != 0 ? columns : Math.max(numRanks, 1);
    }

    @Override
    Struct newStruct() {
      return new shunt_mesh_desc();
    }
  }

  /** How this rank reaches another. It is a class, and not a record, so that it can gain fields. */
  public static final class Peer {
    /** The transport in use, which is never AUTO. */
    public final Transport transport;
    /** Why AUTO took NCCL. It is empty otherwise. */
    public final String fallbackReason;
    /** The number of that rank's host. */
    public final int host;
    /** The data sent over NCCL by all the calls queued so far. A captured call counts once. */
    public final long ncclBytesSent;
    /** The data passed on to a rank of this host, or collected from it, by operations that span hosts. */
    public final long relayedBytes;

    private Peer(shunt_peer_info struct) {
      transport = Transport.values()[struct.getTransport()];
      fallbackReason = Call.string(struct.getFallbackReason());
      host = struct.getHost();
      ncclBytesSent = struct.getNcclBytesSent();
      relayedBytes = struct.getRelayedBytes();
    }
  }

  private final Context context;

  public Mesh(Context context, Desc desc) {
    super(create(context, desc));
    this.context = context;
  }

  /** Connects all the ranks of one process. */
  public static void connectLocal(List<Mesh> meshes) {
    try (Call call = new Call()) {
      long[] handles = meshes.stream().mapToLong(call::use).toArray();
      Capi.shunt_mesh_connect_local(call.array(handles), handles.length);
    }
  }

  /** The settings in force. {@code transport} is the one chosen, once the ranks have connected. */
  public Desc desc() {
    return Call.query(
        new Desc(0, 0), new shunt_mesh_desc(), (call, out) -> Capi.shunt_mesh_get_desc(call.use(this), out));
  }

  /** How this rank reaches {@code rank}, once the ranks have connected. */
  public Peer peer(int rank) {
    try (Call call = new Call()) {
      shunt_peer_info struct = call.own(new shunt_peer_info());
      Capi.shunt_mesh_get_peer(call.use(this), rank, struct);
      return new Peer(struct);
    }
  }

  /** Collective. Allocates a peer-visible buffer, on which collectives skip their staging copy. */
  public Buffer allocate(long bytes) {
    Call.require(bytes >= 0, "bytes is %d; it must not be negative", bytes);
    try (Call call = new Call()) {
      long handle = Call.result(out -> Capi.shunt_buffer_create(call.use(this), bytes, out));
      Lifetime buffer = new Lifetime("buffer", handle, Capi::shunt_buffer_destroy, context.lifetime);
      return new Buffer(buffer, context, Call.result(out -> Capi.shunt_buffer_get_pointer(handle, out)), bytes,
          context.place(), ElementType.BYTE);
    }
  }

  /** This rank's ticket, for every rank's {@link #connect}. */
  public byte[] export() {
    ByteBuffer ticket = Call.allocate(Capi.SHUNT_TICKET_BYTES);
    try (Call call = new Call()) {
      Capi.shunt_mesh_export(call.use(this), call.bytes(ticket));
    }
    return toArray(ticket);
  }

  /** Collective. Takes all ranks' tickets in rank order. */
  public void connect(List<byte[]> tickets) {
    ByteBuffer joined = join(tickets);
    try (Call call = new Call()) {
      Capi.shunt_mesh_connect(call.use(this), call.bytes(joined), joined.remaining());
    }
  }

  /** Collective. {@code allGather} takes this rank's bytes, and returns every rank's in rank order. */
  public void connectWith(Function<byte[], List<byte[]>> allGather) {
    int numRanks = desc().numRanks;
    Callback.Body gather = (mine, all, bytes) -> {
      ByteBuffer joined = join(allGather.apply(toArray((ByteBuffer) Capi.buffer_at(mine, bytes))));
      long given = joined.remaining();
      Call.require(given == numRanks * bytes, "allGather gave %d bytes, not %d x %d", given, numRanks, bytes);
      ((ByteBuffer) Capi.buffer_at(all, given)).put(joined);
    };
    try (Call call = new Call(); Callback callback = new Callback(gather)) {
      callback.during(
          () -> Capi.shunt_mesh_connect_with(call.use(this), Capi.all_gather_function(), callback.userData()));
    }
  }

  /** Collective. Takes the address of an ncclComm_t whose ranks are the mesh's. */
  public void connectNccl(long comm) {
    Call.with(this, mesh -> Capi.shunt_mesh_connect_nccl(mesh, comm));
  }

  /** Throws the reason, once a time-out or an abort has finished the mesh. */
  public void poll() {
    Call.with(this, Capi::shunt_mesh_poll);
  }

  /** Ends this rank's waits and finishes the mesh. Any thread may call it. */
  public void abort() {
    Call.with(this, Capi::shunt_mesh_abort);
  }

  private static byte[] toArray(ByteBuffer buffer) {
    byte[] bytes = new byte[buffer.remaining()];
    buffer.get(bytes);
    return bytes;
  }

  private static ByteBuffer join(List<byte[]> parts) {
    ByteBuffer joined = Call.allocate(parts.stream().mapToLong(part -> part.length).sum());
    parts.forEach(joined::put);
    return joined.flip();
  }

  private static Lifetime create(Context context, Desc desc) {
    try (Call call = new Call()) {
      long mesh = Call.result(out -> Capi.shunt_mesh_create(call.use(context), desc.toStruct(call), out));
      return new Lifetime("mesh", mesh, Capi::shunt_mesh_destroy, context.lifetime);
    }
  }
}
