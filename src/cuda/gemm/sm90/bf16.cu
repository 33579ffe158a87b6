#include "cuda/gemm/sm90/bf16_mainloop.cuh"
#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_BF16>;

}  // namespace shunt::cuda::sm90
