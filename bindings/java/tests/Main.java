import org.junit.runner.JUnitCore;
import org.junit.runner.Result;

/** Runs the tests of the classes named, and counts them on the last line. */
public final class Main {
  private Main() {}

  public static void main(String[] names) throws ClassNotFoundException {
    Class<?>[] classes = new Class<?>[names.length];
    for (int index = 0; index < names.length; ++index) classes[index] = Class.forName(names[index]);
    Result result = JUnitCore.runClasses(classes);
    result.getFailures().forEach(failure -> System.out.println(failure.getTestHeader() + "\n" + failure.getTrace()));
    int failed = result.getFailureCount();
    System.out.printf(
        "%d passed, %d failed, %d skipped%n", result.getRunCount() - failed, failed, result.getIgnoreCount());
    System.exit(result.wasSuccessful() ? 0 : 1);
  }
}
