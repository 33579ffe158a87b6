package shunt;

import shunt.capi.shunt_router;

/** The matrix [experts, hidden], and biases [experts]: one on the logits, and one only for choosing. */
public final class Router {
  public Memory matrix;
  public DType dtype;
  /** Each bias holds floats, unless its element type is BF16 or F16. */
  public Memory logitBias;
  public Memory choiceBias;
  /** [experts] floats, which multiply the weights after renormalising. */
  public Memory expertScales;
  /** Rows of topK ints, of which {@link Moe.Args#tokenIds} names each token's. */
  public Memory idTable;

  public Router(Memory matrix, DType dtype) {
    this.matrix = matrix;
    this.dtype = dtype;
  }

  static shunt_router toStruct(Launch launch, Router router, int experts, long hidden, int topK) {
    if (router == null) return null;
    shunt_router struct = launch.call.own(new shunt_router());
    struct.setMatrix(launch.matrix("router.matrix", router.matrix, false, router.dtype.elementType(), experts, hidden));
    struct.setRowStride(Launch.rowStride(router.matrix));
    struct.setDtype(router.dtype.ordinal());
    ElementType logitType = ElementType.ofReals(router.logitBias);
    struct.setLogitBias(launch.dense("router.logitBias", router.logitBias, false, logitType, 1, experts));
    struct.setLogitBiasType(logitType.realType());
    ElementType choiceType = ElementType.ofReals(router.choiceBias);
    struct.setChoiceBias(launch.dense("router.choiceBias", router.choiceBias, false, choiceType, 1, experts));
    struct.setChoiceBiasType(choiceType.realType());
    struct.setExpertScales(
        launch.dense("router.expertScales", router.expertScales, false, ElementType.F32, 1, experts));
    long tableRows = router.idTable == null ? 0 : router.idTable.bytes() / (topK * Integer.BYTES);
    struct.setIdTable(launch.dense("router.idTable", router.idTable, false, ElementType.I32, tableRows, topK));
    struct.setIdTableRows(tableRows);
    return struct;
  }
}
