#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

const Kernels kBf16Kernels = make_kernels<SHUNT_FORMAT_BF16>();

}  // namespace shunt::cuda::sm90
