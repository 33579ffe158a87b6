// Block scales reach shared memory in panels that serve several stages. A row has only 2 to 8 bytes for each stage, and
// 256 copies that small, every stage, would clog the load unit for the math warps too.
//
// A panel is copied along with its first stage, and counts towards that stage's barrier. Callers need not align the
// rows as TMA would ask, so each is copied as the aligned vectors that cover it. What lies past a row's end reads as
// zero; the rows past the last, whose results are never stored, stay as they were.
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/scales.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::sm90 {

constexpr int kHalfBytes = bytes_of(ScaleType::kHalf);

// A warp's place in a job's panels.
template <shunt_format kFormat>
class PanelWalk {
 public:
  static_assert(Format{kFormat}.weight_block_rows() == 1);
  static constexpr int kStageBytes = Pipeline<kFormat>::kRing.panel_bytes_per_stage();  // of a row; in INT4, the most
  static constexpr int kAlikeRows = kVectorBytes;  // rows so far apart are misaligned alike

 protected:
  SHUNT_DEVICE explicit PanelWalk(const Parameters& parameters) : parameters_(parameters) {}

  // These three count the scales of one row.
  SHUNT_DEVICE int stage_bytes() const { return kIsInt4<kFormat> ? parameters_.int4_stage_bytes : kStageBytes; }
  SHUNT_DEVICE int panel_bytes() const { return kIsInt4<kFormat> ? parameters_.int4_panel_bytes : Panel::kScaleBytes; }
  SHUNT_DEVICE int total_bytes(int k) const {
    if constexpr (kIsInt4<kFormat>) return kHalfBytes * ceil_div(k * stage_bytes(), kHalfBytes * tile_k({kFormat}));
    return static_cast<int>(Format{kFormat}.blocks(k));
  }

  SHUNT_DEVICE static int offset(int half, int row) { return (half * kHalfN + row) * Panel::kRowBytes; }

  const Parameters& parameters_;
};

template <shunt_format kFormat>
class PanelWriter : PanelWalk<kFormat> {
 public:
  static constexpr int kLanes = kWarpSize;

  SHUNT_DEVICE PanelWriter(const Parameters& parameters, const Job& job) : Walk(parameters), job_(job) {
    // A panel is a sector here and there, which DRAM is slow to gather. Dense scales come to L2 in one run first.
    if (lane_index() >= 2 || job.k_tiles.count == 0 || !job.evicts_weights_first) return;
    const Weights& weights = job.weights(parameters, lane_index());
    const int bytes = this->total_bytes(job.k);
    const int rows = smaller(job.n - job.columns[lane_index()], kHalfN);
    if (weights.scale_row_stride != bytes) return;
    prefetch_range(scales_of_half<kFormat>(weights, job, lane_index()), rows * bytes);
  }

  SHUNT_DEVICE void copy(Pipeline<kFormat>& pipeline) {
    if ((done_ & (this->panel_bytes() - 1)) == 0) {
      pipeline.wait_until_panel_empty();
#pragma unroll 1
      for (int half = 0; half < 2; ++half) copy_half(pipeline.panel(), half);
      pipeline.advance_panel();
    }
    pipeline.full().arrive_after_copies();
    done_ += this->stage_bytes();
  }

 private:
  using Walk = PanelWalk<kFormat>;
  static constexpr int kLanesPerRow = 4;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;

  SHUNT_DEVICE void copy_half(SharedAddress panel, int half) const {
    const Weights& weights = job_.weights(this->parameters_, half);
    const int first = job_.k_tiles.first * this->stage_bytes() + done_;
    const int bytes_left = this->total_bytes(job_.k) - first;
    const std::byte* scales = scales_of_half<kFormat>(weights, job_, half) + first;
    copy_rows<kVectorBytes>(panel, half, scales, weights.scale_row_stride, this->panel_bytes(), bytes_left);
    if (kIsInt4<kFormat> && weights.zero_points != nullptr) {
      copy_rows<kWordBytes>(
          panel + Panel::kZeroPointsOffset, half, reinterpret_cast<const std::byte*>(weights.zero_point_of(scales)),
          weights.scale_row_stride / kHalfBytes, this->panel_bytes() / kHalfBytes, bytes_left / kHalfBytes);
    }
  }

  // Of each row, the aligned units that cover `bytes` from `first` on. The row ends after `bytes_left`.
  template <int kUnitBytes>
  SHUNT_DEVICE void copy_rows(SharedAddress panel, int half, const std::byte* first, int64_t stride, int bytes,
                              int bytes_left) const {
    const int in_row = lane_index() % kLanesPerRow * kUnitBytes;
    const int rows = in_row < bytes + kUnitBytes ? smaller(job_.n - job_.columns[half], kHalfN) : 0;
#pragma unroll 1
    for (int row = lane_index() / kLanesPerRow; row < Walk::kAlikeRows; row += kRowsPerPass) {
      const int before = misalignment<kUnitBytes>(first + row * stride);
      const int count = smaller(larger(bytes_left - in_row + before, 0), kUnitBytes);
      const std::byte* source = first + row * stride + in_row - before;
      const SharedAddress destination = panel + this->offset(half, row) + in_row;
      const auto for_alike_rows = [&](const auto& copy) {
#pragma unroll
        for (int further = 0; further < kHalfN; further += Walk::kAlikeRows, source += Walk::kAlikeRows * stride) {
          if (further < rows - row) copy(destination + this->offset(0, further));
        }
      };
      // A copy of part of a vector takes twice the instructions.
      if constexpr (kUnitBytes != kVectorBytes) {
        for_alike_rows([&](SharedAddress place) { copy_word(place, source, count); });
      } else if (__all_sync(kAllLanes, count % kVectorBytes == 0)) {
        for_alike_rows([&](SharedAddress place) { copy_vector_or_zeros(place, source, count == 0); });
      } else {
        for_alike_rows([&](SharedAddress place) { copy_vector(place, source, count); });
      }
    }
    __syncwarp();
  }

  const Job& job_;
  int done_ = 0;  // bytes of each row's scales
};

// A math thread's rows of B lie multiples of 8 apart, so they share one swizzle, and their addresses differ by
// constants.
constexpr int kOwnRows = 2 * Accumulators::kBlocks;
SHUNT_DEVICE constexpr int own_row_step(int index) { return index / 2 * Accumulators::kBlockRows + index % 2 * 8; }

// Each lane of a quad reads the scales of one quarter of a stage.
template <shunt_format kFormat>
class PanelReader : public PanelWalk<kFormat> {
 public:
  SHUNT_DEVICE PanelReader(const Parameters& parameters, const Job& job, int half) : Walk(parameters) {
    const Weights& weights = job.weights(parameters, half);
    const std::byte* first = scales_of_half<kFormat>(weights, job, half) + job.k_tiles.first * this->stage_bytes();
    const int own_scale = not_negative(lane_index() % 4 * this->stage_bytes()) / (4 * Scales::kBytes);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = Accumulators::column(0, 0) + own_row_step(i);
      const std::byte* scales = first + row * weights.scale_row_stride;
      offsets_[i] = this->offset(half, row) + misalignment<kVectorBytes>(scales) + own_scale * Scales::kBytes;
      if constexpr (kIsInt4<kFormat>) {
        zero_point_offsets_[i] = this->offset(half, row) + Panel::kZeroPointsOffset + own_scale +
                                 misalignment<kWordBytes>(weights.zero_point_of(scales));
      }
    }
    if constexpr (kIsInt4<kFormat>) {
      has_zero_points_ = uniform(weights.zero_points != nullptr);
      has_f16_scales_ = uniform(weights.scale_dtype == SHUNT_DTYPE_F16);
    }
  }

  // Of one of the thread's rows.
  SHUNT_DEVICE CodeScales<kFormat> load(const Pipeline<kFormat>& pipeline, int index) const {
    const SharedAddress row = pipeline.panel() + this->offset(0, own_row_step(index & 2));
    Scales scales{.is_f16 = has_f16_scales_};
#pragma unroll
    for (int i = 0; i < Scales::kCount; ++i) {
      const SharedAddress scale = row + done_ + offsets_[index % 2] + i;
      scales.bits[i] = Scales::kBytes == 1 ? load_shared_byte(scale) : load_shared_half(scale);
    }
    if (has_zero_points_) {
      scales.zero_point = load_shared_byte(row + not_negative(done_) / kHalfBytes + zero_point_offsets_[index % 2]);
    }
    return scales;
  }

  // After the stage's reads.
  SHUNT_DEVICE void advance(Pipeline<kFormat>& pipeline, bool ends_job) {
    done_ += this->stage_bytes();
    if (done_ < this->panel_bytes() && !ends_job) return;
    pipeline.release_panel();
    pipeline.advance_panel();
    done_ = 0;
  }

 private:
  using Walk = PanelWalk<kFormat>;
  using Scales = CodeScales<kFormat>;

  uint32_t offsets_[2];
  int done_ = 0;  // bytes of each row's scales in this panel
  // INT4 only.
  uint32_t zero_point_offsets_[2];
  bool has_zero_points_ = false;
  bool has_f16_scales_ = false;
};

// Who copies B's scales, for each mainloop.
template <shunt_format kFormat, Mainloop = kMainloop<kFormat>>
struct WeightScalesOf;
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kBf16> : std::type_identity<NoScales> {};
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kFp8> : std::conditional<kHasRowScales<kFormat>, NoScales, Fp8WeightScales> {};
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kDequantising> : std::type_identity<PanelWriter<kFormat>> {};
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kW4a8> : std::type_identity<PanelWriter<kFormat>> {};

template <shunt_format kFormat>
using WeightScales = typename WeightScalesOf<kFormat>::type;

}  // namespace shunt::cuda::sm90
