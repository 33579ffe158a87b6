// Hopper's GEMM kernels, by the format of B.
#pragma once

#include "capi.h"
#include "cuda/runtime.h"

namespace shunt::cuda::sm90 {

struct Kernels {
  KernelEntry linear;
  KernelEntry gated;  // activates the products with B and `up`
};

// Each kernel_format() instantiates this in a file of its own. The library does not link if one is missing.
template <shunt_format kFormat>
struct KernelsFor {
  static const Kernels kKernels;
};

}  // namespace shunt::cuda::sm90
