// B's scales come through shared memory, in panels. A load from global memory would return only after the copies ahead
// of it, and so cost each stage the whole of DRAM's latency. Copies for each stage would clog the load unit.
//
// Every stage has room for a panel, since in short jobs each needs its own, but the panels go round the ring at their
// own pace. Each warp copies its own rows, which need not be aligned. What lies past a row's end reads as zero.
#pragma once

#include <bit>

#include "cuda/gemm/sm80/block.cuh"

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

  template <int kUnitBytes>
  SHUNT_DEVICE static int misalignment(const void* address) {
    return reinterpret_cast<uintptr_t>(address) % kUnitBytes;
  }

  const Parameters& parameters_;
  Stage<kFormat> panel_;
};

// Each lane copies for one of its warp's rows.
template <shunt_format kFormat>
class PanelWriter : public PanelWalk<kFormat> {
 public:
  SHUNT_DEVICE explicit PanelWriter(const Parameters& parameters) : Walk(parameters) {}

  SHUNT_DEVICE void open(const Job& job) {
    const int band = lane_index() / kBandRows;
    const Weights& weights = job.weights(this->parameters_, band);
    const int row = job.column(this->parameters_, band) + lane_index() % kBandRows;
    scales_ = scales_of_row<kFormat>(weights, job.expert, smaller(row, job.n - 1));
    zero_points_ = Walk::Scales::kIsInt4 && weights.zero_points != nullptr ? weights.zero_point_of(scales_) : nullptr;
    blocks_ = ((job.k - 1) >> this->shift()) + 1;
  }

  // The panel that holds `element`.
  SHUNT_DEVICE void copy(int element) {
    if constexpr (Walk::kHasScales) {
      const int first = (element >> this->shift()) & -Walk::kPanelScales;
      const int count = smaller(blocks_ - first, Walk::kPanelScales);
      const SharedAddress row = this->panel_.weight_scales(thread_index());
      if constexpr (Walk::kPanelScales == 1) {
        copy_word(row, scales_ + first * Walk::kScaleBytes);
      } else {
        copy_units<kVectorBytes, 2>(row, scales_ + first * Walk::kScaleBytes, count * Walk::kScaleBytes);
      }
      if (zero_points_ != nullptr) {
        copy_units<kWordBytes, 3>(this->panel_.zero_points(thread_index()), zero_points_ + first, count);
      }
      this->advance();
    }
  }

 private:
  using Walk = PanelWalk<kFormat>;

  template <int kUnitBytes, int kUnits>
  SHUNT_DEVICE static void copy_units(SharedAddress destination, const void* first, int bytes) {
    const int before = Walk::template misalignment<kUnitBytes>(first);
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

  const std::byte* scales_ = nullptr;
  const uint8_t* zero_points_ = nullptr;
  int blocks_ = 0;  // of a row
};

// The scales of a thread's own vectors.
template <shunt_format kFormat>
class PanelReader : public PanelWalk<kFormat> {
 public:
  SHUNT_DEVICE explicit PanelReader(const Parameters& parameters) : Walk(parameters) {}

  SHUNT_DEVICE void open(const Job& job) {
    const int own = lane_index() % 4 * CodeVector<kFormat>::kElements >> this->shift();
#pragma unroll
    for (int band = 0; band < kOwnBands && Scales::kCount > 0; ++band) {
      const Weights& weights = job.weights(this->parameters_, band);
      const int row = job.column(this->parameters_, band) + lane_index() / 4;
      const std::byte* scales = scales_of_row<kFormat>(weights, job.expert, smaller(row, job.n - 1));
      Row& mine = rows_[band];
      mine.scales_offset = Walk::template misalignment<kVectorBytes>(scales) + own * Scales::kBytes;
      if constexpr (Scales::kIsInt4) {
        is_f16_[band % 2] = weights.scale_dtype == SHUNT_DTYPE_F16;
        mine.zero_points_offset = weights.zero_points == nullptr
                                      ? -1
                                      : Walk::template misalignment<kWordBytes>(weights.zero_point_of(scales)) + own;
      }
    }
  }

  // The stage begins at `element`.
  SHUNT_DEVICE CodeScales<kFormat> of_codes(int element, int band) const {
    const int first = (element >> this->shift()) & (Walk::kPanelScales - 1);
    const SharedAddress scales =
        this->panel_.weight_scales(row(band)) + first * Scales::kBytes + rows_[band].scales_offset;
    Scales loaded{.is_f16 = is_f16_[band % 2]};
#pragma unroll
    for (int i = 0; i < Scales::kCount; ++i) {
      loaded.bits[i] = Scales::kBytes == 1 ? load_shared_byte(scales + i) : load_shared_half(scales);
    }
    if (const int offset = rows_[band].zero_points_offset; Scales::kIsInt4 && offset >= 0) {
      loaded.zero_point = load_shared_byte(this->panel_.zero_points(row(band)) + first + offset);
    }
    return loaded;
  }

  SHUNT_DEVICE float of_sums(int band) const {
    if constexpr (Scales::kTraits.scale != ScaleType::kF32) return 1.0F;
    return __uint_as_float(load_shared(this->panel_.weight_scales(row(band))));
  }

 private:
  using Walk = PanelWalk<kFormat>;
  using Scales = CodeScales<kFormat>;

  struct Row {
    int scales_offset = 0;
    int zero_points_offset = -1;  // if there are none
  };

  SHUNT_DEVICE static int row(int band) {
    return thread_index() / kWarpSize * kWarpSize + band * kBandRows + lane_index() / 4;
  }

  Row rows_[kOwnBands];
  bool is_f16_[2] = {};  // the bands take turns at two matrices at most
};

}  // namespace shunt::cuda::sm80
