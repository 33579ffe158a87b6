#include "cuda/gemm/sm90/fp8_mainloop.cuh"
#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_FP8_ROW>;

}  // namespace shunt::cuda::sm90
