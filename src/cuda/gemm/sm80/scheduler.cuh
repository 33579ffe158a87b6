// Fills the queue of jobs. The math warps work out a tile each at a time, so that their look-ups overlap.
#pragma once

#include "cuda/gemm/counted_groups.cuh"
#include "cuda/gemm/sm80/block.cuh"

namespace shunt::cuda::sm80 {

SHUNT_DEVICE Job describe(const Parameters& parameters, const Problem& problem, const WorkItem& item) {
  const GemmParams& gemm = parameters.gemm;
  const Tile tile = make_tile(parameters.tiling, problem, gemm.groups.split_k, item,
                              block_index() & (parameters.tiling.cta_group - 1));
  const int group = item.group - gemm.extra.count();
  const bool is_general = parameters.prepared() != nullptr;
  if ((is_general && !parameters.prepared()[group].valid) || tile.first_column >= problem.n) return {};
  const int32_t group_row = is_general ? tile.batch * problem.m : group < 0 ? 0 : gemm.groups.first_row(group);
  return {.rows = tile.rows.count,
          .group = group,
          .expert = is_general ? tile.batch : gemm.groups.expert(larger(group, 0)),
          .first_row = group_row + tile.rows.first,
          .row_in_group = tile.rows.first,
          .first_column = tile.first_column,
          .n = problem.n,
          .k = problem.k,
          .k_tiles = tile.k_tiles,
          .part = tile.part};
}

// The block's tiles from its `first` on.
SHUNT_DEVICE void queue_jobs(const Parameters& parameters, uint32_t first) {
  with_problems(parameters.gemm, [&](const auto& problems) __attribute__((always_inline)) {
    const int warp = warp_index();
    TileScheduler scheduler(parameters.tiling, problems, block_index(), kMathWarps * grid_blocks());
    scheduler.step_by((kMathWarps + first + warp) * parameters.tiling.over_cta_group(grid_blocks()));
#pragma unroll 1
    for (int index = warp; index < kQueuedJobs; index += kMathWarps) {
      const WorkItem item = scheduler.next();
      if (lane_index() == 0) {
        control().jobs[index] = item.valid ? describe(parameters, problems[item.group], item) : Job{.rows = Job::kEnd};
      }
      __syncwarp();
    }
  });
  arrive_at(kQueueFullBarrier, kBlockThreads);
  sync_threads(kMathBarrier, kMathThreads);
}

// Calls `work` with each queued job that has rows, on a whole warp. Says whether more may follow.
template <class Work>
SHUNT_DEVICE bool for_each_queued_job(const Work& work) {
#pragma unroll 1
  for (const Job& job : control().jobs) {
    const int rows = uniform(job.rows);
    if (rows == Job::kEnd) return false;
    if (rows > 0) work(job);
  }
  return true;
}

}  // namespace shunt::cuda::sm80
