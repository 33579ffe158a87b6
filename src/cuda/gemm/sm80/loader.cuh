// The loader warps, which fill the ring. What lies past the end of K reads as zero. Rows of B past the end of N repeat
// the last, and rows of A past a tile's last stay as they were: both only reach accumulators that are never stored.
#pragma once

#include <climits>

#include "cuda/gemm/sm80/scales.cuh"

namespace shunt::cuda::sm80 {

// The math warps' loads queue behind the copies, so a burst of those leaves the tensor cores idle. Yielding after each
// two saves a large BF16 GEMM a tenth of its time. A warp that widens FP8 rows has no time to yield.
template <shunt_format kFormat>
SHUNT_DEVICE void pace(int copies) {
  if (!Stage<kFormat>::kHasFp8Rows && copies % 2 == 0) __nanosleep(0);
}

// A thread's place in a row of global memory. In a run of stages each address is a register and a constant.
template <int kStageBytes>
struct Source {
  const std::byte* place;

  SHUNT_DEVICE const std::byte* ahead(int stages) const { return place + stages * kStageBytes; }

  // The compiler would rather keep one offset for all rows, and add it anew for each copy.
  SHUNT_DEVICE void advance(int stages) {
    asm("add.s64 %0, %0, %1;" : "+l"(place) : "l"(int64_t{stages} * kStageBytes));
  }
};

// A thread's share of a job's B. Each copy of a warp fills one plane: a band, or else one own row of each quad.
template <shunt_format kFormat>
class WeightCopies {
 public:
  SHUNT_DEVICE WeightCopies(const Parameters& parameters, const Job& job)
      : policy_(parameters.gemm.config.evicts_weights_first) {
    constexpr bool kIsPacked = Format{kFormat}.is_packed();
    const bool has_up = parameters.gemm.has_up();
    const int first_strip = loader_thread() / kWarpSize * (kCopies / kOwnRows);
    const int vector = kIsPacked ? lane_index() / kBandRows : lane_index() % 4;
    k_tiles_ = ceil_div(job.k - vector * CodeVector<kFormat>::kElements, Stage<kFormat>::kTileK);
    offset_ = kIsPacked ? Stage<kFormat>::codes_offset(first_strip, {}, 0, has_up) + lane_index() * kVectorBytes
                        : Stage<kFormat>::codes_offset(first_strip, {lane_index() / 4, 0}, vector, has_up);
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      const int plane = copy % kOwnRows;
      const OwnRow own = kIsPacked ? OwnRow::at(plane * kBandRows, has_up) : OwnRow{lane_index() / 4, plane};
      const int column =
          smaller(job.column(parameters, first_strip + copy / kOwnRows, own), job.n - Format{kFormat}.band_rows());
      sources_[copy].place =
          job.weights(parameters, own.own).row(job.expert, column) + (kIsPacked ? lane_index() : vector) * kVectorBytes;
    }
  }

  // `k_tile` is so many stages `ahead` of the sources.
  SHUNT_DEVICE void copy(const Stage<kFormat>& stage, int k_tile, int ahead) const {
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      stream_vector_or_zeros(stage.at(offset_) + copy * stage.kPlaneBytes, sources_[copy].ahead(ahead),
                             k_tile >= k_tiles_, policy_);
      pace<kFormat>(copy + 1);
    }
  }

  SHUNT_DEVICE void advance(int stages) {
#pragma unroll
    for (auto& source : sources_) source.advance(stages);
  }

 private:
  static constexpr int kCopies = kStageWeightBytes / kVectorBytes / kLoaderThreads;

  L2Policy policy_;
  int k_tiles_;  // in which the thread's vector lies within K
  int offset_;
  Source<kStageRowBytes * Format{kFormat}.band_rows()> sources_[kCopies];
};

