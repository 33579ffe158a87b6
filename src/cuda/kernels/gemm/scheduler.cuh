// The scheduler warp: walks the block's tiles ahead of the others, and queues each as a Job.
#pragma once

#include "cuda/kernels/gemm/block.cuh"

namespace shunt::cuda::gemm {

class JobQueue {
 public:
  // One lane fills in the job.
  template <class Fill>
  SHUNT_DEVICE void push(const Fill& fill) {
    Control& control = shared_memory().control;
    control.job_empty[cursor_.slot].wait(cursor_.empty_parity());
    __syncwarp();  // every lane sees this phase before the next can complete
    if (lane_index() == 0) {
      fill(control.jobs[cursor_.slot]);
      control.job_full[cursor_.slot].arrive();
    }
    __syncwarp();
    cursor_.advance(kSchedulerStages);
  }

 private:
  RingCursor cursor_;
};

SHUNT_DEVICE void describe(const Parameters& parameters, const Problem& problem, const WorkItem& item,
                           const PreparedGroup* general, Job& job) {
  const GemmStage& stage = parameters.stage;
  const Tile tile = make_tile(parameters.tiling, problem, stage.groups.split_k, item, block_in_cluster());
  job.general = general;
  job.rows = tile.rows.count;
  job.columns[0] = tile.first_column;
  job.columns[1] = tile.first_column + (stage.is_gated() ? 0 : kHalfN);
  job.n = problem.n;
  job.k = problem.k;
  job.k_tiles = tile.k_tiles;
  job.shared = tile.shared;
  job.borrows_stage = !stage.is_gated() && tile.tallest > parameters.chunk_rows;
  job.adds_bias = tile.part == 0;
  job.evicts_weights_first = stage.config.evicts_weights_first && problem.m <= stage.config.tile_m &&
                             stage.groups.layout != GroupLayout::kPartitioned;
  job.group_changed = item.group_changed;

  const int32_t first_row =
      tile.rows.first + (general != nullptr ? tile.batch * problem.m : stage.groups.first_row(item.group));
  const int32_t c_row = first_row + tile.part * stage.linear.part_rows;
  const Matrix& c = general != nullptr ? general->operands.c : stage.linear.c;
  job.first_row = first_row;
  job.c_row = c_row;
  job.expert = general != nullptr ? tile.batch : stage.groups.expert(item.group);
  job.c_stride = c.stride_bytes;
  job.c = stage.linear.part_addresses != nullptr
              ? stage.linear.part_addresses[stage.groups.part(item.group)] + tile.rows.first * c.stride_bytes
              : c.row(c_row);
}

// Ragged or masked groups, read with no branch: finding the first tile is on a small batch's critical path.
struct CountedGroups {
  const Groups& groups;

  SHUNT_DEVICE int32_t size() const { return groups.size(); }
  SHUNT_DEVICE Problem operator[](int group) const {
    return {larger(groups.counted_rows(group), 0), groups.n, groups.k, groups.split_k};
  }
};

// So the faults that CountedGroups passes over are reported by a warp of their own.
SHUNT_DEVICE void report_bad_groups(const Groups& groups) {
  if (!groups.is_counted() || block_index() != grid_blocks() - 1) return;
  for (int group = lane_index(); group < groups.size(); group += kWarpSize) {
    if (groups.counted_rows(group) < 0) groups.fault.report(FaultKind::kBadGroup, group);
  }
}

// Claimed at the last moment, tiles that share weights start together, however unequal the tiles before them were; so
// the weights come from HBM once. The first block of a pair claims for both. It does so only when both have asked, and
// so after the second has read the last claim.
SHUNT_DEVICE uint32_t claim_tile(const GemmStage& stage, uint32_t parity) {
  Control& control = shared_memory().control;
  if (block_in_cluster() == 1) {
    if (lane_index() == 0) control.claimed.arrive_expecting(sizeof control.claim);
    control.claimed.wait_for_delivery(parity);
    return uniform(control.claim);
  }
  control.nearly_loaded.wait(parity);
  uint32_t claim = 0;
  if (lane_index() == 0) {
    claim = atomicAdd(stage.tile_counter, 1);
    if (stage.config.cta_group == 2) control.claimed.deliver_in(1, shared_address(&control.claim), claim);
  }
  return uniform(claim);
}

template <class Problems>
SHUNT_DEVICE void schedule_jobs(const Parameters& parameters, const Problems& problems) {
  const GemmStage& stage = parameters.stage;
  const auto* prepared = reinterpret_cast<const PreparedGroup*>(stage.tensor_maps);
  TileScheduler scheduler(parameters.tiling, problems, block_index(), grid_blocks());
  JobQueue queue;
  uint32_t tile = parameters.tiling.over_cta_group(block_index());
  uint32_t parity = 0;
  for (WorkItem item = scheduler.next(); item.valid; item = scheduler.next()) {
    const PreparedGroup* general = prepared != nullptr ? prepared + item.group : nullptr;
    if (general != nullptr && !general->operands.valid) continue;
    queue.push([&](Job& job) { describe(parameters, problems[item.group], item, general, job); });
    if (stage.tile_counter == nullptr) continue;
    const uint32_t claimed = parameters.tiling.over_cta_group(grid_blocks()) + claim_tile(stage, parity);
    parity ^= 1;
    scheduler.step_by(claimed - tile);
    tile = claimed;
  }
  queue.push([](Job& job) { job.rows = 0; });
}

SHUNT_DEVICE void schedule_jobs(const Parameters& parameters) {
  const Groups& groups = parameters.stage.groups;
  if (groups.is_counted()) {
    schedule_jobs(parameters, CountedGroups{groups});
  } else {
    schedule_jobs(parameters, groups);
  }
}

}  // namespace shunt::cuda::gemm
