// The two sides of a Handover. Nothing polls: a tile whose group is not finished waits for the whole first GEMM.
#pragma once

#include <climits>

#include "core/gemm/params.h"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::sm90 {

// A block's tiles come in the order of their groups. The caller has seen the math warps finish all before one of
// `group`, and the release is cumulative over their stores.
SHUNT_DEVICE void report_progress(const Handover& handover, int group) {
  if (lane_index() == 0) store_release(handover.finished_runs + block_index(), group >> handover.run_shift);
  __syncwarp();
}

// What the warp that loads the second GEMM's A knows of the first.
class FinishedGroups {
 public:
  SHUNT_DEVICE explicit FinishedGroups(const GemmParams& gemm)
      : handover_(gemm.handover), count_(gemm.takes_over() ? 0 : INT_MAX) {}

  // Returns once the groups before `count` are finished.
  SHUNT_DEVICE void await(int count) {
    if (count <= count_) return;
    uint32_t runs = UINT8_MAX;
#pragma unroll
    for (int block = lane_index(), pass = 0; pass < kPasses; ++pass, block += kWarpSize) {
      if (block < handover_.blocks) runs = min(runs, load_relaxed(handover_.finished_runs + block));
    }
    acquire_fence();
    count_ = static_cast<int>(__reduce_min_sync(kAllLanes, runs)) << handover_.run_shift;
    if (count > count_) {
      wait_for_previous_kernel();
      count_ = INT_MAX;
    }
    __syncwarp();  // orders each lane's acquire before the other lanes' copies
    fence_global_for_tma();
  }

 private:
  static constexpr int kPasses = ceil_div(GemmSignals::kMaxBlocks, kWarpSize);

  const Handover& handover_;
  int count_;
};

}  // namespace shunt::cuda::sm90
