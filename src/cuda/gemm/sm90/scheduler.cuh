// The scheduler warp: walks the block's tiles ahead of the others, and queues each as a Job.
#pragma once

#include "cuda/gemm/counted_groups.cuh"
#include "cuda/gemm/sm90/block.cuh"
#include "cuda/gemm/sm90/handover.cuh"

namespace shunt::cuda::sm90 {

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
    before_last_ = last_;
    last_ = cursor_;
    cursor_.advance(kSchedulerStages);
  }

  SHUNT_DEVICE void await_all_but_last() const {
    shared_memory().control.job_empty[before_last_.slot].wait(before_last_.full_parity());
  }

 private:
  RingCursor cursor_;
  RingCursor last_{.slot = kSchedulerStages - 1, .lap = 1};  // a wait for this lap passes at once
  RingCursor before_last_;
};

SHUNT_DEVICE void describe(const Parameters& parameters, const Problem& problem, const WorkItem& item,
                           const PreparedGroup* general, Job& job) {
  const GemmParams& gemm = parameters.gemm;
  const Tile tile = make_tile(parameters.tiling, problem, gemm.groups.split_k, item, block_in_cluster());
  const int group = item.group - gemm.extra.count();
  const bool is_extra = group < 0;
  job.general = general;
  job.is_extra = is_extra;
  job.rows = tile.rows.count;
  job.columns[0] = tile.first_column;
  job.columns[1] = tile.first_column + (gemm.has_up() ? 0 : kHalfN);
  job.n = problem.n;
  job.k = problem.k;
  job.k_tiles = tile.k_tiles;
  job.shared = tile.shared;
  // Only the linear epilogue needs a second staging buffer.
  job.borrows_stage = !gemm.is_activated() && tile.tallest > parameters.chunk_rows;
  job.adds_bias = tile.part == 0;
  job.evicts_weights_first =
      problem.m <= gemm.config.tile_m * gemm.config.cta_group && gemm.groups.layout != GroupLayout::kPartitioned;
  job.group_changed = item.group_changed;

  const int32_t group_row = general != nullptr ? tile.batch * problem.m : is_extra ? 0 : gemm.groups.first_row(group);
  const int32_t first_row = group_row + tile.rows.first;
  const int32_t c_row = first_row + tile.part * gemm.linear.part_rows;
  const Matrix& c = general != nullptr ? general->operands.c : gemm.operands(is_extra).linear.c;
  job.first_row = first_row;
  job.c_row = c_row;
  job.awaited_groups = is_extra || first_row + tile.rows.count <= gemm.handover.free_rows ? item.group + 1 : INT_MAX;
  job.expert = general != nullptr ? tile.batch : gemm.groups.expert(larger(group, 0));
  job.c_stride = c.stride_bytes;
  job.c = gemm.linear.part_addresses != nullptr
              ? gemm.linear.part_addresses[gemm.groups.part(group)] + tile.rows.first * c.stride_bytes
              : c.row(c_row);
}

// A block claims its next tiles as late as it can. Tiles that read the same weights then start together, however
// unequal the tiles before them were, and those weights come from HBM once. The first block of a pair claims for both.
// It waits until both have asked, by which time the second has read the previous claim.
SHUNT_DEVICE uint32_t claim_tiles(const GemmParams& gemm, uint32_t parity) {
  Control& control = shared_memory().control;
  if (block_in_cluster() == 1) {
    if (lane_index() == 0) control.claimed.arrive_expecting(sizeof control.claim);
    control.claimed.wait_for_delivery(parity);
    return uniform(control.claim);
  }
  control.nearly_loaded.wait(parity);
  uint32_t claim = 0;
  if (lane_index() == 0) {
    claim = atomicAdd(gemm.tile_counter, gemm.config.tiles_per_claim);
    if (gemm.config.cta_group == 2) control.claimed.deliver_in(1, shared_address(&control.claim), claim);
  }
  return uniform(claim);
}

template <class Problems>
SHUNT_DEVICE void schedule_jobs(const Parameters& parameters, const Problems& problems) {
  const GemmParams& gemm = parameters.gemm;
  const auto* prepared = reinterpret_cast<const PreparedGroup*>(gemm.group_records);
  TileScheduler scheduler(parameters.tiling, problems, block_index(), grid_blocks());
  JobQueue queue;
  uint32_t tile = parameters.tiling.over_cta_group(block_index());
  uint32_t parity = 0;
  int claimed_tiles = 1;  // from `tile` on
  for (WorkItem item = scheduler.next(); item.valid; item = scheduler.next()) {
    const PreparedGroup* general = prepared != nullptr ? prepared + item.group : nullptr;
    if (general != nullptr && !general->operands.valid) continue;
    const bool ends_claim = gemm.tile_counter != nullptr && --claimed_tiles == 0;
    queue.push([&](Job& job) {
      describe(parameters, problems[item.group], item, general, job);
      job.ends_claim = ends_claim;
    });
    if (gemm.hands_over()) {
      queue.await_all_but_last();
      report_progress(gemm.handover, item.group);
    }
    if (gemm.tile_counter == nullptr) continue;
    uint32_t next = tile + 1;
    if (ends_claim) {
      next = parameters.tiling.over_cta_group(grid_blocks()) + claim_tiles(gemm, parity);
      parity ^= 1;
      claimed_tiles = gemm.config.tiles_per_claim;
    }
    scheduler.step_by(next - tile);
    tile = next;
  }
  queue.push([](Job& job) { job.rows = 0; });
}

SHUNT_DEVICE void schedule_jobs(const Parameters& parameters) {
  with_problems(parameters.gemm,
                [&](const auto& problems) __attribute__((always_inline)) { schedule_jobs(parameters, problems); });
}

}  // namespace shunt::cuda::sm90
