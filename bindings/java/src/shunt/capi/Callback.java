package shunt.capi;

/** What the library's callbacks call. It keeps the first exception, which must not cross native code. */
public final class Callback implements AutoCloseable {
  /** Takes the C function's arguments. */
  public interface Body {
    void run(long first, long second, long third);
  }

  private final Body body;
  private final long userData;
  private Throwable thrown;

  public Callback(Body body) {
    this.body = body;
    userData = Capi.retain_callback(this);
  }

  public long userData() {
    return userData;
  }

  /** Makes a native call, and throws what the body threw during it in place of the call's own failure. */
  public void during(Runnable nativeCall) {
    try {
      nativeCall.run();
    } catch (RuntimeException failure) {
      if (thrown == null) throw failure;
    }
    if (thrown instanceof Error error) throw error;
    if (thrown != null) throw thrown instanceof RuntimeException unchecked ? unchecked : new RuntimeException(thrown);
  }

  @Override
  public void close() {
    Capi.release_callback(userData);
  }

  private boolean call(long first, long second, long third) {
    try {
      if (thrown == null) body.run(first, second, third);
    } catch (Throwable failure) {
      thrown = failure;
    }
    return thrown == null;
  }
}
