#include "cuda/kernels/gemm/kernel.cuh"

namespace shunt::cuda::gemm {

const Kernels kMxfp8Kernels = make_kernels<SHUNT_FORMAT_MXFP8>();

}  // namespace shunt::cuda::gemm
