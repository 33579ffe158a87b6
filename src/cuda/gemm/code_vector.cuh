// Dequantises weights in registers, for mma.sync. A product does not care in which order it takes K, so a thread can
// take 16 neighbouring bytes of a row, provided that it takes the same elements of the other operand.
#pragma once

#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

// d[16, 8] += a[16, 16] * b[8, 16]^T in BF16. A thread's share of d is as in a wgmma.
SHUNT_DEVICE void multiply_fragments(float* d, const uint4& a, const uint2& b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

SHUNT_DEVICE void multiply_f16_fragments(float* d, const uint4& a, const uint2& b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

SHUNT_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

SHUNT_DEVICE uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  uint32_t difference;
  asm("sub.rn.bf16x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
  return difference;
}

// a * b + c, rounded once.
SHUNT_DEVICE uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t sum;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

// ptxas makes this and the next a swizzle of the following instruction's operand.
SHUNT_DEVICE uint16_t half_of(uint32_t word, int index) {
  uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  return halves[index];
}

SHUNT_DEVICE uint32_t repeat_half(uint32_t word, int index) {
  uint32_t pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half_of(word, index)));
  return pair;
}

SHUNT_DEVICE uint32_t e4m3_pair_to_f16(uint16_t codes) {
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

// Four instructions, where F16 takes one.
SHUNT_DEVICE uint32_t e4m3_pair_to_bf16(uint16_t codes) {
  const float2 pair = unpack_pair<SHUNT_DTYPE_F16>(e4m3_pair_to_f16(codes));
  return pack_pair<SHUNT_DTYPE_BF16>(pair.x, pair.y);
}

// Moving an E2M1's sign and magnitude to the two ends of a BF16's exponent field gives 2^-126 times its value, also for
// the subnormal codes.
constexpr uint32_t kTinyE2m1Bits = 0x81C081C0;
constexpr uint32_t kTwoTo126 = 0x7E807E80;
constexpr uint32_t kTwoToMinus127 = 0x00400040;  // E8M0's 0 stands for this subnormal

// What a group of INT4 codes shares. A weight is (nibble - zero point) * scale, rounded once to BF16.
struct Int4Group {
  uint32_t scale = 0;  // its 16 bits
  uint32_t zero_point = kDefaultZeroPoint;
  bool has_f16_scale = false;

  // The low nibble of each half of a word, minus the zero point. This is exact.
  SHUNT_DEVICE uint32_t centre(uint32_t nibbles) const {
    return subtract_pairs(plus_128(nibbles), repeat_half(plus_128(zero_point), 0));
  }

  // An F16 scale needs two factors: its top 8 bits, and the other 3. A code times the second is exact in BF16, so the
  // multiply-add is the only rounding.
  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t apply_scale(uint32_t codes) const {
    if constexpr (kTwoFactors) {
      const float whole =
          (has_f16_scale ? unpack_pair<SHUNT_DTYPE_F16>(scale) : unpack_pair<SHUNT_DTYPE_BF16>(scale)).x;
      const uint32_t top = __float_as_uint(whole) & 0xFFFF0000;
      const uint32_t rest = __float_as_uint(whole - __uint_as_float(top));
      return multiply_add_pairs(codes, repeat_half(top, 1), multiply_pairs(codes, repeat_half(rest, 1)));
    } else {
      return multiply_pairs(codes, repeat_half(scale, 0));
    }
  }

 private:
  // The last place of the BF16 128 is 1. This is (word & 0x000F000F) | 0x43004300 in one instruction.
  SHUNT_DEVICE static uint32_t plus_128(uint32_t word) {
    uint32_t pair;
    asm("lop3.b32 %0, %1, 0x000F000F, 0x43004300, 0xEA;" : "=r"(pair) : "r"(word));
    return pair;
  }
};

// 16 bytes of one row of weights, with their scales. F32 scales are applied to the sums instead.
template <shunt_format kFormat>
struct CodeVector {
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr int kWords = 4;
  static constexpr int kElements = Format{kFormat}.width_multiple();
  static constexpr int kSteps = kElements / 4;  // an mma takes four elements of a row from each thread
  static constexpr bool kIsInt4 = kTraits.code == CodeType::kInt4;
  static constexpr int kScales = bytes_of(kTraits.scale) == 1 ? ceil_div(kElements, kTraits.block) : 0;  // of one byte

  uint32_t words[kWords];
  uint32_t scales[larger(kScales, 1)];
  Int4Group group;  // INT4 has this in place of `scales`

  SHUNT_DEVICE void set_codes(const uint4& codes) {
    words[0] = codes.x;
    words[1] = codes.y;
    words[2] = codes.z;
    words[3] = codes.w;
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
      return group.apply_scale<kTwoFactors>(group.centre(words[step / 2] >> 4 * (step % 2 * 2 + index)));
    } else {
      static_assert(kTraits.code == CodeType::kE2m1);
      return e2m1_pair<kTwoFactors>(step / 2, step % 2 * 2 + index);
    }
  }

  // The elements of the other operand that go with a step's pairs, out of the eight that it shares with another step.
  SHUNT_DEVICE static uint2 partners(const uint4& eight, int step) {
    if constexpr (bits_of(kTraits.code) == 4) {
      const uint32_t low = step % 2 == 0 ? eight.x : eight.y;
      const uint32_t high = step % 2 == 0 ? eight.z : eight.w;
      return {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
    } else {
      return step % 2 == 0 ? uint2{eight.x, eight.y} : uint2{eight.z, eight.w};
    }
  }

 private:
  static constexpr uint32_t kExponentsOne = 0x00800080;

  // Codes `index` and `index` + 4 of a word.
  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t e2m1_pair(int word, int index) const {
    // One multiplication copies a nibble to where its magnitude belongs, and to where its sign does.
    const uint32_t nibbles = words[word] >> index / 2 * 8 & 0x000F000F << index % 2 * 4;
    const uint32_t tiny = nibbles * (0x1040 >> index % 2 * 4) & kTinyE2m1Bits;
    if constexpr (kTraits.scale == ScaleType::kE4m3) {
      return multiply_pairs(multiply_pairs(tiny, kTwoTo126), e4m3_pair_to_bf16(scales[word / 2] * 0x0101));
    } else {
      static_assert(kTraits.scale == ScaleType::kE8m0);
      const uint32_t folded = kTwoFactors ? smaller(scales[0], 127U) : scales[0];
      const uint32_t product = multiply_pairs(tiny, (folded + 126) * kExponentsOne);
      return kTwoFactors ? multiply_pairs(product, (scales[0] - folded + 127) * kExponentsOne) : product;
    }
  }
};

}  // namespace shunt::cuda
