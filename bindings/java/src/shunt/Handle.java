package shunt;

/** A native object. Using it after {@link #close} throws, but it is freed only once no work or object needs it. */
public abstract class Handle implements AutoCloseable {
  final Lifetime lifetime;

  Handle(Lifetime lifetime) {
    this.lifetime = lifetime;
  }

  @Override
  public final void close() {
    lifetime.close();
  }
}
