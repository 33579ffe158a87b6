#include "cuda/kernels/gemm/kernel.cuh"

namespace shunt::cuda::gemm {

const Kernels kNvfp4Kernels = make_kernels<SHUNT_FORMAT_NVFP4>();

}  // namespace shunt::cuda::gemm
