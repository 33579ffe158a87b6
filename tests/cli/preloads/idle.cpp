// Preloaded into the tool, it makes every operation report success and do nothing.
#include "capi.h"

shunt_status shunt_moe_execute(shunt_plan*, const shunt_moe_args*, void*, size_t, void*) { return SHUNT_OK; }
shunt_status shunt_gemm_execute(shunt_plan*, const shunt_gemm_args*, void*, size_t, void*) { return SHUNT_OK; }
shunt_status shunt_combine_execute(shunt_plan*, const shunt_combine_args*, void*) { return SHUNT_OK; }
shunt_status shunt_reduce_scatter_execute(shunt_plan*, const shunt_reduce_scatter_args*, void*) { return SHUNT_OK; }
shunt_status shunt_all_reduce_execute(shunt_plan*, const shunt_all_reduce_args*, void*) { return SHUNT_OK; }
shunt_status shunt_all_gather_execute(shunt_plan*, const shunt_all_gather_args*, void*) { return SHUNT_OK; }
shunt_status shunt_gemm_reduce_scatter_execute(shunt_plan*, const shunt_gemm_reduce_scatter_args*, void*) {
  return SHUNT_OK;
}
