// How FP8's scales reach a stage: word by word, since callers need not align or transpose them as TMA would ask.
// For each operand a loader warp makes one of these per job, and calls copy() for each of its k-tiles in turn.
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/gemm/sm90/block.cuh"

namespace shunt::cuda::sm90 {

// The scales of the first row of a half of B. A half past the end, whose codes TMA zeroes, borrows the last row's.
template <shunt_format kFormat>
SHUNT_DEVICE const std::byte* scales_of_half(const Weights& weights, const Job& job, int half) {
  return scales_of_row<kFormat>(weights, job.expert, smaller(job.columns[half], job.n - 1));
}

struct NoScales {
  static constexpr int kLanes = 0;  // that arrive on the stage's barrier

  SHUNT_DEVICE NoScales(const Parameters&, const Job&) {}
  template <shunt_format kFormat>
  SHUNT_DEVICE void copy(Pipeline<kFormat>&) {}
};

// One for each half, at the start of the stage's scales.
class Fp8WeightScales {
 public:
  static constexpr int kLanes = 2;

  SHUNT_DEVICE static int offset(int half) { return half * 4; }

  SHUNT_DEVICE Fp8WeightScales(const Parameters& parameters, const Job& job) {
    const int half = lane_index() % kLanes;
    next_ = scales_of_half<SHUNT_FORMAT_FP8>(job.weights(parameters, half), job, half) + job.k_tiles.first * 4;
  }

  SHUNT_DEVICE void copy(const Pipeline<SHUNT_FORMAT_FP8>& pipeline) {
    if (lane_index() >= kLanes) return;
    copy_word(pipeline.scales() + offset(lane_index()), next_);
    pipeline.full().arrive_after_copies();
    next_ += 4;
  }

 private:
  const std::byte* next_;
};

// One for each row, after B's. Of every 16 rows a math thread holds four, whose scales lie together for one load.
class Fp8TokenScales {
 public:
  static constexpr int kLanes = kWarpSize;

  SHUNT_DEVICE static int offset(int row) {
    return kVectorBytes + 4 * (row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2);
  }

  SHUNT_DEVICE Fp8TokenScales(const Parameters& parameters, const Job& job) : rows_(job.rows) {
    const EncodedRows& a = job.general != nullptr ? job.general->operands.a : job.operands(parameters).a;
    next_ = a.scale(job.first_row + lane_index(), job.k_tiles.first);
    pass_bytes_ = kWarpSize * a.scale_row_bytes;
    block_bytes_ = a.scale_block_bytes;
  }

  template <shunt_format kFormat>
  SHUNT_DEVICE void copy(const Pipeline<kFormat>& pipeline) {
#pragma unroll
    for (int pass = 0; pass < kMaxTileM / kWarpSize; ++pass) {
      const int row = pass * kWarpSize + lane_index();
      if (row < rows_) copy_word(pipeline.scales() + offset(row), next_ + pass * pass_bytes_);
    }
    pipeline.full().arrive_after_copies();
    next_ += block_bytes_;
  }

 private:
  int rows_;
  const std::byte* next_;
  int64_t pass_bytes_;
  int64_t block_bytes_;
};

template <shunt_format kFormat>
using TokenScales = std::conditional_t<kHasFp8Rows<kFormat>, Fp8TokenScales, NoScales>;

}  // namespace shunt::cuda::sm90
