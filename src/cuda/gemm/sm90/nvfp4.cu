#include "cuda/gemm/sm90/dequantising_mainloop.cuh"
#include "cuda/gemm/sm90/kernel.cuh"
#include "cuda/gemm/sm90/streaming_mainloop.cuh"

namespace shunt::cuda::sm90 {

template struct KernelsFor<SHUNT_FORMAT_NVFP4>;

}  // namespace shunt::cuda::sm90
