#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_INT4_G32_PACKED>;

}  // namespace shunt::cuda::sm90
