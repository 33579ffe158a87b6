#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_MXFP4_PACKED>;

}  // namespace shunt::cuda::sm90
