import org.junit.runner.JUnitCore;
import org.junit.runner.Result;

/** Runs the tests, and counts them on the last line. */
public final class Main {
  private Main() {}

  public static void main(String[] arguments) {
    Result result = JUnitCore.runClasses(
        LayerTest.class, OperationsTest.class, ErrorsTest.class, ElementTypesTest.class, HeaderTest.class);
    result.getFailures().forEach(failure -> System.out.println(failure.getTestHeader() + "\n" + failure.getTrace()));
    int failed = result.getFailureCount();
    System.out.printf(
        "%d passed, %d failed, %d skipped%n", result.getRunCount() - failed, failed, result.getIgnoreCount());
    System.exit(result.wasSuccessful() ? 0 : 1);
  }
}
