// The two loader warps. They are independent, so B can stream in while the kernel that writes A still runs.
#pragma once

#include "cuda/gemm/sm90/gather.cuh"
#include "cuda/gemm/sm90/handover.cuh"
#include "cuda/gemm/sm90/scale_panels.cuh"
#include "cuda/ptx/tma.cuh"

namespace shunt::cuda::sm90 {

// For each operand, the lane that issues its TMA and each lane that copies its scales; or each lane that gathers.
template <shunt_format kFormat>
SHUNT_DEVICE int count_full_arrivals(bool gathers) {
  return 1 + WeightScales<kFormat>::kLanes + (gathers ? kGatheringThreads : 1 + TokenScales<kFormat>::kLanes);
}

template <shunt_format kFormat>
SHUNT_DEVICE void load_weights(const Parameters& parameters) {
  constexpr Ring kRing = Pipeline<kFormat>::kRing;
  Pipeline<kFormat> pipeline(parameters);
  constexpr int kTilesOfNotice = 4;  // about as long as it takes to claim and describe a tile
  const auto ask_for_a_job = [] { shared_memory().control.nearly_loaded.arrive_in(0); };
  for_each_job([&](const Job& job) {
    const CUtensorMap* maps = job.general != nullptr ? &job.general->b_map : job.maps(parameters).b;
    const int second_map = job.general != nullptr ? 0 : 1;
    if (job.general != nullptr && job.group_changed) acquire_map(*maps);
    const L2Policy policy(job.evicts_weights_first);
    WeightScales<kFormat> scales(parameters, job);
    __syncwarp();

    // Beside busy math warps an instruction takes this warp about ten cycles, so the loop reads nothing from the job.
    const int first = uniform(job.k_tiles.first);
    const int end = first + uniform(job.k_tiles.count);
    const bool claims = uniform(job.ends_claim);
    const int notice = claims ? larger(end - kTilesOfNotice, first) : -1;
    const int expert = uniform(job.expert);
    const bool shares = uniform(job.shared == SharedOperand::kB);
    const auto y = [&](int half) { return uniform(not_negative(job.columns[half]) / kRing.format.band_rows()); };
    const int own_y = y(shares ? block_in_cluster() : 0);
    const int second_y = y(1);
#pragma unroll 1
    for (int k_tile = first; k_tile < end; ++k_tile, pipeline.advance()) {
      pipeline.wait_until_empty();
      if (elect_one()) {
        const int x = k_tile * kRing.b_box_width();
        pipeline.full().arrive_expecting(2 * kRing.half_bytes());
        if (shares) {
          const int half = block_in_cluster();
          load_box_for_pair(pipeline.b_half(half), maps[half * second_map], x, own_y, expert, pipeline.full(), policy);
        } else {
          load_box(pipeline.b_half(0), maps[0], x, own_y, expert, pipeline.full(), policy);
          load_box(pipeline.b_half(1), maps[second_map], x, second_y, expert, pipeline.full(), policy);
        }
        if (k_tile == notice) ask_for_a_job();
      }
      scales.copy(pipeline);
      __syncwarp();
    }
    if (claims && first == end && lane_index() == 0) ask_for_a_job();
    if (job.borrows_stage) pipeline.lend(1 + scales.kLanes);
  });

  // The other block of a pair arrives on these barriers, so this block must outlive its last arrival.
  for (int stage = 0; stage < parameters.gemm.config.pipeline_stages; ++stage, pipeline.advance()) {
    pipeline.wait_until_empty();
  }
}

// The rows past a tile's last are whatever lies there. They only reach accumulators that are never stored.
template <shunt_format kFormat>
SHUNT_DEVICE void load_tokens(const Parameters& parameters) {
  constexpr int kSpans = Pipeline<kFormat>::kRing.a_spans();
  const int box_rows = parameters.a_box_rows;
  Pipeline<kFormat> pipeline(parameters);
  FinishedGroups finished(parameters.gemm);
  for_each_job([&](const Job& job) {
    finished.await(uniform(job.awaited_groups));
    const CUtensorMap& map = job.general != nullptr ? job.general->a_map : job.maps(parameters).a;
    if (job.general != nullptr && job.group_changed) acquire_map(map);
    const int rows = job.rows;
    const int first_row = job.first_row;
    const bool shares = job.shared == SharedOperand::kA;
    const int bytes = round_up(rows, box_rows) * kSpans * kSwizzleBytes;
    TokenScales<kFormat> scales(parameters, job);

    const int end = job.k_tiles.first + job.k_tiles.count;
    for (int k_tile = job.k_tiles.first; k_tile < end; ++k_tile, pipeline.advance()) {
      pipeline.wait_until_empty();
      if (elect_one()) {
        pipeline.full().arrive_expecting(bytes);
        // Blocks that share A take turns at the boxes.
#pragma unroll 1
        for (int row = shares ? block_in_cluster() * box_rows : 0; row < rows;
             row += shares ? 2 * box_rows : box_rows) {
#pragma unroll
          for (int span = 0; span < kSpans; ++span) {
            const SharedAddress box = pipeline.a_span(span) + row * kSwizzleBytes;
            const int x = (k_tile * kSpans + span) * kSwizzleBytes;
            if (shares) {
              load_box_for_pair(box, map, x, first_row + row, pipeline.full());
            } else {
              load_box(box, map, x, first_row + row, pipeline.full());
            }
          }
        }
      }
      scales.copy(pipeline);
      __syncwarp();
    }
    if (job.borrows_stage) pipeline.lend(1 + scales.kLanes);
  });
}

}  // namespace shunt::cuda::sm90
