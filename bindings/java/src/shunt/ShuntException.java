package shunt;

import java.nio.charset.StandardCharsets;

/** A failed call, with the library's message. A bad argument is an {@link IllegalArgumentException} instead. */
public final class ShuntException extends RuntimeException {
  private static final long serialVersionUID = 1;

  public enum Status {
    OK,
    INVALID_ARGUMENT,
    UNSUPPORTED,
    OUT_OF_MEMORY,
    FILE,
    BACKEND,
    MISMATCH,
    BAD_INPUT,
    OVERFLOW,
    TIMEOUT,
    ABORTED,
    INTERNAL
  }

  private final Status status;

  private ShuntException(Status status, String message) {
    super(message);
    this.status = status;
  }

  public Status status() {
    return status;
  }

  /** Called by the native code. */
  private static void raise(int code, byte[] utf8) {
    String message = new String(utf8, StandardCharsets.UTF_8);
    Status status = Status.values()[code];
    throw status == Status.INVALID_ARGUMENT ? new IllegalArgumentException(message)
                                            : new ShuntException(status, message);
  }
}
