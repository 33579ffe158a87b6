// Arithmetic on pairs of 16-bit numbers, and their products on the tensor cores by mma.sync.
#pragma once

#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

// d[16, 8] += a[16, 16] * b[8, 16]^T in BF16. Lane l has rows l / 4 and 8 further of d, and of each the columns
// 2 (l % 4) and the next.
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

// a * b + c in BF16, rounded once.
SHUNT_DEVICE uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t sum;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

// Before Hopper, that is the only arithmetic in BF16. Adding -0 changes nothing, and the other constant is -1.
SHUNT_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  if constexpr (!kTargetsSm90) return multiply_add_pairs(a, b, 0x80008000);
  uint32_t product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

SHUNT_DEVICE uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  if constexpr (!kTargetsSm90) return multiply_add_pairs(b, 0xBF80BF80, a);
  uint32_t difference;
  asm("sub.rn.bf16x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
  return difference;
}

SHUNT_DEVICE uint32_t multiply_f16_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

SHUNT_DEVICE uint32_t multiply_add_f16_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t sum;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

SHUNT_DEVICE uint32_t subtract_f16_pairs(uint32_t a, uint32_t b) {
  uint32_t difference;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
  return difference;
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

// Unlike __byte_perm, a selector's top bit counts: it fills the byte with the chosen one's sign.
SHUNT_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

// (word & 0x000F000F) | bits, in one instruction.
SHUNT_DEVICE uint32_t nibbles_in(uint32_t word, uint32_t bits) {
  uint32_t pair;
  asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;" : "=r"(pair) : "r"(word), "r"(bits));
  return pair;
}

// Moves a word's pair `index` of E4M3 to the bottom of the exponent fields of 16-bit floats. That keeps their values
// but for a power of two, also for the subnormal codes. NaN's code becomes 480, one step past the largest number.
template <int kMantissaBits>
SHUNT_DEVICE uint32_t tiny_e4m3_pair(uint32_t word, int index) {
  constexpr int kShift = kMantissaBits - 3;
  return permute_bytes(word, 0, index == 0 ? 0x9180 : 0xB3A2) << kShift & (0x007F007F << kShift | 0x80008000);
}

// With no instruction for it, this and the next restore a NaN by a product that only 480 overflows, times 0.
SHUNT_DEVICE uint32_t e4m3_pair_to_f16(uint32_t word, int index = 0) {
  if constexpr (!kTargetsSm90) {
    const uint32_t values = multiply_f16_pairs(tiny_e4m3_pair<10>(word, index), 0x5C005C00);  // by 2^8
    return multiply_add_f16_pairs(multiply_f16_pairs(values, 0x58605860), 0, values);         // by 140
  }
  const uint16_t codes = index == 0 ? static_cast<uint16_t>(word) : half_of(word, 1);
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

// On Hopper it is four instructions, where F16 takes one.
SHUNT_DEVICE uint32_t e4m3_pair_to_bf16(uint32_t word, int index = 0) {
  if constexpr (!kTargetsSm90) {
    const uint32_t values = multiply_pairs(tiny_e4m3_pair<7>(word, index), 0x7B807B80);  // by 2^120
    return multiply_add_pairs(multiply_pairs(values, 0x7B0C7B0C), 0, values);            // by 140 * 2^112
  }
  const float2 pair = unpack_pair<SHUNT_DTYPE_F16>(e4m3_pair_to_f16(word, index));
  return pack_pair<SHUNT_DTYPE_BF16>(pair.x, pair.y);
}

SHUNT_DEVICE uint32_t f16_pairs_to_e4m3(uint32_t low, uint32_t high) {
  uint32_t codes;
  asm("{ .reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f16x2 l, %1; cvt.rn.satfinite.e4m3x2.f16x2 h, %2;\n"
      "mov.b32 %0, {l, h}; }"
      : "=r"(codes)
      : "r"(low), "r"(high));
  return codes;
}

}  // namespace shunt::cuda
