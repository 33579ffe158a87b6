// One-byte scales reach shared memory in panels that serve several stages. A row has only 4 or 8 for each stage, and
// 256 copies that small, every stage, would clog the load unit for the math warps too.
//
// A panel is copied along with its first stage, and counts towards that stage's barrier. Callers need not align the
// rows as TMA would ask, so each is copied as the aligned vectors that cover it. What lies past a row's end reads as
// zero; the rows past the last, whose results are never stored, stay as they were.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/scales.cuh"

namespace shunt::cuda::sm90 {

// A warp's place in a job's panels.
template <shunt_format kFormat>
class PanelWalk {
 public:
  static_assert(Format{kFormat}.scale_bytes() == 1 && Format{kFormat}.weight_block_rows() == 1);
  static constexpr int kStageBytes = Pipeline<kFormat>::kRing.panel_bytes_per_stage();  // of a row

 protected:
  SHUNT_DEVICE static int offset(int half, int row) { return (half * kHalfN + row) * Panel::kRowBytes; }
  SHUNT_DEVICE static int misalignment(const std::byte* scales) {
    return reinterpret_cast<uintptr_t>(scales) % kVectorBytes;
  }
};

template <shunt_format kFormat>
class PanelWriter : PanelWalk<kFormat> {
 public:
  static constexpr int kLanes = kWarpSize;

  SHUNT_DEVICE PanelWriter(const Parameters& parameters, const Job& job) : parameters_(parameters), job_(job) {}

  SHUNT_DEVICE void copy(Pipeline<kFormat>& pipeline) {
    if (done_ % Panel::kScaleBytes == 0) {
      pipeline.wait_until_panel_empty();
#pragma unroll 1
      for (int half = 0; half < 2; ++half) copy_half(pipeline.panel(), half);
      pipeline.advance_panel();
    }
    pipeline.full().arrive_after_copies();
    done_ += this->kStageBytes;
  }

 private:
  static constexpr int kLanesPerRow = 4;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;

  SHUNT_DEVICE void copy_half(SharedAddress panel, int half) const {
    const Weights& weights = job_.weights(parameters_, half);
    const int first = job_.k_tiles.first * this->kStageBytes + done_;
    const int in_row = lane_index() % kLanesPerRow * kVectorBytes;
    const int bytes_left = static_cast<int>(Format{kFormat}.blocks(job_.k)) - first - in_row;
    const int rows = in_row < Panel::kRowBytes ? smaller(job_.n - job_.columns[half], kHalfN) : 0;
    const int64_t stride = weights.scale_row_stride;
    int row = lane_index() / kLanesPerRow;
    const std::byte* source = scales_of_half<kFormat>(weights, job_, half) + row * stride + first + in_row;
#pragma unroll 4
    for (; row < rows; row += kRowsPerPass, source += kRowsPerPass * stride) {
      const int before = this->misalignment(source);
      copy_vector(panel + this->offset(half, row) + in_row, source - before,
                  smaller(larger(bytes_left + before, 0), kVectorBytes));
    }
    __syncwarp();
  }

  const Parameters& parameters_;
  const Job& job_;
  int done_ = 0;  // scales of each row
};

// A math thread's rows of B lie multiples of 8 apart, so they share one swizzle, and their addresses differ by
// constants.
constexpr int kOwnRows = 2 * Accumulators::kBlocks;
SHUNT_DEVICE constexpr int own_row_step(int index) { return index / 2 * Accumulators::kBlockRows + index % 2 * 8; }

template <shunt_format kFormat>
class PanelReader : public PanelWalk<kFormat> {
 public:
  SHUNT_DEVICE PanelReader(const Parameters& parameters, const Job& job, int half) {
    const Weights& weights = job.weights(parameters, half);
    const std::byte* first = scales_of_half<kFormat>(weights, job, half) + job.k_tiles.first * this->kStageBytes;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = Accumulators::column(0, 0) + own_row_step(i);
      offsets_[i] = this->offset(half, row) + this->misalignment(first + row * weights.scale_row_stride);
    }
  }

  // Of this stage's scales for one of the thread's rows. Rows 16 apart are misaligned alike.
  SHUNT_DEVICE SharedAddress address(const Pipeline<kFormat>& pipeline, int index) const {
    return pipeline.panel() + done_ + offsets_[index % 2] + this->offset(0, own_row_step(index & 2));
  }

  // After the stage's reads.
  SHUNT_DEVICE void advance(Pipeline<kFormat>& pipeline, bool ends_job) {
    done_ += this->kStageBytes;
    if (done_ < Panel::kScaleBytes && !ends_job) return;
    pipeline.release_panel();
    pipeline.advance_panel();
    done_ = 0;
  }

 private:
  uint32_t offsets_[2];
  int done_ = 0;  // of this panel's scales
};

// Who copies B's scales, for each mainloop.
template <shunt_format kFormat, Mainloop = kMainloop<kFormat>>
struct WeightScalesOf;
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kBf16> : std::type_identity<NoScales> {};
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kFp8> : std::type_identity<Fp8WeightScales> {};
template <shunt_format kFormat>
struct WeightScalesOf<kFormat, Mainloop::kDequantising> : std::type_identity<PanelWriter<kFormat>> {};

template <shunt_format kFormat>
using WeightScales = typename WeightScalesOf<kFormat>::type;

}  // namespace shunt::cuda::sm90
