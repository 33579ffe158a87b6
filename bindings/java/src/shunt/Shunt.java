package shunt;

import shunt.capi.Capi;

/** What can be asked with no context. */
public final class Shunt {
  private Shunt() {}

  /** The library's version: major * 10000 + minor * 100 + patch. */
  public static int version() {
    return Capi.shunt_version();
  }

  /** The number of CUDA devices of any kind: 0 where there is no driver. */
  public static int deviceCount() {
    return (int) Call.result(Capi::shunt_device_count);
  }
}
