import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.Map;
import java.util.jar.JarFile;
import org.junit.Test;
import shunt.AllGather;
import shunt.Backend;
import shunt.ClusterAxis;
import shunt.DType;
import shunt.Format;
import shunt.Gemm;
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
        Map.entry("CLUSTER_AXIS", ClusterAxis.values()), Map.entry("TOPOLOGY", AllGather.Topology.values()));
    for (Field constant : Capi.class.getFields()) {
      String name = constant.getName().substring("SHUNT_".length());
      if (name.matches("OK|VERSION|TICKET_BYTES|MAX_.*")) continue;
      String prefix = enums.keySet().stream().filter(name::startsWith).findAny().orElseThrow();
      assertEquals(name, prefix + "_" + enums.get(prefix)[constant.getInt(null)].name().replace("AXIS_", ""));
    }
  }

  @Test
  public void noGeneratedTypeIsPublic() throws IOException, ClassNotFoundException {
    int checked = 0;
    try (JarFile jar = new JarFile(System.getProperty("jar"))) {
      for (String entry : jar.stream().map(Object::toString).toList()) {
        assertFalse(entry, entry.contains("SWIGTYPE"));
        if (!entry.matches("shunt/[A-Z][\\w$]*\\.class")) continue;
        Class<?> type = Class.forName(entry.replace(".class", "").replace('/', '.'));
        if (!Modifier.isPublic(type.getModifiers())) continue;
        String api = Arrays.toString(type.getMethods()) + Arrays.toString(type.getConstructors())
            + Arrays.toString(type.getFields());
        assertFalse(api, api.contains("shunt.capi"));
        ++checked;
      }
    }
    assertTrue(checked > 0);
  }
}
