// Hopper's GEMM kernels, by the format of B, and their launcher.
#pragma once

#include "core/device/device.h"
#include "core/gemm/params.h"
#include "cuda/runtime.h"

namespace shunt::cuda::sm90 {

struct Kernels {
  KernelEntry linear;
  KernelEntry gated;  // activates the products with B and `up`
};

// The format whose kernels serve `weights`. To the kernels, INT4's group size is a parameter.
constexpr shunt_format kernel_format(Format weights) {
  return weights.code_type() == CodeType::kInt4 ? shunt_format{SHUNT_FORMAT_INT4_G32} : weights.id;
}

// Each of those instantiates this in a file of its own. The library does not link if one is missing.
template <shunt_format kFormat>
struct KernelsFor {
  static const Kernels kKernels;
};

void launch_gemm(Device& device, Stream stream, const GemmParams& gemm);

}  // namespace shunt::cuda::sm90
