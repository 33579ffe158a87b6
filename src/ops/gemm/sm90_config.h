// Chooses how Hopper's GEMM kernel runs, from the shapes and the card's properties.
#pragma once

#include "ops/gemm/architecture.h"

namespace shunt::sm90 {

extern const GemmArchitecture kGemmArchitecture;

}  // namespace shunt::sm90
