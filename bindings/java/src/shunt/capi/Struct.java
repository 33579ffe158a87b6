package shunt.capi;

/** A struct of capi.h, in native memory. */
public interface Struct {
  void delete();
}
