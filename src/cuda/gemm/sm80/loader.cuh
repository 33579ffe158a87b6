// The loader warps, which fill the ring. What lies past the end of K or of N reads as zero. The rows past a tile's last
// stay as they were, and only reach accumulators that are never stored.
#pragma once

#include <climits>

#include "cuda/gemm/sm80/scales.cuh"

namespace shunt::cuda::sm80 {

// A thread's share of a job's B. Each copy of a warp is a stage of 8 neighbouring rows, in the order of global memory.
template <shunt_format kFormat>
class WeightCopies {
 public:
  SHUNT_DEVICE WeightCopies(const Parameters& parameters, const Job& job)
      : policy_(parameters.gemm.config.evicts_weights_first) {
    constexpr bool kIsPacked = Format{kFormat}.is_packed();
    const int vector = kIsPacked ? lane_index() / kBandRows : lane_index() % 4;
    const int row = kIsPacked ? packed_row(lane_index() % kBandRows, vector) : lane_index() / 4;
    first_element_ = vector * CodeVector<kFormat>::kElements;
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      const int warp = loader_thread() / kWarpSize * (kCopies / kOwnRows) + copy / kOwnRows;
      const bool has_up = parameters.gemm.has_up();
      const OwnRow own = OwnRow::at(copy % kOwnRows * kBandRows + row, has_up);
      const int column = job.column(parameters, warp, own);
      const std::byte* start = job.weights(parameters, own.own).row(job.expert, kIsPacked ? column - row : column);
      sources_[copy] = start + (kIsPacked ? lane_index() : vector) * kVectorBytes;
      offsets_[copy] = Stage<kFormat>::codes_offset(warp, own, vector, has_up);
      ends_[copy] = column < job.n ? job.k : 0;
    }
  }

  SHUNT_DEVICE void copy(const Stage<kFormat>& stage, int k_tile) const {
    const int element = k_tile * stage.kTileK + first_element_;
    const uint32_t step = k_tile * kStageRowBytes * Format{kFormat}.band_rows();
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      stream_vector_or_zeros(stage.at(offsets_[copy]), sources_[copy] + step, element >= ends_[copy], policy_);
    }
  }

 private:
  static constexpr int kCopies = kStageWeightBytes / kVectorBytes / kLoaderThreads;

  L2Policy policy_;
  int first_element_;  // of the thread's vector, in a stage
  const std::byte* sources_[kCopies];
  int offsets_[kCopies];
  int ends_[kCopies];
};

// A thread's share of a job's A. Up to 8 lanes copy a row in each pass. FP8 codes land where the first half of their
// BF16 values will lie.
template <shunt_format kFormat>
class RowCopies {
 public:
  SHUNT_DEVICE RowCopies(const Parameters& parameters, const Job& job) : rows_(uniform(job.rows)), k_(job.k) {
    const EncodedRows& a = job.a(parameters);
    scale_step_ = a.scale_block_bytes;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int source = job.operands(parameters).a_source(job.first_row + smaller(row(pass), rows_ - 1));
      codes_[pass] = a.row(source) + lane_index() % kRowLanes * kVectorBytes;
      scales_[pass] = a.scale(source, 0);
    }
  }

  SHUNT_DEVICE void copy(const Stage<kFormat>& stage, int k_tile) const {
    const int left = k_ - k_tile * stage.kTileK - item(0) * kItemElements;
    const uint32_t step = k_tile * kCopies * kRowLanes * kVectorBytes;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (row(pass) >= rows_) break;
#pragma unroll
      for (int copy = 0; copy < kCopies; ++copy) {
        copy_vector_or_zeros(place(stage, pass, copy), codes_[pass] + step + copy * kRowLanes * kVectorBytes,
                             copy * kRowLanes * kVectorItems * kItemElements >= left);
      }
      if (stage.kHasFp8Rows && lane_index() % kRowLanes == 0) {
        copy_word(stage.row_scale(row(pass)), scales_[pass] + k_tile * stage.kTileK / kFp8Block * scale_step_);
      }
    }
  }

  // Once its copies have landed, each thread widens its own, so that no math warp need do so for every mma.
  SHUNT_DEVICE static void widen(const Stage<kFormat>& stage, int rows) {
    const auto widen = [](uint32_t low, uint32_t high) {
      return uint4{e4m3_pair_to_bf16(half_of(low, 0)), e4m3_pair_to_bf16(half_of(low, 1)),
                   e4m3_pair_to_bf16(half_of(high, 0)), e4m3_pair_to_bf16(half_of(high, 1))};
    };
#pragma unroll 1
    for (int pass = 0; row(pass) < rows; ++pass) {
#pragma unroll
      for (int copy = 0; copy < kCopies; ++copy) {
        const SharedAddress first = place(stage, pass, copy);
        const uint4 codes = load_shared_vector(first);
        store_shared(first, widen(codes.x, codes.y));
        store_shared(stage.further(first, 1), widen(codes.z, codes.w));
      }
    }
  }

 private:
  static constexpr int kVectorItems = Stage<kFormat>::kHasFp8Rows ? 2 : 1;
  static constexpr int kRowVectors = 4 * Stage<kFormat>::kItems / kVectorItems;
  static constexpr int kRowLanes = smaller(kRowVectors, 8);
  static constexpr int kCopies = kRowVectors / kRowLanes;  // of a thread, in each of its rows
  static constexpr int kPassRows = kLoaderThreads / kRowLanes;
  static constexpr int kPasses = tallest_tile({kFormat}) / kPassRows;

  SHUNT_DEVICE static int row(int pass) { return pass * kPassRows + loader_thread() / kRowLanes; }
  SHUNT_DEVICE static int item(int copy) { return (kRowLanes * copy + lane_index() % kRowLanes) * kVectorItems; }
  SHUNT_DEVICE static SharedAddress place(const Stage<kFormat>& stage, int pass, int copy) {
    return stage.at(stage.item_offset(row(0), item(copy))) + pass * kPassRows * stage.kRowBytes;
  }

  int rows_;
  int k_;
  const std::byte* codes_[kPasses];
  const std::byte* scales_[kPasses];
  int64_t scale_step_;
};

