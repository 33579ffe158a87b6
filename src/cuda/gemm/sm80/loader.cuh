// A thread's share of the copies into the ring. It runs some stages ahead of the products, from one job into the next.
#pragma once

#include "cuda/gemm/sm80/scales.cuh"

namespace shunt::cuda::sm80 {

// A quad copies a row of A in each pass. FP8 codes land where the first half of their BF16 values will lie.
template <shunt_format kFormat>
struct RowCopies {
  static constexpr int kPassRows = kBlockThreads / 4;
  static constexpr int kPasses = ceil_div(tallest_tile({kFormat}), kPassRows);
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
  SHUNT_DEVICE explicit Loader(const Parameters& parameters)
      : parameters_(parameters), stage_(parameters), policy_(parameters.gemm.config.evicts_weights_first), panels_(parameters) {
    open_next_job();
  }

  // A stage is one group of copies, in parts that the mainloop spreads among its mmas. Once the queued jobs are all on
  // their way, it gets only zeros for B.
  static constexpr int kParts = kOwnBands + 1;

  SHUNT_DEVICE void copy(int part) {
    if (part == 0) return copy_rows();
    const int band = part - 1;
    stream_vector_or_zeros(stage_.band(band) + lane_index() * kVectorBytes, weights_[band],
                           element_ >= own_ends_[band], policy_);
  }

  SHUNT_DEVICE void end_stage() {
    commit_copies();
    stage_.advance();
    // A copy reads its address late. An addition right after it would wait for that.
#pragma unroll
    for (const std::byte*& weights : weights_) weights += kWeightStep;
#pragma unroll
    for (const std::byte*& codes : codes_) codes += kTileK * kRowElementBytes;
    element_ += kTileK;
    if (element_ >= end_) [[unlikely]] {
      open_next_job();
    } else if (panels_.starts_panel(element_)) {
      panels_.copy(element_);
    }
  }

  SHUNT_DEVICE void load_stage() {
#pragma unroll
    for (int part = 0; part < kParts; ++part) copy(part);
    end_stage();
  }

 private:
  using Copies = RowCopies<kFormat>;
  static constexpr int kTileK = Stage<kFormat>::kTileK;
  static constexpr int kWeightStep = kStageRowBytes * Format{kFormat}.band_rows();
  static constexpr int kRowElementBytes = Stage<kFormat>::kHasFp8Rows ? 1 : 2;

  SHUNT_DEVICE void open_next_job() {
    while (next_job_ < kQueuedJobs && queued_jobs()[next_job_].rows != Job::kEnd) {
      const Job& job = queued_jobs()[next_job_++];
      if (job.k_tiles.count > 0) return open(job);
    }
    rows_ = 0;
  }

  SHUNT_DEVICE void open(const Job& job) {
    constexpr bool kIsPacked = Format{kFormat}.is_packed();
    const int in_quad = lane_index() % 4;
    const int vector = kIsPacked ? lane_index() / kBandRows : in_quad;  // of its row
    element_ = job.k_tiles.first * kTileK;
    end_ = smaller(element_ + job.k_tiles.count * kTileK, job.k);
    rows_ = job.rows;
    panels_.open(job);
    panels_.copy(element_);
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      const Weights& weights = job.weights(parameters_, band);
      const int column = job.column(parameters_, band);
      weights_[band] = weights.row(job.expert, column + (kIsPacked ? 0 : lane_index() / 4)) +
                       (kIsPacked ? lane_index() : in_quad) * kVectorBytes + int64_t{job.k_tiles.first} * kWeightStep;
      own_ends_[band] = column < job.n ? end_ - vector * CodeVector<kFormat>::kElements : 0;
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

  SHUNT_DEVICE void copy_rows() {
    const int left = end_ - element_ - Copies::item(0) * kItemElements;
#pragma unroll
    for (int pass = 0; pass < Copies::kPasses; ++pass) {
      const int row = Copies::row(pass);
#pragma unroll
      for (int copy = 0; copy < Copies::kCopies; ++copy) {
        if (row >= rows_) continue;
        copy_vector_or_zeros(Copies::place(stage_, pass, copy), codes_[pass] + copy * 4 * kVectorBytes,
                               copy * 4 * Copies::kVectorItems * kItemElements >= left);
      }
      if (Stage<kFormat>::kHasFp8Rows && row < rows_ && thread_index() % 4 == 0) {
        copy_word(stage_.row_scale(row), scales_[pass] + not_negative(element_) / kFp8Block * scale_step_);
      }
    }
  }

  const Parameters& parameters_;
  Stage<kFormat> stage_;
  L2Policy policy_;  // for B
  int next_job_ = 0;
  // All below belongs to the open job.
  PanelWriter<kFormat> panels_;
  int element_ = 0;
  int end_ = 0;
  int rows_ = 0;
  int own_ends_[kOwnBands] = {};  // stages from here on have none of the thread's vector
  const std::byte* weights_[kOwnBands] = {};
  const std::byte* codes_[Copies::kPasses] = {};
  const std::byte* scales_[Copies::kPasses] = {};
  int64_t scale_step_ = 0;
};

}  // namespace shunt::cuda::sm80
