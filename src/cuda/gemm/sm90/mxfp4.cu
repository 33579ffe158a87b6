#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

const Kernels kMxfp4Kernels = make_kernels<SHUNT_FORMAT_MXFP4>();

}  // namespace shunt::cuda::sm90
