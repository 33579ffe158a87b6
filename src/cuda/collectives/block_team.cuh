// On the GPU, one block runs a channel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/collectives/channel.h"
#include "core/collectives/transfer.h"
#include "cuda/collectives/copy.cuh"
#include "cuda/launch.h"

namespace shunt::cuda {

constexpr int kTeamWarps = kTeamThreads / kWarpSize;

struct BlockTeam {
  template <class Body>
  SHUNT_DEVICE void each(int count, const Body& body) const {
#pragma unroll 1
    for (int i = thread_index(); i < count; i += kTeamThreads) body(i);
  }

  template <class Body>
  SHUNT_DEVICE void after_all(int count, const Body& body) const {
    __syncthreads();
    each(count, body);
  }

  // The block's last threads poll, because its first may still be in the fence of an after_all body.
  template <class Test>
  SHUNT_DEVICE bool all_of(int count, const Test& test) const {
    bool held = true;
#pragma unroll 1
    for (int i = kTeamThreads - 1 - thread_index(); i < count && held; i += kTeamThreads) held = test(i);
    return __syncthreads_and(held ? 1 : 0) != 0;
  }

  // `data` and `bytes` are multiples of a vector.
  SHUNT_DEVICE void clear(std::byte* data, int64_t bytes) const {
    for (int64_t i = thread_index(); i < bytes / kVectorBytes; i += kTeamThreads)
      reinterpret_cast<uint4*>(data)[i] = {};
  }

  // The warps divide among the transfers, so that small ones cost one trip to memory in all, and large ones keep every
  // peer's link busy.
  template <class TransferAt>
  SHUNT_DEVICE void copy(int count, const TransferAt& transfer_at) const {
    const int groups = smaller(count, kTeamWarps);
    const int threads = kTeamWarps / groups * kWarpSize;
    const int group = thread_index() / threads;
    if (group >= groups) return;
#pragma unroll 1
    for (int i = group; i < count; i += groups) cuda::copy(transfer_at(i), {thread_index() - group * threads, threads});
  }
};

// The kernel never lets its successor start early: that would hold SMs which a peer on the same GPU may need in order
// to answer.
template <class Params, typename Params::Path kPath, class Team = BlockTeam>
__global__ void __launch_bounds__(kTeamThreads, 1) run_channels(const __grid_constant__ Params params) {
#pragma unroll 1
  for (int channel = block_index(); channel < params.division.channels; channel += grid_blocks())
    params.run(kPath, channel, Team{});
}

// The kernel does not start early either. A release here stands for the earlier kernels' writes, TMA's into peers
// included, and only an ordinary launch is promised to order those, in every proxy.
template <class Params>
void launch_channels(const Device& device, Stream stream, const KernelEntry& kernel, const Params& params) {
  const int blocks = std::min(params.division.channels, params.windows.max_teams);
  launch_on(device, stream, kernel, {.blocks = blocks, .threads = kTeamThreads, .overlaps_previous = false}, params);
}

}  // namespace shunt::cuda
