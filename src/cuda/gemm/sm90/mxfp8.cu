#include "cuda/gemm/sm90/dequantising_mainloop.cuh"
#include "cuda/gemm/sm90/kernel.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_MXFP8>;

}  // namespace shunt::cuda::sm90