// A thread's share of a job's A. Up to 8 lanes copy a row in each pass. FP8 codes land where the first half of their
// BF16 values will lie.
template <shunt_format kFormat>
class RowCopies {
 public:
  SHUNT_DEVICE RowCopies(const Parameters& parameters, const Job& job) : rows_(job.rows) {
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      k_tiles_[copy] = ceil_div(job.k - item(copy) * kItemElements, Stage<kFormat>::kTileK);
    }
    const EncodedRows& a = job.a(parameters);
    scale_step_ = a.scale_block_bytes;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int source = job.operands(parameters).a_source(job.first_row + smaller(row(pass), rows_ - 1));
      codes_[pass].place = a.row(source) + lane_index() % kRowLanes * kVectorBytes;
      scales_[pass] = a.scale(source, 0);
    }
  }

  SHUNT_DEVICE void copy(const Stage<kFormat>& stage, int k_tile, int ahead) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool has_row = row(pass) < rows_;
#pragma unroll
      for (int copy = 0; copy < kCopies; ++copy) {
        copy_vector_or_zeros(place(stage, pass, copy), codes_[pass].ahead(ahead) + copy * kRowLanes * kVectorBytes,
                             k_tile >= k_tiles_[copy], has_row);
        if (const int done = pass * kCopies + copy + 1; done < kPasses * kCopies) pace<kFormat>(done);
      }
      if (stage.kHasFp8Rows && has_row && lane_index() % kRowLanes == 0) {
        copy_word(stage.row_scale(row(pass)), scales_[pass] + k_tile * stage.kTileK / kFp8Block * scale_step_);
      }
    }
  }

  SHUNT_DEVICE void advance(int stages) {
#pragma unroll
    for (auto& source : codes_) source.advance(stages);
  }

  // Once its copies have landed, each thread widens its own, so that no math warp need do so for every mma.
  SHUNT_DEVICE static void widen(const Stage<kFormat>& stage, int rows) {
    const auto widen = [](uint32_t low, uint32_t high) {
      return uint4{e4m3_pair_to_bf16(low, 0), e4m3_pair_to_bf16(low, 1), e4m3_pair_to_bf16(high, 0),
                   e4m3_pair_to_bf16(high, 1)};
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
  static constexpr int kPasses = ceil_div(tallest_tile({kFormat}), kPassRows);

  SHUNT_DEVICE static int row(int pass) { return pass * kPassRows + loader_thread() / kRowLanes; }
  SHUNT_DEVICE static int item(int copy) { return (kRowLanes * copy + lane_index() % kRowLanes) * kVectorItems; }
  SHUNT_DEVICE static SharedAddress place(const Stage<kFormat>& stage, int pass, int copy) {
    return stage.at(stage.item_offset(row(0), item(copy))) + pass * kPassRows * stage.kRowBytes;
  }

  int rows_;
  int k_tiles_[kCopies];
  Source<kRowVectors * kVectorBytes> codes_[kPasses];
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
    // Stages of a run. With scales, a stage has too much code to repeat.
    constexpr int kRun = Format{kFormat}.has_scales() ? 1 : 4;
    const int first = uniform(job.k_tiles.first);
    const int end = first + uniform(job.k_tiles.count);
    if (first == end) return;
    RowCopies<kFormat> rows(parameters_, job);
    WeightCopies<kFormat> weights(parameters_, job);
    panels_.open(job);
    rows.advance(first);
    weights.advance(first);
#pragma unroll 1
    for (int k_tile = first;; rows.advance(kRun), weights.advance(kRun)) {
#pragma unroll
      for (int ahead = 0; ahead < kRun; ++ahead) {
        stage_.wait_until_empty();
        weights.copy(stage_, k_tile, ahead);
        rows.copy(stage_, k_tile, ahead);
        if constexpr (Format{kFormat}.has_scales()) {
          if (k_tile == first || panels_.starts_panel(k_tile * stage_.kTileK)) panels_.copy(k_tile * stage_.kTileK);
          __syncwarp();
        }
        hand_on(job);
        if (++k_tile == end) return;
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
  SHUNT_DEVICE void hand_on(const Job& job) {
    if constexpr (Stage<kFormat>::kHasFp8Rows) {
      commit_copies();
      unwidened_rows_ = unwidened_rows_ << CHAR_BIT | uniform(job.rows);
      // The math warps must have a stage to work on while this warp waits for an empty one.
      if (++unwidened_ == parameters_.gemm.config.pipeline_stages - 1) widen_oldest();
    } else {
      stage_.full().arrive_after_copies();
    }
    stage_.advance();
  }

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
