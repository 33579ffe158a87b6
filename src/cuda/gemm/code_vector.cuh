// Dequantises weights in registers, for mma.sync. A product does not care in which order it takes K, so a thread can
// take 16 neighbouring bytes of a row, provided that it takes the same elements of the other operand.
#pragma once

#include "core/formats/packing.h"
#include "cuda/ptx/pairs.cuh"

namespace shunt::cuda {

constexpr uint32_t kTwoTo126 = 0x7E807E80;
constexpr uint32_t kTwoToMinus127 = 0x00400040;  // E8M0's 0 stands for this subnormal

// What a group of INT4 codes shares. A weight is (nibble - zero point) * scale, rounded once to BF16.
struct Int4Group {
  uint32_t scale = 0;  // its 16 bits
  uint32_t zero_point = kDefaultZeroPoint;
  bool has_f16_scale = false;

  SHUNT_DEVICE float scale_value() const {
    return (has_f16_scale ? unpack_pair<SHUNT_DTYPE_F16>(scale) : unpack_pair<SHUNT_DTYPE_BF16>(scale)).x;
  }

  // The low nibble of each half of a word, minus the zero point. This is exact.
  SHUNT_DEVICE uint32_t centre(uint32_t nibbles) const {
    return subtract_pairs(plus_128(nibbles), repeat_half(plus_128(zero_point), 0));
  }

  // An F16 scale needs two factors: its top 8 bits, and the other 3. A code times the second is exact in BF16, so the
  // multiply-add is the only rounding.
  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t apply_scale(uint32_t codes) const {
    if constexpr (kTwoFactors) {
      const float whole = scale_value();
      const uint32_t top = __float_as_uint(whole) & 0xFFFF0000;
      const uint32_t rest = __float_as_uint(whole - __uint_as_float(top));
      return multiply_add_pairs(codes, repeat_half(top, 1), multiply_pairs(codes, repeat_half(rest, 1)));
    } else {
      return multiply_pairs(codes, repeat_half(scale, 0));
    }
  }

 private:
  // The last place of the BF16 128 is 1.
  SHUNT_DEVICE static uint32_t plus_128(uint32_t word) { return nibbles_in(word, 0x43004300); }
};

// Where one row's scales lie in global memory.
struct RowScales {
  const std::byte* scales = nullptr;
  const uint8_t* zero_points = nullptr;
  bool is_f16 = false;
  int group_shift = 0;  // one instantiation serves all of INT4's group sizes

  SHUNT_DEVICE static RowScales of(const Weights& weights, const std::byte* scales, int group_shift) {
    return {scales, weights.zero_points != nullptr ? weights.zero_point_of(scales) : nullptr,
            weights.scale_dtype == SHUNT_DTYPE_F16, group_shift};
  }
};

template <shunt_format kFormat>
SHUNT_DEVICE const std::byte* scales_of_row(const Weights& weights, int expert, int row) {
  return weights.scales + expert * weights.scale_expert_stride +
         row / Format{kFormat}.weight_block_rows() * weights.scale_row_stride;
}

template <shunt_format kFormat>
SHUNT_DEVICE float load_f32_scale(const std::byte* scales, int element, int k) {
  return element < k ? reinterpret_cast<const float*>(scales)[element / Format{kFormat}.block()] : 0.0F;
}

// 16 bytes of one row of weights, with their scales. F32 scales are applied to the sums instead.
template <shunt_format kFormat>
struct CodeVector {
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr int kWords = 4;
  static constexpr int kElements = Format{kFormat}.width_multiple();
  static constexpr int kSteps = kElements / 4;  // an mma takes four elements of a row from each thread
  static constexpr bool kIsInt4 = kTraits.code == CodeType::kInt4;
  static constexpr int kScales = bytes_of(kTraits.scale) == 1 ? ceil_div(kElements, kTraits.block) : 0;  // of one byte

  CodeWords words;
  uint32_t scales[larger(kScales, 1)];
  Int4Group group;  // INT4 has this in place of `scales`

  // Those of the vector at element `first` + `further`, a constant number of whole blocks. Past `k` they are 0.
  SHUNT_DEVICE void load_scales(const RowScales& row, int first, int further, int k) {
    const int element = first + further;
    if constexpr (kIsInt4) {
      group = {.has_f16_scale = row.is_f16};
      if (element >= k) return;
      group.scale = reinterpret_cast<const uint16_t*>(row.scales)[element >> row.group_shift];
      if (row.zero_points != nullptr) group.zero_point = row.zero_points[element >> row.group_shift];
    } else if constexpr (kScales > 0) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(row.scales) + first / kTraits.block;
#pragma unroll
      for (int i = 0; i < kScales; ++i) scales[i] = element < k ? bytes[further / kTraits.block + i] : 0;
    }
  }

