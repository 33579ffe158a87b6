#include "cuda/gemm/sm90/kernel.cuh"
#include "cuda/gemm/sm90/w4a8_mainloop.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_INT4_G32_W4A8>;

}  // namespace shunt::cuda::sm90
