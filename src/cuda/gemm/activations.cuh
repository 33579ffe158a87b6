// The activation, chosen once for many elements.
#pragma once

#include "core/gemm/activation.h"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {

// A kind that is a constant leaves no branch between a thread's elements.
template <shunt_activation kKind>
SHUNT_DEVICE Activation of_kind(Activation activation) {
  activation.kind = kKind;
  return activation;
}

// Calls body(activation) for an activation that has a gate.
template <class Body>
SHUNT_DEVICE void with_gated_activation(const Activation& general, const Body& body) {
  if (general.is_plain_swiglu()) [[likely]] {
    body([](float gate, float up) { return times_sigmoid(gate, gate) * up; });
  } else if (general.kind == SHUNT_ACTIVATION_GPT_OSS) {
    body(of_kind<SHUNT_ACTIVATION_GPT_OSS>(general));
  } else if (general.kind == SHUNT_ACTIVATION_SWIGLU) {
    body(of_kind<SHUNT_ACTIVATION_SWIGLU>(general));
  } else if (general.kind == SHUNT_ACTIVATION_SWIGLU_CAPPED) {
    body(of_kind<SHUNT_ACTIVATION_SWIGLU_CAPPED>(general));
  } else if (general.kind == SHUNT_ACTIVATION_GEGLU_TANH) {
    body(of_kind<SHUNT_ACTIVATION_GEGLU_TANH>(general));
  } else if (general.kind == SHUNT_ACTIVATION_SITU) {
    body(of_kind<SHUNT_ACTIVATION_SITU>(general));
  } else {
    body(of_kind<SHUNT_ACTIVATION_GEGLU>(general));
  }
}

SHUNT_DEVICE float activate_ungated(const Activation& general, float up) {
  return of_kind<SHUNT_ACTIVATION_RELU2>(general)(0.0F, up);
}

}  // namespace shunt::cuda