  // Codes that are packed for FP8 go back to the stored order, in one instruction for each word.
  SHUNT_DEVICE void set_codes(const uint4& codes) {
    words = {codes.x, codes.y, codes.z, codes.w};
    if constexpr (kTraits.packing == Packing::kForFp8) {
      words = {__byte_perm(codes.x, codes.y, 0x5410), __byte_perm(codes.z, codes.w, 0x5410),
               __byte_perm(codes.x, codes.y, 0x7632), __byte_perm(codes.z, codes.w, 0x7632)};
    }
  }

  // An E2M1 needs 2^126 and its scale. They are one factor where a BF16 holds their product, which is nearly always so
  // for E8M0 scales. An INT4 needs one factor if its scale is a BF16. Two factors are never wrong.
  static constexpr bool kMayFoldFactors =
      kIsInt4 || (kTraits.code == CodeType::kE2m1 && kTraits.scale == ScaleType::kE8m0);
  SHUNT_DEVICE bool needs_two_factors() const {
    return kIsInt4 ? group.has_f16_scale : !kMayFoldFactors || scales[0] > 127;
  }

  // Pair 0 or 1 of a step, in BF16.
  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t pair(int step, int index) const {
    if constexpr (kTraits.code == CodeType::kBf16) {
      return words[2 * step + index];
    } else if constexpr (kTraits.code == CodeType::kE4m3) {
      const uint32_t values = e4m3_pair_to_bf16(half_of(words[step], index));
      static_assert(kTraits.scale == ScaleType::kF32 || kTraits.scale == ScaleType::kE8m0);
      return kScales == 0 ? values : multiply_pairs(values, max(scales[0] * kExponentsOne, kTwoToMinus127));
    } else if constexpr (kIsInt4) {
      const auto [word, nibble] = place(step, index);
      return group.apply_scale<kTwoFactors>(group.centre(words[word] >> 4 * nibble));
    } else {
      static_assert(kTraits.code == CodeType::kE2m1);
      return e2m1_pair<kTwoFactors>(step, index);
    }
  }

  // The elements of the other operand that go with a step's pairs, out of the eight that it shares with another step.
  SHUNT_DEVICE static uint2 partners(const uint4& eight, int step) {
    if constexpr (bits_of(kTraits.code) == 4 && !kPairsNeighbours) {
      const uint32_t low = step % 2 == 0 ? eight.x : eight.y;
      const uint32_t high = step % 2 == 0 ? eight.z : eight.w;
      return {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
    } else {
      return step % 2 == 0 ? uint2{eight.x, eight.y} : uint2{eight.z, eight.w};
    }
  }

 private:
  static constexpr uint32_t kExponentsOne = 0x00800080;
  static constexpr bool kPairsNeighbours = kTraits.packing == Packing::kForBf16;

  // A four-bit pair is nibbles i and i + 4 of a word. As stored, a word serves two steps; packed, each i does.
  SHUNT_DEVICE static int2 place(int step, int index) {
    return kPairsNeighbours ? int2{step % 2 * 2 + index, step / 2} : int2{step / 2, step % 2 * 2 + index};
  }

  SHUNT_DEVICE uint32_t tiny_e2m1_pair(int step, int index) const {
    const auto [word, nibble] = place(step, index);
    if constexpr (kPairsNeighbours) return packed_e2m1_pair(words[word], nibble);
    // One multiplication copies a nibble to where its magnitude belongs, and to where its sign does.
    const uint32_t nibbles = words[word] >> nibble / 2 * 8 & 0x000F000F << nibble % 2 * 4;
    return nibbles * (0x1040 >> nibble % 2 * 4) & kTinyE2m1Bits;
  }

  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t e2m1_pair(int step, int index) const {
    const uint32_t tiny = tiny_e2m1_pair(step, index);
    if constexpr (kTraits.scale == ScaleType::kE4m3) {
      return multiply_pairs(multiply_pairs(tiny, kTwoTo126), e4m3_pair_to_bf16(scales[step / 4] * 0x0101));
    } else {
      static_assert(kTraits.scale == ScaleType::kE8m0);
      const uint32_t folded = kTwoFactors ? smaller(scales[0], 127U) : scales[0];
      const uint32_t product = multiply_pairs(tiny, (folded + 126) * kExponentsOne);
      return kTwoFactors ? multiply_pairs(product, (scales[0] - folded + 127) * kExponentsOne) : product;
    }
  }
};

}  // namespace shunt::cuda
