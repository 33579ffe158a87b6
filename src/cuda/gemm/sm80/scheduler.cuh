// The loader warps work out the block's jobs, some in each turn, while the math warps finish those of the turn before.
//
// Short tiles go at a fixed stride, many in a turn. Long ones are claimed from a counter, one in a turn. Tiles that
// read the same weights then start together, however unequal the tiles before them were, and find the weights in L2.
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

// Of the warp's first tile in this turn, from the block's very first.
SHUNT_DEVICE uint32_t tiles_ahead(const Parameters& parameters, uint32_t turn, int warp) {
  if (!parameters.claims) return (turn * kTurnJobs + warp) * parameters.tiling.over_cta_group(grid_blocks());
  if (turn == 0) return 0;
  const uint32_t claim = lane_index() == 0 ? atomicAdd(parameters.gemm.tile_counter, 1) : 0;
  return grid_blocks() - block_index() + uniform(claim);
}

// A whole warp finds its tiles one after another, and then each lane describes one.
SHUNT_DEVICE void queue_jobs(const Parameters& parameters, uint32_t turn) {
  const int warp = warp_index() - kMathWarps;
  if (warp >= parameters.turn_jobs()) return;
  const uint32_t ahead = tiles_ahead(parameters, turn, warp);
  with_problems(parameters.gemm, [&](const auto& problems) __attribute__((always_inline)) {
    const int stride = kLoaderWarps * grid_blocks();
    TileScheduler scheduler(parameters.tiling, problems, block_index(), stride);
    scheduler.step_by(parameters.tiling.over_cta_group(stride) + ahead);
    const int own_place = warp + kLoaderWarps * lane_index();
    WorkItem own;
#pragma unroll 1
    for (int place = warp; place < parameters.turn_jobs(); place += kLoaderWarps) {
      const WorkItem item = scheduler.next();
      if (!item.valid) break;
      if (place == own_place) own = item;
    }
    if (own_place < parameters.turn_jobs()) {
      control().jobs[turn % 2][own_place] =
          own.valid ? describe(parameters, problems[own.group], own) : Job{.rows = Job::kEnd};
    }
    __syncwarp();
  });
}

// Calls `work` with each of a turn's jobs that has rows, on a whole warp. Says whether more may follow.
template <class Work>
SHUNT_DEVICE bool for_each_queued_job(const Parameters& parameters, uint32_t turn, const Work& work) {
  const Job* job = control().jobs[turn % 2];
#pragma unroll 1
  for (int left = parameters.turn_jobs(); left > 0; --left, ++job) {
    const int rows = uniform(job->rows);
    if (rows == Job::kEnd) return false;
    if (rows > 0) work(*job);
  }
  return true;
}

}  // namespace shunt::cuda::sm80
