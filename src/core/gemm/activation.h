// The activations of an expert.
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

// bound * tanh(x / bound). On the device tanh is one instruction, whose relative error is below 2^-11.
struct SoftBound {
  float bound = 0.0F;
  float reciprocal = 0.0F;

  static SoftBound at(float bound) { return {bound, bound != 0 ? 1.0F / bound : 0.0F}; }

  SHUNT_HD float operator()(float x) const {
#ifdef __CUDA_ARCH__
    float tangent;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(x * reciprocal));
    return bound * tangent;
#else
    return bound * std::tanh(x * reciprocal);
#endif
  }
};

struct Activation {
  shunt_activation kind = SHUNT_ACTIVATION_SWIGLU;
  float limit = INFINITY;
  SoftBound gate_bound;  // both for SITU only
  SoftBound up_bound;

  SHUNT_HD bool is_plain_swiglu() const { return kind == SHUNT_ACTIVATION_SWIGLU && limit == INFINITY; }
  // Without one, the experts have no gate matrix, and the value passed for it does not matter.
  SHUNT_HD bool has_gate() const { return kind != SHUNT_ACTIVATION_RELU2; }

  SHUNT_HD float operator()(float gate, float up) const {
    // Comparisons, not fminf and fmaxf, so that NaN stays NaN.
    const auto capped = [&](float value) { return value > limit ? limit : value; };
    const float g = capped(gate);
    const float u = up < -limit ? -limit : capped(up);
    switch (kind) {
      case SHUNT_ACTIVATION_GEGLU: return 0.5F * g * (1.0F + erff(g * 0.70710678F)) * u;
      // (1 + tanh(y)) / 2 is sigmoid(2 y).
      case SHUNT_ACTIVATION_GEGLU_TANH: return times_sigmoid(g, 1.59576912F * (g + 0.044715F * g * g * g)) * u;
      case SHUNT_ACTIVATION_GPT_OSS: return times_sigmoid(g, 1.702F * g) * (u + 1.0F);
      case SHUNT_ACTIVATION_SWIGLU_CAPPED: return capped(times_sigmoid(gate, gate)) * u;
      case SHUNT_ACTIVATION_SITU: return times_sigmoid(gate_bound(g), g) * up_bound(u);
      case SHUNT_ACTIVATION_RELU2: return u < 0.0F ? 0.0F : u * u;
      default: return times_sigmoid(g, g) * u;
    }
  }
};

}  // namespace shunt
