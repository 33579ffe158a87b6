// How scales reach a stage: word by word, since callers need not align or transpose them as TMA would ask.
// For each operand a loader warp makes one of these per job, and calls copy() for each of its k-tiles in turn.
#pragma once

#include "cuda/kernels/gemm/block.cuh"

namespace shunt::cuda::gemm {

// The scales of the first row of a half of B. A half past the end, whose codes TMA zeroes, borrows the last row's.
template <shunt_format kFormat>
SHUNT_DEVICE const std::byte* scales_of_half(const Weights& weights, const Job& job, int half) {
  const int scale_row = smaller(job.columns[half], job.n - 1) / Format{kFormat}.weight_block_rows();
  return weights.scales + job.expert * weights.scale_expert_stride + scale_row * weights.scale_row_stride;
}

struct NoScales {
  static constexpr int kLanes = 0;  // that arrive on the stage's barrier

  SHUNT_DEVICE NoScales(const Parameters&, const Job&) {}
  SHUNT_DEVICE void copy(SharedAddress, Barrier&) {}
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

  SHUNT_DEVICE void copy(SharedAddress scales, Barrier& full) {
    if (lane_index() >= kLanes) return;
    copy_word(scales + offset(lane_index()), next_);
    full.arrive_after_words();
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
    const EncodedRows& a = job.general != nullptr ? job.general->operands.a : parameters.stage.a;
    next_ = a.scale(job.first_row + lane_index(), job.k_tiles.first);
    pass_bytes_ = kWarpSize * a.scale_row_bytes;
    block_bytes_ = a.scale_block_bytes;
  }

  SHUNT_DEVICE void copy(SharedAddress scales, Barrier& full) {
#pragma unroll
    for (int pass = 0; pass < kMaxTileM / kWarpSize; ++pass) {
      const int row = pass * kWarpSize + lane_index();
      if (row < rows_) copy_word(scales + offset(row), next_ + pass * pass_bytes_);
    }
    full.arrive_after_words();
    next_ += block_bytes_;
  }

 private:
  int rows_;
  const std::byte* next_;
  int64_t pass_bytes_;
  int64_t block_bytes_;
};

// Four or eight bytes for each row of B, copied as the aligned words that cover them; what lies past a row's end or the
// last row reads as zero. Rows eight apart are misaligned alike, so a lane, or a math thread, has one shift for all its
// own.
template <shunt_format kFormat>
class MicroScales {
 public:
  static constexpr int kLanes = kWarpSize;
  static constexpr int kWords = Ring{{kFormat}}.scale_words_per_row();
  static constexpr int kBytes = 4 * (kWords - 1);

  SHUNT_DEVICE static int offset(int half, int row) { return (half * kHalfN + row) * kWords * 4; }

  SHUNT_DEVICE static const std::byte* of_row(const Parameters& parameters, const Job& job, int half, int row) {
    const Weights& weights = job.weights(parameters, half);
    return scales_of_half<kFormat>(weights, job, half) + row * weights.scale_row_stride;
  }

  SHUNT_DEVICE static int misalignment(const std::byte* scales) { return reinterpret_cast<uintptr_t>(scales) % 4; }

  SHUNT_DEVICE MicroScales(const Parameters& parameters, const Job& job) {
    const int first_byte = job.k_tiles.first * kBytes + word() * 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::byte* row = of_row(parameters, job, half, first_row());
      halves_[half] = {.next = row - misalignment(row) + first_byte,
                       .pass_bytes = kRowsPerPass * job.weights(parameters, half).scale_row_stride,
                       .bytes_left = static_cast<int>(Format{kFormat}.blocks(job.k)) + misalignment(row) - first_byte,
                       .rows = job.n - job.columns[half] - first_row()};
    }
  }

  SHUNT_DEVICE void copy(SharedAddress scales, Barrier& full) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Half& own = halves_[half];
      const int bytes = smaller(larger(own.bytes_left, 0), 4);
      const std::byte* source = own.next;
#pragma unroll
      for (int row = 0; row < kHalfN; row += kRowsPerPass, source += own.pass_bytes) {
        if (word() < kWords) {
          copy_word(scales + offset(half, first_row() + row) + word() * 4, source, row < own.rows ? bytes : 0);
        }
      }
      own.next += kBytes;
      own.bytes_left -= kBytes;
    }
    full.arrive_after_words();
  }

 private:
  static constexpr int kLanesPerRow = kWords <= 2 ? 2 : 4;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;

  struct Half {
    const std::byte* next;
    int64_t pass_bytes;
    int bytes_left;
    int rows;
  };

  SHUNT_DEVICE static int word() { return lane_index() % kLanesPerRow; }
  SHUNT_DEVICE static int first_row() { return lane_index() / kLanesPerRow; }

  Half halves_[2];
};

template <shunt_format kFormat>
using WeightScales =
    std::conditional_t<kFormat == SHUNT_FORMAT_BF16, NoScales,
                       std::conditional_t<kFormat == SHUNT_FORMAT_FP8, Fp8WeightScales, MicroScales<kFormat>>>;

template <shunt_format kFormat>
using TokenScales = std::conditional_t<kFormat == SHUNT_FORMAT_FP8, Fp8TokenScales, NoScales>;

}  // namespace shunt::cuda::gemm
