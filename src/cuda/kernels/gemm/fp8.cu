#include "cuda/kernels/gemm/kernel.cuh"

namespace shunt::cuda::gemm {

const Kernels kFp8Kernels = make_kernels<SHUNT_FORMAT_FP8>();

}  // namespace shunt::cuda::gemm
