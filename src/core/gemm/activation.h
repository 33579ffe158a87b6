// The gated activations of an expert.
#pragma once

#include <cmath>

#include "capi.h"
#include "core/base/arithmetic.h"

namespace shunt {

// x * sigmoid(z). On the device it is one ex2 and one rcp, each within 2 ulp.
SHUNT_HD float times_sigmoid(float x, float z) {
#ifdef __CUDA_ARCH__
  constexpr float kLog2E = 1.4426950408889634F;
  float power;
  float sigmoid;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(-kLog2E * z));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(sigmoid) : "f"(1.0F + power));
  return x * sigmoid;
#else
  return x / (1.0F + std::exp(-z));
#endif
}

struct Activation {
  shunt_activation kind = SHUNT_ACTIVATION_SWIGLU;
  float limit = INFINITY;

  SHUNT_HD bool is_plain_swiglu() const { return kind == SHUNT_ACTIVATION_SWIGLU && limit == INFINITY; }

  SHUNT_HD float operator()(float gate, float up) const {
    // Comparisons, not fminf and fmaxf, so that NaN stays NaN.
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up;
    up = up < -limit ? -limit : up;
    switch (kind) {
      case SHUNT_ACTIVATION_GEGLU: return 0.5F * gate * (1.0F + erff(gate * 0.70710678F)) * up;
      // (1 + tanh(y)) / 2 is sigmoid(2 y).
      case SHUNT_ACTIVATION_GEGLU_TANH:
        return times_sigmoid(gate, 1.59576912F * (gate + 0.044715F * gate * gate * gate)) * up;
      case SHUNT_ACTIVATION_GPT_OSS: return times_sigmoid(gate, 1.702F * gate) * (up + 1.0F);
      default: return times_sigmoid(gate, gate) * up;
    }
  }
};

}  // namespace shunt
