// B's scales come through shared memory, in panels. A load from global memory would return only after the copies ahead
// of it, and so cost each stage the whole of DRAM's latency. Copies for each stage would clog the load unit.
//
// Every stage has room for a panel, since in short jobs each needs its own, but the panels go round the ring at their
// own pace. Rows need not be aligned. What lies past a row's end reads as zero.
#pragma once

#include <bit>

#include "cuda/gemm/sm80/block.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::sm80 {

// A warp's place in the panels. They divide K from its start, whichever part a job has.
template <shunt_format kFormat>
class PanelWalk {
 public:
  static constexpr bool kHasScales = Format{kFormat}.has_scales();

  SHUNT_DEVICE bool starts_panel(int element) const {
    return kHasScales && (element & ((kPanelScales << shift()) - 1)) == 0;
  }
  SHUNT_DEVICE void advance() { panel_.advance(); }

 protected:
  using Scales = CodeScales<kFormat>;
  static constexpr int kPanelScales = Ring{{kFormat}}.panel_scales();
  static constexpr int kScaleBytes = Format{kFormat}.scale_bytes();

  SHUNT_DEVICE explicit PanelWalk(const Parameters& parameters) : parameters_(parameters), panel_(parameters) {}

  SHUNT_DEVICE int shift() const {
    constexpr int kShift = std::countr_zero(static_cast<uint32_t>(larger(Scales::kTraits.block, 1)));
    return Scales::kIsInt4 ? parameters_.group_shift : kShift;
  }

  const Parameters& parameters_;
  Stage<kFormat> panel_;
};

// A panel's rows are in the order of the stage's: by strip, own row and quad. Each loader thread copies two.
template <shunt_format kFormat>
class PanelWriter : public PanelWalk<kFormat> {
 public:
  SHUNT_DEVICE explicit PanelWriter(const Parameters& parameters) : Walk(parameters) {}

  SHUNT_DEVICE void open(const Job& job) {
    const int own = lane_index() / kBandRows;
    const Weights& weights = job.weights(this->parameters_, own);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = job.column(this->parameters_, index(pass) / kWarpSize, {lane_index() % kBandRows, own});
      scales_[pass] = scales_of_row<kFormat>(weights, job.expert, smaller(row, job.n - 1));
      zero_points_[pass] =
          Walk::Scales::kIsInt4 && weights.zero_points != nullptr ? weights.zero_point_of(scales_[pass]) : nullptr;
    }
    blocks_ = ((job.k - 1) >> this->shift()) + 1;
  }

  // The panel that holds `element`.
  SHUNT_DEVICE void copy(int element) {
    const int first = (element >> this->shift()) & -Walk::kPanelScales;
    const int count = smaller(blocks_ - first, Walk::kPanelScales);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const SharedAddress row = this->panel_.at(Stage<kFormat>::scales_offset(index(pass)));
      if constexpr (Walk::kPanelScales == 1) {
        copy_word(row, scales_[pass] + first * Walk::kScaleBytes);
      } else {
        copy_units<kVectorBytes, 2>(row, scales_[pass] + first * Walk::kScaleBytes, count * Walk::kScaleBytes);
      }
      if (zero_points_[pass] != nullptr) {
        copy_units<kWordBytes, 3>(this->panel_.at(Stage<kFormat>::zero_points_offset(index(pass))),
                                  zero_points_[pass] + first, count);
      }
    }
    this->advance();
  }

 private:
  using Walk = PanelWalk<kFormat>;
  static constexpr int kPasses = kTileN / kLoaderThreads;

  SHUNT_DEVICE static int index(int pass) { return pass * kLoaderThreads + loader_thread(); }

  template <int kUnitBytes, int kUnits>
  SHUNT_DEVICE static void copy_units(SharedAddress destination, const void* first, int bytes) {
    const int before = misalignment<kUnitBytes>(first);
#pragma unroll
    for (int offset = 0; offset < kUnits * kUnitBytes; offset += kUnitBytes) {
      const std::byte* source = static_cast<const std::byte*>(first) - before + offset;
      const int count = smaller(larger(before + bytes - offset, 0), kUnitBytes);
      if constexpr (kUnitBytes == kVectorBytes) {
        copy_vector(destination + offset, source, count);
      } else {
        copy_word(destination + offset, source, count);
      }
    }
  }

  const std::byte* scales_[kPasses] = {};
  const uint8_t* zero_points_[kPasses] = {};
  int blocks_ = 0;  // of a row
};

// The scales of a thread's own vectors.
template <shunt_format kFormat>
class PanelReader : public PanelWalk<kFormat> {
 public:
  SHUNT_DEVICE explicit PanelReader(const Parameters& parameters) : Walk(parameters) {}

  SHUNT_DEVICE void open(const Job& job) {
    const int in_stage = lane_index() % 4 * CodeVector<kFormat>::kElements >> this->shift();
#pragma unroll
    for (int own = 0; own < kOwnRows && Scales::kCount > 0; ++own) {
      const Weights& weights = job.weights(this->parameters_, own);
      const int column = job.column(this->parameters_, thread_index() / kWarpSize, {lane_index() / 4, own});
      const std::byte* scales = scales_of_row<kFormat>(weights, job.expert, smaller(column, job.n - 1));
      scales_offsets_[own] = opaque(Stage<kFormat>::scales_offset(row(own)) + in_stage * Scales::kBytes +
                                    misalignment<kVectorBytes>(scales));
      if constexpr (Scales::kIsInt4) {
        is_f16_[own % 2] = uniform(weights.scale_dtype == SHUNT_DTYPE_F16);
        has_zero_points_[own % 2] = uniform(weights.zero_points != nullptr);
        zero_points_offsets_[own] = opaque(Stage<kFormat>::zero_points_offset(row(own)) + in_stage +
                                           misalignment<kWordBytes>(weights.zero_point_of(scales)));
      }
    }
  }

  // The stage begins at `element`.
  SHUNT_DEVICE CodeScales<kFormat> of_codes(int element, int own) const {
    const int first = (element >> this->shift()) & (Walk::kPanelScales - 1);
    const SharedAddress scales = this->panel_.at(first * Scales::kBytes) + scales_offsets_[own];
    Scales loaded{.is_f16 = is_f16_[own % 2]};
#pragma unroll
    for (int i = 0; i < Scales::kCount; ++i) {
      loaded.bits[i] = Scales::kBytes == 1 ? load_shared_byte(scales + i) : load_shared_half(scales);
    }
    if (has_zero_points_[own % 2])
      loaded.zero_point = load_shared_byte(this->panel_.at(first) + zero_points_offsets_[own]);
    return loaded;
  }

  SHUNT_DEVICE float of_sums(int own) const {
    if constexpr (Scales::kTraits.scale != ScaleType::kF32) return 1.0F;
    return __uint_as_float(load_shared(this->panel_.at(Stage<kFormat>::scales_offset(row(own)))));
  }

 private:
  using Walk = PanelWalk<kFormat>;
  using Scales = CodeScales<kFormat>;

  SHUNT_DEVICE static int row(int own) {
    return thread_index() / kWarpSize * kWarpSize + own * kBandRows + lane_index() / 4;
  }

  int scales_offsets_[kOwnRows] = {};
  // INT4 only. The own rows take turns at two matrices at most.
  int zero_points_offsets_[kOwnRows] = {};
  bool has_zero_points_[2] = {};
  bool is_f16_[2] = {};
};

}  // namespace shunt::cuda::sm80
