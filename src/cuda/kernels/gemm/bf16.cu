#include "cuda/kernels/gemm/kernel.cuh"

namespace shunt::cuda::gemm {

const Kernels kBf16Kernels = make_kernels<SHUNT_FORMAT_BF16>();

}  // namespace shunt::cuda::gemm
