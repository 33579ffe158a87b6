#include "cuda/collectives/launchers.h"
#include "cuda/launch.h"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {
namespace {

constexpr int kThreads = 128;

// It does not start early, so NCCL's kernel has ended and the trailers are in place.
__global__ void take_trailers(const __grid_constant__ TrailerParams params) {
  for (int index = thread_index(); index <= params.num_ranks; index += kThreads) params.take(index);
}

const KernelEntry kTakeTrailers(take_trailers);

}  // namespace

void launch(Device& device, Stream stream, const TrailerParams& params) {
  launch_on(device, stream, kTakeTrailers, {.threads = kThreads, .overlaps_previous = false}, params);
}

}  // namespace shunt::cuda
