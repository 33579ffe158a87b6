package shunt.capi;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Loads the libraries that the jar carries, through a private folder under java.io.tmpdir. */
final class NativeLibraries {
  private NativeLibraries() {}

  static void load() {
    try {
      Path folder = Files.createTempDirectory("shunt");
      try {
        load(folder, "libshunt.so.1");
        load(folder, "libshunt_jni.so");
      } finally {
        Files.delete(folder);
      }
    } catch (IOException cause) {
      throw new UnsatisfiedLinkError("Shunt could not unpack its libraries under java.io.tmpdir: " + cause);
    }
  }

  private static void load(Path folder, String name) throws IOException {
    String system = System.getProperty("os.name").toLowerCase(Locale.ROOT);
    String platform = system + "-" + System.getProperty("os.arch").replace("amd64", "x86_64");
    Path file = folder.resolve(name).toAbsolutePath();
    try (InputStream packed = NativeLibraries.class.getResourceAsStream(platform + "/" + name)) {
      if (packed == null) throw new UnsatisfiedLinkError("this shunt.jar was not built for " + platform);
      Files.copy(packed, file);
      System.load(file.toString());
    } finally {
      Files.deleteIfExists(file);
    }
  }
}
