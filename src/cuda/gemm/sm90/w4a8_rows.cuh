// How each format's codes widen to E4M3, in the order that wgmma takes its register operand. A stage of one row is
// widened against the largest of its scales, which multiplies the sums afterwards. Each lane of a quad prepares the
// scales of one chunk, for all four lanes.
#pragma once

#include <cfloat>

#include "cuda/gemm/sm90/dequantising_rows.cuh"

namespace shunt::cuda::sm90 {

// A thread's share of a chunk of one row: the elements from 4 (lane % 4) on, and those 16 further.
using Fp8Quads = uint32_t[2];

// The widened values are this many times too large, so that they lie high in E4M3's range. NVFP4's is the most that
// leaves its F16 multiplier finite.
template <shunt_format kFormat>
constexpr float kGain = kIsInt4<kFormat>                                   ? 16.0F
                        : Format{kFormat}.scale_type() == ScaleType::kE8m0 ? 64.0F
                                                                           : 2.0F;

SHUNT_DEVICE uint32_t of_chunk(uint32_t own, int chunk) { return __shfl_sync(kAllLanes, own, chunk, kStageChunks); }

// Rounds the F16 pairs of nibbles i and i + 4, which are neighbours in neither quad.
template <class PairAt>
SHUNT_DEVICE void round_to_quads(const PairAt& pair_at, Fp8Quads& quads) {
  const uint32_t low = f16_pairs_to_e4m3(pair_at(0), pair_at(1));
  const uint32_t high = f16_pairs_to_e4m3(pair_at(2), pair_at(3));
  quads[0] = __byte_perm(low, high, 0x6420);
  quads[1] = __byte_perm(low, high, 0x7531);
}

// Each widens a chunk's word of codes, and has the row's `factor` for the stage, which is kGain times too large.
template <shunt_format kFormat, ScaleType = Format{kFormat}.scale_type()>
struct Fp8Widener;

// A power of two only moves the exponents, so each block has a table of its 8 magnitudes, which prmt looks up. They are
// exact. A block too far below the largest for E4M3's normal range counts as zero.
template <shunt_format kFormat>
struct Fp8Widener<kFormat, ScaleType::kE8m0> {
  static constexpr uint32_t kMostSteps = 11;

  float factor;
  uint32_t table[2];

  SHUNT_DEVICE void prepare(const CodeScales<kFormat>& scales) {
    uint32_t largest = max(scales.bits[0], __shfl_xor_sync(kAllLanes, scales.bits[0], 1));
    largest = max(max(largest, __shfl_xor_sync(kAllLanes, largest, 2)), 1U);
    factor = __uint_as_float(largest << 23);
    make_table(largest - scales.bits[0]);
    if (largest - scales.bits[0] > kMostSteps) table[0] = table[1] = 0;
  }

  SHUNT_DEVICE void make_table(uint32_t steps) {
    table[0] = 0x6C686000 - steps * 0x08080800;
    table[1] = 0x7C787470 - steps * 0x08080808;
  }

  SHUNT_DEVICE void widen(uint32_t word, int chunk, Fp8Quads& quads) const {
    look_up(of_chunk(table[0], chunk), of_chunk(table[1], chunk), word, quads);
  }

  // Unless a block counts as zero, the first word of its table follows from the second, times 256. The second
  // is even, so the factor's top bit changes nothing. It makes the shift a multiplication, in the idler pipe.
  SHUNT_DEVICE void widen_nonzero(uint32_t word, int chunk, Fp8Quads& quads) const {
    const uint32_t high = of_chunk(table[1], chunk);
    look_up(high * 0x80000100 - 0x0C0C1000, high, word, quads);
  }

  SHUNT_DEVICE static void look_up(uint32_t low, uint32_t high, uint32_t word, Fp8Quads& quads) {
    const uint32_t magnitudes = word & 0x77777777;
    const uint32_t selectors[2] = {magnitudes, __dp2a_lo(magnitudes, 0x0100U, 0U)};  // likewise a shift by 16
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t signs = __byte_perm(word << 4, word, i == 0 ? 0x5140 : 0x7362);
      quads[i] = permute_bytes(low, high, selectors[i]) | (signs & 0x80808080);
    }
  }
};

// The halves of a pair lie in neighbouring blocks, whose scales are a pair too.
template <shunt_format kFormat>
struct Fp8Widener<kFormat, ScaleType::kE4m3> {
  float factor;
  uint32_t own_ratios;

