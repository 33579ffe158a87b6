// The geometry of the number formats, and views of matrices stored in them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"
#include "core/formats/format_table.h"

namespace shunt {

constexpr int kItemElements = 8;  // what one thread encodes or sums at a time

SHUNT_HD constexpr int bytes_of(shunt_dtype dtype) { return dtype == SHUNT_DTYPE_F32 ? 4 : 2; }

// A row of the format table, and the sizes that follow from it.
struct Format {
  shunt_format id = SHUNT_FORMAT_BF16;

  SHUNT_HD constexpr FormatTraits traits() const { return traits_of(id); }
  constexpr const char* name() const { return traits().name; }

  SHUNT_HD constexpr bool is_weights_only() const { return id >= kNumActivationFormats; }

  SHUNT_HD constexpr CodeType code_type() const { return traits().code; }
  SHUNT_HD constexpr int code_bits() const { return bits_of(code_type()); }
  SHUNT_HD constexpr int64_t code_bytes(int64_t elements) const { return elements * code_bits() / 8; }
  SHUNT_HD constexpr int width_multiple() const { return kVectorBytes * 8 / code_bits(); }

  SHUNT_HD constexpr ScaleType scale_type() const { return traits().scale; }
  SHUNT_HD constexpr bool has_scales() const { return scale_type() != ScaleType::kNone; }
  SHUNT_HD constexpr bool has_tensor_scale() const { return traits().has_tensor_scale; }
  SHUNT_HD constexpr bool has_row_scales() const { return block() == SHUNT_MAX_WIDTH; }
  SHUNT_HD constexpr bool has_zero_points() const { return code_type() == CodeType::kInt4; }
  // These three are 0 if the format has no scales.
  SHUNT_HD constexpr int scale_bytes() const { return bytes_of(scale_type()); }
  SHUNT_HD constexpr int block() const { return traits().block; }
  SHUNT_HD constexpr int64_t blocks(int64_t width) const { return has_scales() ? ceil_div(width, block()) : 0; }
  SHUNT_HD constexpr int weight_block_rows() const { return traits().weight_block_rows; }

  SHUNT_HD constexpr Packing packing() const { return traits().packing; }
  SHUNT_HD constexpr bool is_packed() const { return packing() != Packing::kNone; }
  // The rows whose codes lie together. To TMA, and to a stride, they are one long row.
  SHUNT_HD constexpr int band_rows() const { return is_packed() ? kBandRows : 1; }
  // The format of the same numbers in that order, or this one if there is none.
  SHUNT_HD constexpr Format with(Packing wanted) const {
    for (shunt_format other = 0; other < kNumFormats; ++other) {
      if (traits_of(other).stored == traits().stored && traits_of(other).packing == wanted) return {other};
    }
    return *this;
  }
  SHUNT_HD constexpr Format stored() const { return {traits().stored}; }

  // The format of the activations that weights in this format multiply.
  SHUNT_HD constexpr Format activations() const { return {traits().activations}; }
};

// Unscaled rows. Like the other views, it does not say whether it is read or written: the launch that holds it does.
struct Matrix {
  std::byte* data = nullptr;
  int64_t stride_bytes = 0;
  shunt_dtype dtype = SHUNT_DTYPE_BF16;

  SHUNT_HD std::byte* row(int64_t index) const { return data + index * stride_bytes; }
};

// Activations in a Format.
struct EncodedRows {
  std::byte* data = nullptr;
  int64_t stride_bytes = 0;
  std::byte* scales = nullptr;
  int64_t scale_row_bytes = 0;  // both are strides
  int64_t scale_block_bytes = 0;
  const float* tensor_scale = nullptr;
  Format format;

  SHUNT_HD std::byte* row(int64_t index) const { return data + index * stride_bytes; }
  SHUNT_HD std::byte* scale(int64_t index, int64_t block) const {
    return scales + index * scale_row_bytes + block * scale_block_bytes;
  }
};

// One [n, k] matrix per expert. The bias's stride is in elements, and the others are in bytes.
struct Weights {
  const std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t expert_stride = 0;
  const std::byte* scales = nullptr;
  int64_t scale_row_stride = 0;
  int64_t scale_expert_stride = 0;
  const uint8_t* zero_points = nullptr;  // a byte for each scale, in the same order; null is kDefaultZeroPoint
  const float* tensor_scales = nullptr;
  const float* bias = nullptr;  // really in bias_dtype
  int64_t bias_expert_stride = 0;
  shunt_dtype bias_dtype = SHUNT_DTYPE_F32;
  Format format;
  shunt_dtype scale_dtype = SHUNT_DTYPE_BF16;  // of ScaleType::kHalf

  SHUNT_HD const std::byte* row(int expert, int64_t n) const { return data + expert * expert_stride + n * row_stride; }
  SHUNT_HD const std::byte* row_scales(int expert, int32_t n) const {
    return scales + expert * scale_expert_stride + n / format.weight_block_rows() * scale_row_stride;
  }
  // The zero point that goes with a scale, if there are zero points.
  SHUNT_HD const uint8_t* zero_point_of(const std::byte* scale) const {
    return zero_points + (scale - scales) / bytes_of(ScaleType::kHalf);
  }
};

}  // namespace shunt
