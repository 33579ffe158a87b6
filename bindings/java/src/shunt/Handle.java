package shunt;

/** A native object. Use after {@link #close} throws; what queued work or other objects need of it lives on for them. */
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
