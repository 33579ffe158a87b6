// The GEMM's kernels, by the format of B.
#pragma once

#include "cuda/runtime.h"

namespace shunt::cuda::sm90 {

struct Kernels {
  KernelEntry linear;
  KernelEntry gated;
};

extern const Kernels kBf16Kernels;
extern const Kernels kFp8Kernels;
extern const Kernels kMxfp8Kernels;
extern const Kernels kMxfp4Kernels;
extern const Kernels kNvfp4Kernels;

}  // namespace shunt::cuda::sm90
