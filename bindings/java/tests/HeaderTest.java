import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertSame;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.lang.invoke.MethodType;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.jar.JarFile;
import org.junit.Test;
import shunt.AllGather;
import shunt.Backend;
import shunt.ClusterAxis;
import shunt.CodePath;
import shunt.DType;
import shunt.Fields;
import shunt.Format;
import shunt.Gemm;
import shunt.Layer;
import shunt.Memory;
import shunt.Mesh;
import shunt.Moe;
import shunt.Phase;
import shunt.Route;
import shunt.ShuntException;
import shunt.Toggle;
import shunt.capi.Capi;

/** Holds the hand-written classes to what SWIG generated from capi.h. */
public final class HeaderTest {
  @Test
  public void ordinalsAreTheHeadersValues() throws ReflectiveOperationException {
    Map<String, Enum<?>[]> enums = Map.ofEntries(Map.entry("ERROR", ShuntException.Status.values()),
        Map.entry("DTYPE", DType.values()), Map.entry("FORMAT", Format.values()), Map.entry("TOGGLE", Toggle.values()),
        Map.entry("BACKEND", Backend.values()), Map.entry("MEMORY", Memory.Kind.values()),
        Map.entry("TRANSPORT", Mesh.Transport.values()), Map.entry("GEMM_LAYOUT", Gemm.Layout.values()),
        Map.entry("EPILOGUE", Gemm.Epilogue.values()), Map.entry("SCORING", Route.Scoring.values()),
        Map.entry("PHASE", Phase.values()), Map.entry("ACTIVATION", Moe.Activation.values()),
        Map.entry("COMBINE", Moe.CombineMode.values()), Map.entry("TOKENS", Moe.TokenMode.values()),
        Map.entry("CLUSTER_AXIS", ClusterAxis.values()), Map.entry("TOPOLOGY", AllGather.Topology.values()),
        Map.entry("GROUP_RANKING", Route.GroupRanking.values()), Map.entry("WEIGHTING", Moe.Weighting.values()),
        Map.entry("CODE_PATH", CodePath.values()));
    for (Field constant : Capi.class.getFields()) {
      String name = constant.getName().substring("SHUNT_".length());
      if (name.matches("OK|VERSION|TICKET_BYTES|(MAX|REAL|INDEX)_.*")) continue;
      String prefix = enums.keySet().stream().filter(name::startsWith).findAny().orElseThrow();
      assertEquals(name, prefix + "_" + enums.get(prefix)[constant.getInt(null)].name().replace("AXIS_", ""));
    }
  }

  @Test
  public void noGeneratedTypeIsPublic() throws IOException, ClassNotFoundException {
    for (Class<?> type : publicClasses()) {
      String api = Arrays.toString(type.getMethods()) + Arrays.toString(type.getConstructors())
          + Arrays.toString(type.getFields());
      assertFalse(api, api.contains("shunt.capi"));
    }
  }

  @Test
  public void everyFieldOfADescriptionHasAChainedSetter() throws IOException, ReflectiveOperationException {
    for (Class<?> type : publicClasses()) {
      if (type.getSuperclass() != Fields.class && type != Layer.Desc.class) continue;
      for (Field field : type.getFields()) {
        Object desc = sample(type, 0);
        Object value = sample(field.getType(), 7);
        Method setter = type.getMethod(field.getName(), MethodType.methodType(field.getType()).unwrap().returnType());
        assertFalse(field.toString(), Objects.deepEquals(value, field.get(desc)));
        assertSame(desc, setter.invoke(desc, value));
        assertEquals(field.toString(), value, field.get(desc));
      }
    }
  }

  @Test
  public void theReferenceJarsHoldSourcesAndPages() throws IOException {
    Path jar = Path.of(System.getProperty("jar"));
    try (JarFile sources = new JarFile(jar.resolveSibling("shunt-sources.jar").toFile());
        JarFile pages = new JarFile(jar.resolveSibling("shunt-javadoc.jar").toFile())) {
      assertNotNull(sources.getEntry("shunt/Moe.java"));
      assertNotNull(sources.getEntry("shunt/capi/Capi.java"));
      assertNotNull(pages.getEntry("shunt/shunt/Moe.Desc.html"));
    }
  }

  /** A value of the type that no field has by default, unless {@code number} is 0. */
  private static Object sample(Class<?> type, int number) throws ReflectiveOperationException {
    if (type.isEnum()) return type.getEnumConstants()[1];
    if (type == Layer.Progress.class) return (Layer.Progress) (done, total) -> {};
    Map<Class<?>, Object> plain = Map.of(int.class, number, Integer.class, number, long.class, (long) number,
        float.class, (float) number, Float.class, (float) number, boolean.class, true, int[].class, new int[number],
        long[].class, new long[number]);
    if (plain.containsKey(type)) return plain.get(type);
    Constructor<?> constructor = type.getConstructors()[0];
    return constructor.newInstance(Arrays.stream(constructor.getParameterTypes()).map(plain::get).toArray());
  }

  private static List<Class<?>> publicClasses() throws IOException, ClassNotFoundException {
    List<Class<?>> classes = new ArrayList<>();
    try (JarFile jar = new JarFile(System.getProperty("jar"))) {
      for (String entry : jar.stream().map(Object::toString).toList()) {
        assertFalse(entry, entry.contains("SWIGTYPE"));
        if (!entry.matches("shunt/[A-Z][\\w$]*\\.class")) continue;
        Class<?> type = Class.forName(entry.replace(".class", "").replace('/', '.'));
        if (Modifier.isPublic(type.getModifiers())) classes.add(type);
      }
    }
    assertTrue(classes.contains(Moe.Desc.class));
    return classes;
  }
}
