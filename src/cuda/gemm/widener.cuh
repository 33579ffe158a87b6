// How each format's codes and scales become BF16 weights. Every kernel that dequantises does it here.
//
// The common scales take a short form, of one multiplication for each pair of weights. The long form is right for all
// scales, and gives the same bits. A warp takes it if any of its lanes needs it.
#pragma once

#include "core/formats/packing.h"
#include "cuda/ptx/pairs.cuh"

namespace shunt::cuda {

// The scales of some neighbouring codes of a row, at most 32. F32 scales are not here, since they multiply the sums.
template <shunt_format kFormat>
struct CodeScales {
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr bool kIsInt4 = kTraits.code == CodeType::kInt4;
  static constexpr bool kIsMxfp4 = kTraits.code == CodeType::kE2m1 && kTraits.scale == ScaleType::kE8m0;
  static constexpr bool kHasLongForm = kIsInt4 || kIsMxfp4;
  static constexpr int kBytes = kTraits.scale == ScaleType::kF32 ? 0 : bytes_of(kTraits.scale);  // of each
  static constexpr int kCount = kBytes == 0 ? 0 : ceil_div(kVectorCodes, kTraits.block);

  uint32_t bits[larger(kCount, 1)] = {};
  uint32_t zero_point = kDefaultZeroPoint;
  bool is_f16 = false;

  SHUNT_DEVICE float int4_scale() const {
    return (is_f16 ? unpack_pair<SHUNT_DTYPE_F16>(bits[0]) : unpack_pair<SHUNT_DTYPE_BF16>(bits[0])).x;
  }

  // The short forms fold 2^126 or 2^133 into the scale, so it must be at most 1, or below 2^-5.
  SHUNT_DEVICE bool needs_long_form() const {
    if constexpr (kIsInt4) return is_f16 || zero_point != kDefaultZeroPoint || (bits[0] & 0x7FFF) >= 0x3D00;
    return kIsMxfp4 && bits[0] > 127;
  }
};

// Sums of widened weights must be multiplied by this. An E4M3 scale times 2^126 would not fit a BF16.
template <shunt_format kFormat>
constexpr float kSumFactor = Format{kFormat}.scale_type() == ScaleType::kE4m3 ? 256.0F : 1.0F;

template <shunt_format kFormat>
class Widener {
 public:
  Widener() = default;

  SHUNT_DEVICE Widener(const CodeScales<kFormat>& scales, bool is_long) {
    const uint32_t bits = scales.bits[0];
    if constexpr (Scales::kIsInt4) {
      if (is_long) {
        // An F16 scale is split into its top 8 bits and the other 3.
        const float whole = scales.int4_scale();
        const float top = __uint_as_float(__float_as_uint(whole) & 0xFFFF0000);
        factors_ = __byte_perm(__float_as_uint(whole - top), __float_as_uint(whole), 0x7632);
        zero_point_ = plus_128(scales.zero_point);
      } else {
        // -8 and 2^129 times the scale.
        factors_ = multiply_pairs(multiply_pairs(repeat_half(bits, 0), 0xC100C100), 0xFE803F80);
      }
    } else if constexpr (Scales::kIsMxfp4) {
      const uint32_t folded = is_long ? smaller(bits, 127U) : bits;
      factors_ = (folded + 126) << 7 | (is_long ? (bits - folded + 127) << 23 : 0);
    } else if constexpr (Scales::kTraits.scale == ScaleType::kE4m3) {
      factors_ = multiply_pairs(e4m3_pair_to_bf16(bits | scales.bits[1] << 8), 0x7A807A80);  // by 2^118
    } else if constexpr (Scales::kTraits.scale == ScaleType::kE8m0) {
      factors_ = max(bits << 7, 0x40U);  // E8M0's 0 stands for a subnormal
    }
  }

  // That of another lane of the quad.
  SHUNT_DEVICE Widener of_lane(int lane, bool is_long) const {
    Widener other;
    other.factors_ = __shfl_sync(kAllLanes, factors_, lane, 4);
    if (Scales::kIsInt4 && is_long) other.zero_point_ = __shfl_sync(kAllLanes, zero_point_, lane, 4);
    return other;
  }

  SHUNT_DEVICE uint32_t e4m3_pair(uint32_t word, int index = 0) const {
    const uint32_t values = e4m3_pair_to_bf16(word, index);
    return Scales::kCount == 0 ? values : multiply_pairs(values, factor(0));
  }

  // `tiny` is 2^-126 times a pair of codes, from the first or the second 16.
  template <bool kIsLong>
  SHUNT_DEVICE uint32_t e2m1_pair(uint32_t tiny, int sixteen) const {
    const uint32_t product = multiply_pairs(tiny, factor(sixteen % Scales::kCount));
    return kIsLong && Scales::kIsMxfp4 ? multiply_pairs(product, factor(1)) : product;
  }

  // One nibble of each half of a word. In either form the last multiply-add is the only rounding.
  template <bool kIsLong>
  SHUNT_DEVICE uint32_t int4_pair(uint32_t word, int nibble) const {
    if constexpr (kIsLong) {
      const uint32_t codes = subtract_pairs(plus_128(word >> 4 * nibble), repeat_half(zero_point_, 0));
      return multiply_add_pairs(codes, factor(1), multiply_pairs(codes, factor(0)));
    }
    // A BF16 whose high byte is 0 is 2^-133 times its low byte, so neither nibble of that needs a shift.
    const uint32_t tiny = word >> nibble / 2 * 8 & 0x000F000F << nibble % 2 * 4;
    return multiply_add_pairs(tiny, nibble % 2 == 1 ? factor(1) : multiply_pairs(factor(1), 0x41804180), factor(0));
  }

 private:
  using Scales = CodeScales<kFormat>;

  // The last place of the BF16 128 is 1.
  SHUNT_DEVICE static uint32_t plus_128(uint32_t word) { return nibbles_in(word, 0x43004300); }
  SHUNT_DEVICE uint32_t factor(int index) const { return repeat_half(factors_, index); }

  uint32_t factors_ = 0;  // two BF16
  uint32_t zero_point_ = 0;
};

// Calls body.operator()<kIsLong>().
template <shunt_format kFormat, class Body>
SHUNT_DEVICE void with_form(bool is_long, const Body& body) {
  if constexpr (CodeScales<kFormat>::kHasLongForm) {
    if (is_long) [[unlikely]]
      return body.template operator()<true>();
  }
  body.template operator()<false>();
}

// Whether the warp takes the long form.
template <shunt_format kFormat, int kCount>
SHUNT_DEVICE bool any_needs_long_form(const CodeScales<kFormat> (&all)[kCount]) {
  bool is_needed = false;
#pragma unroll
  for (const auto& scales : all) is_needed |= scales.needs_long_form();
  return CodeScales<kFormat>::kHasLongForm && __any_sync(kAllLanes, is_needed);
}

}  // namespace shunt::cuda
