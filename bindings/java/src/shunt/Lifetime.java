package shunt;

import java.util.ArrayList;
import java.util.List;
import java.util.function.LongConsumer;

/** Counts the users of a native object, which is destroyed once it is closed and the last of them has let go. */
final class Lifetime {
  final long address;
  private final String name;
  private final LongConsumer destroy;
  private final List<Lifetime> needs = new ArrayList<>();
  private int users = 1;
  private boolean isClosed;

  /** Keeps each of {@code needs} alive for as long as this lives. The caller must hold them already. */
  Lifetime(String name, long address, LongConsumer destroy, Lifetime... needs) {
    this.name = name;
    this.address = address;
    this.destroy = destroy;
    for (Lifetime need : needs) this.needs.add(need.retain());
  }

  synchronized Lifetime acquire() {
    if (isClosed) throw new IllegalStateException("the " + name + " is closed");
    return retain();
  }

  /** Adds a user even after close. The caller must be a user already. */
  synchronized Lifetime retain() {
    ++users;
    return this;
  }

  void release() {
    synchronized (this) {
      if (--users > 0) return;
    }
    try {
      destroy.accept(address);
    } finally {
      needs.forEach(Lifetime::release);
    }
  }

  void close() {
    synchronized (this) {
      if (isClosed) return;
      isClosed = true;
    }
    release();
  }
}
