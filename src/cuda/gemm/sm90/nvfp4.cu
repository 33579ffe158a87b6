#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

const Kernels kNvfp4Kernels = make_kernels<SHUNT_FORMAT_NVFP4>();

}  // namespace shunt::cuda::sm90
