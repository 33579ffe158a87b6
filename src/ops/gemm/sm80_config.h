// Chooses how the portable GEMM kernel runs, from the shapes and the card's properties.
#pragma once

#include "ops/gemm/architecture.h"

namespace shunt::sm80 {

extern const GemmArchitecture kGemmArchitecture;

}  // namespace shunt::sm80
