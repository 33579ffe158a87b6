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

SHUNT_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

SHUNT_DEVICE uint32_t e4m3_pair_to_bf16(uint16_t codes) {
  const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
  return pack_pair<SHUNT_DTYPE_BF16>(pair.x, pair.y);
}

// Moving an E2M1's sign and magnitude to the two ends of a BF16's exponent field gives 2^-126 times its value, also for
// the subnormal codes.
constexpr uint32_t kTinyE2m1Bits = 0x81C081C0;
constexpr uint32_t kTwoTo126 = 0x7E807E80;
constexpr uint32_t kTwoToMinus127 = 0x00400040;  // E8M0's 0 stands for this subnormal

// 16 bytes of one row of weights, with their one-byte scales. F32 scales are applied to the sums instead.
template <shunt_format kFormat>
struct CodeVector {
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr int kWords = 4;
  static constexpr int kElements = Format{kFormat}.width_multiple();
  static constexpr int kSteps = kElements / 4;  // an mma takes four elements of a row from each thread
  static constexpr int kScales = bytes_of(kTraits.scale) == 1 ? ceil_div(kElements, kTraits.block) : 0;

  uint32_t words[kWords];
  uint32_t scales[larger(kScales, 1)];

  SHUNT_DEVICE void set_codes(const uint4& codes) {
    words[0] = codes.x;
    words[1] = codes.y;
    words[2] = codes.z;
    words[3] = codes.w;
  }

  // An E2M1 needs 2^126 and its scale. They are one factor where a BF16 holds their product, which is nearly always so
  // for E8M0 scales.
  static constexpr bool kMayFoldFactors = kTraits.code == CodeType::kE2m1 && kTraits.scale == ScaleType::kE8m0;
  SHUNT_DEVICE bool needs_two_factors() const { return !kMayFoldFactors || scales[0] > 127; }

  // Pair 0 or 1 of a step, in BF16.
  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t pair(int step, int index) const {
    if constexpr (kTraits.code == CodeType::kBf16) {
      return words[2 * step + index];
    } else if constexpr (kTraits.code == CodeType::kE4m3) {
      const uint32_t values = e4m3_pair_to_bf16(words[step] >> 16 * index);
      static_assert(kTraits.scale == ScaleType::kF32 || kTraits.scale == ScaleType::kE8m0);
      return kScales == 0 ? values : multiply_pairs(values, max(scales[0] * kExponentsOne, kTwoToMinus127));
    } else {
      static_assert(kTraits.code == CodeType::kE2m1);
      return e2m1_pair<kTwoFactors>(step / 2, step % 2 * 2 + index);
    }
  }

  // The elements of the other operand that go with a step's pairs, out of the eight that it shares with another step.
  SHUNT_DEVICE static uint2 partners(const uint4& eight, int step) {
    if constexpr (kTraits.code == CodeType::kE2m1) {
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
