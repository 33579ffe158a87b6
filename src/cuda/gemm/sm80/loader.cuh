// A thread's share of the copies into the ring. It runs some stages ahead of the products, from one job into the next.
#pragma once

#include "cuda/gemm/sm80/block.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::sm80 {

// A quad copies a row of A in each pass. FP8 codes land where the first half of their BF16 values will lie.
template <shunt_format kFormat>
struct RowCopies {
  static constexpr int kPassRows = kBlockThreads / 4;
  static constexpr int kPasses = kMaxTileM / kPassRows;
  static constexpr int kVectorItems = Stage<kFormat>::kHasFp8Rows ? 2 : 1;
  static constexpr int kCopies = Stage<kFormat>::kItems / kVectorItems;  // of a thread, in each of its rows

  SHUNT_DEVICE static int row(int pass) { return pass * kPassRows + thread_index() / 4; }
  SHUNT_DEVICE static int item(int copy) { return (4 * copy + thread_index() % 4) * kVectorItems; }
  SHUNT_DEVICE static SharedAddress place(const Stage<kFormat>& stage, int pass, int copy) {
    return stage.further(stage.item(row(0), item(0)), 4 * copy * kVectorItems) +
           pass * kPassRows / 8 * stage.kOctetBytes;
  }
};

// Once its copies have landed, each thread widens its own, so that no warp need do so for every mma.
template <shunt_format kFormat>
SHUNT_DEVICE void widen_own_rows(const Stage<kFormat>& stage, int rows) {
  using Copies = RowCopies<kFormat>;
  const auto widen = [](uint32_t low, uint32_t high) {
    return uint4{e4m3_pair_to_bf16(half_of(low, 0)), e4m3_pair_to_bf16(half_of(low, 1)),
                 e4m3_pair_to_bf16(half_of(high, 0)), e4m3_pair_to_bf16(half_of(high, 1))};
  };
#pragma unroll 1
  for (int pass = 0; Copies::row(pass) < rows; ++pass) {
#pragma unroll
    for (int copy = 0; copy < Copies::kCopies; ++copy) {
      const SharedAddress place = Copies::place(stage, pass, copy);
      const uint4 codes = load_shared_vector(place);
      store_shared(place, widen(codes.x, codes.y));
      store_shared(stage.further(place, 1), widen(codes.z, codes.w));
    }
  }
}

// What lies past the end of K or of N reads as zero. The rows past a tile's last stay as they were, and only reach
// accumulators that are never stored.
template <shunt_format kFormat>
class Loader {
 public:
  SHUNT_DEVICE explicit Loader(const Parameters& parameters) : parameters_(parameters), stage_(parameters) {}

  // Commits one group of copies, which is empty once the queued jobs are all on their way.
  SHUNT_DEVICE void load_next() {
    if (stages_left_ == 0) open_next_job();
    if (stages_left_ > 0) {
      copy_weights();
      copy_rows();
      element_ += kTileK;
      --stages_left_;
    }
    commit_copies();
    stage_.advance();
  }

 private:
  using Copies = RowCopies<kFormat>;
  static constexpr Format kWeights{kFormat};
  static constexpr int kTileK = Stage<kFormat>::kTileK;
  static constexpr int kWeightStep = kStageRowBytes * kWeights.band_rows();
  static constexpr int kRowElementBytes = Stage<kFormat>::kHasFp8Rows ? 1 : 2;

  SHUNT_DEVICE void open_next_job() {
    while (next_job_ < kQueuedJobs && queued_jobs()[next_job_].rows != Job::kEnd) {
      const Job& job = queued_jobs()[next_job_++];
      if (job.k_tiles.count > 0) return open(job);
    }
  }

  SHUNT_DEVICE void open(const Job& job) {
    const int quad = lane_index() / 4;
    const int in_quad = lane_index() % 4;
    stages_left_ = job.k_tiles.count;
    element_ = job.k_tiles.first * kTileK;
    k_ = job.k;
    rows_ = job.rows;
    bands_ = 0;
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      const Weights& weights = job.weights(parameters_, band);
      const int column = job.column(parameters_, band);
      const int offset = Format{kFormat}.is_packed() ? packed_offset(quad, in_quad, 0) : in_quad * kVectorBytes;
      weights_[band] = weights.row(job.expert, column + (Format{kFormat}.is_packed() ? 0 : quad)) + offset +
                       int64_t{job.k_tiles.first} * kWeightStep;
      if (column >= job.n) continue;
      bands_ = band + 1;
      prefetch_scales(weights, job.expert, column + quad);
    }
    const EncodedRows& a = job.a(parameters_);
    scale_step_ = a.scale_block_bytes;
#pragma unroll
    for (int pass = 0; pass < Copies::kPasses; ++pass) {
      const int source = job.operands(parameters_).a_source(job.first_row + smaller(Copies::row(pass), rows_ - 1));
      codes_[pass] = a.row(source) + in_quad * kVectorBytes + element_ * kRowElementBytes;
      scales_[pass] = a.scale(source, 0);
    }
  }

  // The ring has no room for B's scales, so the products load them, and by then the first lines should be in L2.
  SHUNT_DEVICE void prefetch_scales(const Weights& weights, int expert, int row) const {
    if constexpr (kWeights.has_scales() && kWeights.scale_type() != ScaleType::kF32) {
      constexpr int kLineScales = 128 / kWeights.scale_bytes();
      const int shift = parameters_.group_shift;
      const int scale = (element_ >> shift) + lane_index() % 4 * kLineScales;
      if (scale << shift >= k_) return;
      prefetch_line(scales_of_row<kFormat>(weights, expert, row) + scale * Format{kFormat}.scale_bytes());
    }
  }

  SHUNT_DEVICE void copy_weights() {
    const bool is_past_k = element_ + lane_index() % 4 * CodeVector<kFormat>::kElements >= k_;
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      stream_vector_or_zeros(stage_.own_codes(band), weights_[band], is_past_k || band >= bands_);
      weights_[band] += kWeightStep;
    }
  }

  SHUNT_DEVICE void copy_rows() {
#pragma unroll
    for (int pass = 0; pass < Copies::kPasses; ++pass) {
      const int row = Copies::row(pass);
      if (row >= rows_) break;
#pragma unroll
      for (int copy = 0; copy < Copies::kCopies; ++copy) {
        stream_vector_or_zeros(Copies::place(stage_, pass, copy), codes_[pass] + copy * 4 * kVectorBytes,
                               element_ + Copies::item(copy) * kItemElements >= k_);
      }
      codes_[pass] += kTileK * kRowElementBytes;
      if (Stage<kFormat>::kHasFp8Rows && thread_index() % 4 == 0) {
        copy_word(stage_.row_scale(row), scales_[pass] + not_negative(element_) / kFp8Block * scale_step_);
      }
    }
  }

  const Parameters& parameters_;
  Stage<kFormat> stage_;
  int next_job_ = 0;
  int stages_left_ = 0;  // of the open job, to which all below belongs
  int element_ = 0;
  int k_ = 0;
  int rows_ = 0;
  int bands_ = 0;  // that lie before N
  const std::byte* weights_[kOwnBands] = {};
  const std::byte* codes_[Copies::kPasses] = {};
  const std::byte* scales_[Copies::kPasses] = {};
  int64_t scale_step_ = 0;
};

}  // namespace shunt::cuda::sm80
