package shunt;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Set;

/** Keeps alive the objects that queued or recorded work needs. Each is held once, however often it is used. */
final class InUse {
  private final Set<Object> objects = Collections.newSetFromMap(new IdentityHashMap<>());

  static void release(Collection<Object> objects) {
    for (Object object : objects) {
      if (object instanceof Lifetime lifetime) lifetime.release();
    }
  }

  synchronized void retain(Collection<Object> used) {
    for (Object object : used) {
      if (objects.add(object) && object instanceof Lifetime lifetime) lifetime.retain();
    }
  }

  /** Runs {@code wait}, and releases everything held before it. If it throws, all stays held. */
  void releaseAfter(Runnable wait) {
    List<Object> held;
    synchronized (this) {
      held = new ArrayList<>(objects);
      objects.clear();
    }
    try {
      wait.run();
    } catch (RuntimeException failure) {
      retain(held);
      throw failure;
    } finally {
      release(held);
    }
  }
}
