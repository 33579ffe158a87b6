package shunt;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import shunt.capi.Callback;
import shunt.capi.Capi;

/** Runs work in order. What that work uses lives, even if closed, until {@link #synchronize} or {@link #close}. */
public final class Stream extends Handle {
  /** If a stream is dropped without being closed, this keeps the direct buffers of its work from being collected. */
  private static final Set<InUse> OPEN = ConcurrentHashMap.newKeySet();

  final Context context;
  private final InUse queued;
  private InUse recorded;

  /** Closing it waits for its work. */
  public Stream(Context context) {
    this(context, new InUse(), null);
  }

  private Stream(Context context, InUse queued, Long borrowed) {
    super(create(context, queued, borrowed));
    this.context = context;
    this.queued = queued;
  }

  /** Borrows a cudaStream_t, which must stay alive until this is closed. 0 is the default stream. */
  public static Stream borrow(Context context, long address) {
    return new Stream(context, new InUse(), address);
  }

  /** The cudaStream_t. */
  public long address() {
    try (Call call = new Call()) {
      return call.use(this);
    }
  }

  public void synchronize() {
    Call.with(
        this, stream -> queued.releaseAfter(() -> Capi.shunt_stream_synchronize(context.lifetime.address, stream)));
  }

  /** Copies all of {@code source} to the start of {@code destination}. Either may be in host memory. */
  public void copy(Memory destination, Memory source) {
    try (Launch launch = new Launch(context, this)) {
      long to = launch.copied("destination", destination, true, source.bytes());
      long from = launch.copied("source", source, false, source.bytes());
      launch.run(stream -> Capi.shunt_memory_copy(context.lifetime.address, to, from, source.bytes(), stream));
    }
  }

  public void fill(Memory destination, byte value) {
    try (Launch launch = new Launch(context, this)) {
      long bytes = destination.bytes();
      long to = launch.bytes("destination", destination, true, bytes);
      launch.run(stream -> Capi.shunt_memory_fill(context.lifetime.address, to, value & 0xff, bytes, stream));
    }
  }

  /** Runs {@code function} on another thread, in stream order. It must not call Shunt or CUDA. */
  public void callHost(Runnable function) {
    Callback callback = new Callback((first, second, third) -> runReporting(function));
    Lifetime held = new Lifetime("callback", callback.userData(), userData -> callback.close());
    try (Launch launch = new Launch(context, this)) {
      long userData = launch.call.use(held);
      launch.run(
          stream -> Capi.shunt_stream_call_host(context.lifetime.address, Capi.host_function(), userData, stream));
    } finally {
      held.close();
    }
  }

  /** Records what {@code work} queues on this stream, instead of running it. */
  public Graph capture(Runnable work) {
    try (Call call = new Call()) {
      long stream = call.use(this);
      Capi.shunt_graph_begin_capture(context.lifetime.address, stream);
      recorded = new InUse();
      try {
        work.run();
      } catch (RuntimeException | Error failure) {
        try {
          endCapture(stream).close();
        } catch (RuntimeException second) {
          failure.addSuppressed(second);
        }
        throw failure;
      }
      return endCapture(stream);
    }
  }

  void retain(List<Object> used) {
    (recorded != null ? recorded : queued).retain(used);
  }

  private Graph endCapture(long stream) {
    InUse used = recorded;
    recorded = null;
    try {
      return new Graph(
          context, Call.result(out -> Capi.shunt_graph_end_capture(context.lifetime.address, stream, out)), used);
    } catch (RuntimeException failure) {
      used.releaseAfter(() -> {});
      throw failure;
    }
  }

  private static void runReporting(Runnable function) {
    try {
      function.run();
    } catch (RuntimeException | Error failure) {
      Thread.currentThread().getUncaughtExceptionHandler().uncaughtException(Thread.currentThread(), failure);
    }
  }

  private static Lifetime create(Context owner, InUse queued, Long borrowed) {
    try (Call call = new Call()) {
      long context = call.use(owner);
      long address = borrowed != null ? borrowed : Call.result(out -> Capi.shunt_stream_create(context, out));
      Runnable end = borrowed != null ? ()
          -> Capi.shunt_stream_synchronize(context, address)
          : () -> Capi.shunt_stream_destroy(context, address);
      OPEN.add(queued);
      return new Lifetime("stream", address, stream -> {
        queued.releaseAfter(end);
        OPEN.remove(queued);
      }, owner.lifetime);
    }
  }
}
