package shunt;

import shunt.capi.Capi;

/** A point in a stream's work. */
public final class Event extends Handle {
  private final Backend backend;

  public Event(Context context) {
    super(new Lifetime("event", create(context), Capi::shunt_event_destroy));
    backend = context.info().backend();
  }

  public void record(Stream stream) {
    try (Call call = new Call()) {
      Capi.shunt_event_record(call.use(this), use(call, stream));
    }
  }

  /** Holds back {@code stream}, which may be another context's, until the last record has happened. */
  public void holdBack(Stream stream) {
    try (Call call = new Call()) {
      Capi.shunt_event_wait(call.use(this), use(call, stream));
    }
  }

  /** Waits for both events. */
  public double microsecondsSince(Event start) {
    try (Call call = new Call()) {
      double[] elapsed = new double[1];
      Capi.shunt_event_get_elapsed(call.use(start), call.use(this), elapsed);
      return elapsed[0];
    }
  }

  private long use(Call call, Stream stream) {
    Call.require(stream.context.info().backend() == backend, "the stream is on another backend than the event");
    return call.use(stream);
  }

  private static long create(Context context) {
    try (Call call = new Call()) {
      return Call.result(out -> Capi.shunt_event_create(call.use(context), out));
    }
  }
}
