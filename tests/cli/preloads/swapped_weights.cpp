// Preloaded into the tool, it makes the first MoE plan run with gate and up exchanged. The result is finite, and wrong.
#include <atomic>

#include "capi.h"
#include "next.h"

namespace {

std::atomic<bool> is_over;  // a later plan may get the first one's address

}  // namespace

void shunt_plan_destroy(shunt_plan* plan) {
  if (plan != nullptr) is_over = true;
  NEXT(shunt_plan_destroy)(plan);
}

shunt_status shunt_moe_execute(shunt_plan* plan, const shunt_moe_args* args, void* workspace, size_t workspace_bytes,
                               void* stream) {
  static const shunt_plan* const first = plan;
  shunt_moe_weights weights = *args->weights;
  weights.gate = args->weights->up;
  weights.up = args->weights->gate;
  shunt_moe_args swapped = *args;
  swapped.weights = &weights;
  return NEXT(shunt_moe_execute)(plan, plan == first && !is_over ? &swapped : args, workspace, workspace_bytes, stream);
}
