#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

const Kernels kFp8Kernels = make_kernels<SHUNT_FORMAT_FP8>();

}  // namespace shunt::cuda::sm90