  SHUNT_DEVICE void prepare(const CodeScales<kFormat>& scales) {
    const float2 own = unpack_pair<SHUNT_DTYPE_F16>(e4m3_pair_to_f16(scales.bits[0] | scales.bits[1] << 8));
    factor = max_over_lanes<kStageChunks>(fmaxf(FLT_MIN * 0x1p15F, fmaxf(fabsf(own.x), fabsf(own.y))));
    // At the bottom of an F16's exponent field, an E2M1 is 2^-14 times its value.
    const float multiplier = __fdividef(kGain<kFormat> * 0x1p14F, factor);
    own_ratios = pack_pair<SHUNT_DTYPE_F16>(own.x * multiplier, own.y * multiplier);
  }

  SHUNT_DEVICE void widen(uint32_t word, int chunk, Fp8Quads& quads) const {
    const uint32_t ratios = of_chunk(own_ratios, chunk);
    const auto pair_at = [&](int i) {
      const uint32_t nibbles = word >> 4 * i;
      return multiply_f16_pairs((nibbles << 9 & 0x0E000E00) | (nibbles << 12 & 0x80008000), ratios);
    };
    round_to_quads(pair_at, quads);
  }
};

// In groups of 128 every ratio is the gain, and E4M3 holds all the codes.
template <shunt_format kFormat>
struct Fp8Widener<kFormat, ScaleType::kHalf> {
  static constexpr uint32_t kPlus1024 = 0x64006400;  // the last place of this F16 is 1

  float factor;
  uint32_t own_terms;  // two F16: the zero point plus 1,024, and the ratio

  SHUNT_DEVICE void prepare(const CodeScales<kFormat>& scales) {
    factor = max_over_lanes<kStageChunks>(fmaxf(FLT_MIN * kGain<kFormat>, fabsf(scales.int4_scale())));
    const float ratio = scales.int4_scale() * __fdividef(kGain<kFormat>, factor);
    own_terms = __byte_perm(nibbles_in(scales.zero_point, kPlus1024), pack_pair<SHUNT_DTYPE_F16>(ratio, 0.0F), 0x5410);
  }

  SHUNT_DEVICE void widen(uint32_t word, int chunk, Fp8Quads& quads) const {
    const uint32_t terms = of_chunk(own_terms, chunk);
    const auto pair_at = [&](int i) {
      const uint32_t codes = subtract_f16_pairs(nibbles_in(word >> 4 * i, kPlus1024), repeat_half(terms, 0));
      return multiply_f16_pairs(codes, repeat_half(terms, 1));
    };
    round_to_quads(pair_at, quads);
  }
};

// MXFP4's scales are mostly so close that one serves all of a warp's rows through a whole tile, with the same bits. The
// sums count in that unit, so such a stage's products need no factor of their own. The other formats' unit is 1.
template <shunt_format kFormat>
class CommonScale {
 public:
  static constexpr bool kExists = CodeScales<kFormat>::kIsMxfp4;

  // From the first stage's scales. The bounds keep the sums within F32's range.
  SHUNT_DEVICE explicit CommonScale(const StageFeed<kFormat>& feed) {
    if constexpr (kExists) {
      constexpr uint32_t kHeadroom = 2;
      uint32_t largest = 0;
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row) largest = max(largest, feed.scales(row).bits[0]);
      exponent_ = min(max(__reduce_max_sync(kAllLanes, largest) + kHeadroom, kOne - 24), kOne + 16);
    }
  }

  SHUNT_DEVICE float unit() const { return __uint_as_float(exponent_ << 23); }

  // Prepares the wideners of some of a thread's rows. Says whether they have this scale, and so no factor.
  template <int kCount>
  SHUNT_DEVICE bool prepare(const CodeScales<kFormat> (&scales)[kCount], Fp8Widener<kFormat>* wideners) const {
    if constexpr (kExists) {
      uint32_t most_steps = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        most_steps = max(most_steps, exponent_ - scales[i].bits[0]);
        wideners[i].make_table(exponent_ - scales[i].bits[0]);
      }
      if (__all_sync(kAllLanes, most_steps <= Fp8Widener<kFormat>::kMostSteps)) [[likely]]
        return true;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      wideners[i].prepare(scales[i]);
      wideners[i].factor *= __uint_as_float((2 * kOne - exponent_) << 23);
    }
    return false;
  }

 private:
  static constexpr uint32_t kOne = 127;

  uint32_t exponent_ = kOne;
};

}  // namespace shunt::cuda::sm90
