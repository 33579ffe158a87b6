// On the GPU, one block runs a lane.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/collectives/transfer.h"
#include "cuda/collectives/copy.cuh"
#include "cuda/launch.h"

namespace shunt::cuda {

constexpr int kTeamThreads = 512;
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

  // The last threads wait, so that they need not first sit out the fence of after_all's, which are the first.
  template <class Test>
  SHUNT_DEVICE bool all_of(int count, const Test& test) const {
    bool held = true;
#pragma unroll 1
    for (int i = kTeamThreads - 1 - thread_index(); i < count && held; i += kTeamThreads) held = test(i);
    return __syncthreads_and(held ? 1 : 0) != 0;
  }

  // Whole, aligned vectors.
  SHUNT_DEVICE void clear(std::byte* data, int64_t bytes) const {
    for (int64_t i = thread_index(); i < bytes / kVectorBytes; i += kTeamThreads)
      reinterpret_cast<uint4*>(data)[i] = {};
  }

  // The warps divide among the transfers, so that small ones cost one trip to memory in all, and large ones keep every
  // peer's link busy.
  template <class TransferAt>
  SHUNT_DEVICE void copy(int count, const TransferAt& transfer_at) const {
    const int crews = smaller(count, kTeamWarps);
    const int threads = kTeamWarps / crews * kWarpSize;
    const int crew = thread_index() / threads;
    if (crew >= crews) return;
#pragma unroll 1
    for (int i = crew; i < count; i += crews) cuda::copy(transfer_at(i), {thread_index() - crew * threads, threads});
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

// Nor does it start early itself. A release here stands for the earlier kernels' writes, TMA's into peers included, and
// only an ordinary launch is promised to order those, in every proxy.
template <class Params>
void launch_channels(const Device& device, Stream stream, const KernelEntry& kernel, const Params& params) {
  const int blocks = std::min(params.division.channels, params.channels.max_teams);
  launch_on(device, stream, kernel, {.blocks = blocks, .threads = kTeamThreads, .overlaps_previous = false}, params);
}

}  // namespace shunt::cuda
