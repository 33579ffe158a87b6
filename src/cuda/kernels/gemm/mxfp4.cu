#include "cuda/kernels/gemm/kernel.cuh"

namespace shunt::cuda::gemm {

const Kernels kMxfp4Kernels = make_kernels<SHUNT_FORMAT_MXFP4>();

}  // namespace shunt::cuda::gemm
