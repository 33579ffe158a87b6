// From a block's largest magnitude to its scale. Both backends encode with this, so they give the same bytes.
#pragma once

#include <bit>
#include <cstdint>

#include "core/formats/formats.h"

namespace shunt {

constexpr float kLargestE4m3 = 448.0F;
constexpr float kLargestE2m1 = 6.0F;
constexpr float kLargestInt4 = 7.0F;  // about the default zero point

struct BlockScale {
  uint32_t stored = 0;      // the scale's Format::scale_bytes() bytes
  float multiplier = 1.0F;  // a code is the nearest one to value * multiplier
};

SHUNT_HD constexpr float largest_code(CodeType type) {
  switch (type) {
    case CodeType::kBf16: return 0x1.FEp127F;
    case CodeType::kE4m3: return kLargestE4m3;
    case CodeType::kE2m1: return kLargestE2m1;
    case CodeType::kInt4: return kLargestInt4;
  }
  __builtin_unreachable();
}

// The floor under `largest` keeps the scale of a block of zeros, and its reciprocal, finite.
SHUNT_HD BlockScale f32_scale(float largest, CodeType code) {
  const float scale = larger(largest, 1e-4F) / largest_code(code);
  return {std::bit_cast<uint32_t>(scale), 1.0F / scale};
}

// The power of two at or above `ratio`, from 2^-127 to 2^126.
SHUNT_HD BlockScale e8m0_scale(float ratio) {
  constexpr uint32_t kSmallest = 1U << 22;  // 2^-127, a subnormal F32
  const auto bits = std::bit_cast<uint32_t>(ratio);
  const uint32_t byte = bits <= kSmallest ? 0 : smaller((bits + (1U << 23) - 1) >> 23, 253U);
  return {byte, std::bit_cast<float>((254 - byte) << 23)};
}

// The E4M3 nearest to `ratio`, ties to even.
SHUNT_HD BlockScale e4m3_scale(float ratio, float tensor_scale) {
  const float capped = smaller(kLargestE4m3, ratio);
  // Times 2^-120, an E4M3 is the top of an F32 with the same exponent field. For a subnormal code that product would
  // round once already, so it is rounded by a sum whose last place is the code's.
  const auto bits = std::bit_cast<uint32_t>(capped * 0x1p-120F);
  const uint32_t byte = capped < 0x1p-6F ? std::bit_cast<uint32_t>(capped + 0x1p14F) - std::bit_cast<uint32_t>(0x1p14F)
                                         : (bits + (1U << 19) - 1 + (bits >> 20 & 1)) >> 20;
  const float scale = std::bit_cast<float>(byte << 20) * 0x1p120F * tensor_scale;
  return {byte, scale > 0.0F ? 1.0F / scale : 0.0F};
}

// The BF16 nearest to `ratio`, ties to even, and normal so that its reciprocal is finite.
SHUNT_HD BlockScale bf16_scale(float ratio) {
  const auto bits = std::bit_cast<uint32_t>(larger(ratio, 0x1p-126F));
  const uint32_t half = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  return {half, 1.0F / std::bit_cast<float>(half << 16)};
}

// `largest` is not NaN, since a maximum leaves NaN elements out. `tensor_scale` is positive, and is 1 unless the format
// has one.
SHUNT_HD BlockScale block_scale(Format format, float largest, float tensor_scale = 1.0F) {
  const CodeType code = format.code_type();
  switch (format.scale_type()) {
    case ScaleType::kNone: return {};
    case ScaleType::kF32: return f32_scale(largest, code);
    case ScaleType::kE8m0: return e8m0_scale(largest / largest_code(code));
    case ScaleType::kE4m3: return e4m3_scale(largest / largest_code(code) / tensor_scale, tensor_scale);
    case ScaleType::kHalf: return bf16_scale(largest / largest_code(code));
  }
  __builtin_unreachable();
}

}  // namespace shunt
