#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

const Kernels kMxfp8Kernels = make_kernels<SHUNT_FORMAT_MXFP8>();

}  // namespace shunt::cuda::sm90
