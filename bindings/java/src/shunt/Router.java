package shunt;

import shunt.capi.shunt_router;

/** The matrix [experts, hidden], and float biases [experts]: one on the logits, and one only for choosing. */
public final class Router {
  public Memory matrix;
  public DType dtype;
  public Memory logitBias;
  public Memory choiceBias;

  public Router(Memory matrix, DType dtype) {
    this.matrix = matrix;
    this.dtype = dtype;
  }

  static shunt_router toStruct(Launch launch, Router router, int experts, long hidden) {
    if (router == null) return null;
    shunt_router struct = launch.call.own(new shunt_router());
    struct.setMatrix(launch.matrix("router.matrix", router.matrix, false, router.dtype.elementType(), experts, hidden));
    struct.setRowStride(Launch.rowStride(router.matrix));
    struct.setDtype(router.dtype.ordinal());
    struct.setLogitBias(launch.dense("router.logitBias", router.logitBias, false, ElementType.F32, 1, experts));
    struct.setChoiceBias(launch.dense("router.choiceBias", router.choiceBias, false, ElementType.F32, 1, experts));
    return struct;
  }
}
