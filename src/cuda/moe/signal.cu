// The one warp that waits for peers. It does not let the next kernel start early, so a waiting rank holds no other SM
// and ranks that share a GPU cannot starve each other.
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {
namespace {

// Earlier kernels' writes happen before this one's release, since they have ended; and its acquires happen before the
// next kernel's reads, since that waits for this one to end. An early launch is promised only that earlier writes are
// visible to its own grid, not that it can release them to another GPU; so a kernel that publishes is not launched
// early.
__global__ void exchange_signals(const __grid_constant__ SignalParams params) {
  wait_for_previous_kernel();
  const Signals& signals = params.signals;
  if (params.publish) {
    for (int peer = lane_index(); peer < signals.num_ranks; peer += kWarpSize) signals.publish(peer);
  }
  if (!params.await) return;
  __syncwarp();  // no lane spins before all have published
  for (int peer = lane_index(); peer < signals.num_ranks; peer += kWarpSize) {
    if (!signals.await(peer)) break;
  }
  __syncwarp();
  if (lane_index() == 0) signals.finish();
}

const KernelEntry kExchangeSignals(exchange_signals);

}  // namespace

void launch(Device& device, Stream stream, const SignalParams& params) {
  launch_on(device, stream, kExchangeSignals, {.threads = kWarpSize, .overlaps_previous = !params.publish}, params);
}

}  // namespace shunt::cuda