// It runs ahead of the math warps from one job into the next, as far as the ring allows.
template <shunt_format kFormat>
class Loader {
 public:
  SHUNT_DEVICE explicit Loader(const Parameters& parameters)
      : parameters_(parameters), stage_(parameters), oldest_(parameters), panels_(parameters) {}

  SHUNT_DEVICE void load(const Job& job) {
    const int first = uniform(job.k_tiles.first);
    const int end = first + uniform(job.k_tiles.count);
    if (first == end) return;
    const RowCopies<kFormat> rows(parameters_, job);
    const WeightCopies<kFormat> weights(parameters_, job);
    panels_.open(job);
#pragma unroll 1
    for (int k_tile = first; k_tile < end; ++k_tile, stage_.advance()) {
      stage_.wait_until_empty();
      weights.copy(stage_, k_tile);
      if constexpr (Format{kFormat}.has_scales()) {
        if (k_tile == first || panels_.starts_panel(k_tile * stage_.kTileK)) panels_.copy(k_tile * stage_.kTileK);
      }
      rows.copy(stage_, k_tile);
      __syncwarp();
      if constexpr (Stage<kFormat>::kHasFp8Rows) {
        commit_copies();
        unwidened_rows_ = unwidened_rows_ << CHAR_BIT | uniform(job.rows);
        // The math warps must have a stage to work on while this warp waits for an empty one.
        if (++unwidened_ == parameters_.gemm.config.pipeline_stages - 1) widen_oldest();
      } else {
        stage_.full().arrive_after_copies();
      }
    }
  }

  SHUNT_DEVICE void hand_on_all() {
#pragma unroll 1
    while (unwidened_ > 0) widen_oldest();
  }

  // No barrier is left half passed, and no copy outlasts its thread.
  SHUNT_DEVICE void finish() {
#pragma unroll 1
    for (int left = parameters_.gemm.config.pipeline_stages; left > 0; --left, stage_.advance()) {
      stage_.wait_until_empty();
    }
  }

 private:
  SHUNT_DEVICE void widen_oldest() {
    wait_for_copies(--unwidened_);
    RowCopies<kFormat>::widen(oldest_, static_cast<uint8_t>(unwidened_rows_ >> unwidened_ * CHAR_BIT));
    __syncwarp();
    oldest_.full().arrive();
    oldest_.advance();
  }

  const Parameters& parameters_;
  Stage<kFormat> stage_;
  // With FP8 rows, the stages that are on their way: the first, their number, and a byte for the rows of each.
  Stage<kFormat> oldest_;
  int unwidened_ = 0;
  uint64_t unwidened_rows_ = 0;
  PanelWriter<kFormat> panels_;
};

}  // namespace shunt::cuda::sm80
