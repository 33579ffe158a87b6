// How each format's codes widen to E4M3, in the order that wgmma takes its register operand. A stage of one row is
// widened against the largest of its scales, which multiplies the sums afterwards.
#pragma once

#include <cfloat>

#include "cuda/gemm/sm90/dequantising_rows.cuh"

namespace shunt::cuda::sm90 {

constexpr int kStageChunks = kFp8Block / kChunkElements;

// A thread's share of one row of a stage. Of each chunk it has the elements from 4 (lane % 4) on, and those 16 further.
struct Fp8Row {
  uint32_t quads[kStageChunks][2];
  float factor;  // times kGain
};

// The widened values are this many times too large, so that they lie high in E4M3's range. NVFP4's is the most that
// leaves its F16 multiplier finite.
template <shunt_format kFormat>
constexpr float kGain = kIsInt4<kFormat>                                   ? 16.0F
                        : Format{kFormat}.scale_type() == ScaleType::kE8m0 ? 64.0F
                                                                           : 2.0F;

// Rounds the F16 pairs of nibbles i and i + 4, which are neighbours in neither quad.
template <class PairAt>
SHUNT_DEVICE void round_to_quads(const PairAt& pair_at, uint32_t (&quads)[2]) {
  const uint32_t low = f16_pairs_to_e4m3(pair_at(0), pair_at(1));
  const uint32_t high = f16_pairs_to_e4m3(pair_at(2), pair_at(3));
  quads[0] = __byte_perm(low, high, 0x6420);
  quads[1] = __byte_perm(low, high, 0x7531);
}

// A power of two only moves the exponents, so each block has a table of its 8 magnitudes, which prmt looks up. They are
// exact. A block too far below the largest for E4M3's normal range counts as zero.
template <shunt_format kFormat>
  requires(Format{kFormat}.scale_type() == ScaleType::kE8m0)
SHUNT_DEVICE Fp8Row widen_to_fp8(const uint32_t (&codes)[kStageChunks], const Pipeline<kFormat>& pipeline,
                                 const PanelReader<kFormat>& panels, int index) {
  constexpr uint32_t kMostSteps = 11;
  uint32_t scales[1];
  load_scale_words(panels.address(pipeline, index), scales);
  const auto scale = [&](int chunk) { return __byte_perm(scales[0], 0, 0x4440 + chunk); };
  const uint32_t largest = max(max(max(scale(0), scale(1)), max(scale(2), scale(3))), 1U);
  Fp8Row row{.factor = __uint_as_float(largest << 23)};
#pragma unroll
  for (int chunk = 0; chunk < kStageChunks; ++chunk) {
    const uint32_t steps = largest - scale(chunk);
    const uint32_t low_table = 0x6C686000 - steps * 0x08080800;
    const uint32_t high_table = 0x7C787470 - steps * 0x08080808;
    const uint32_t word = codes[chunk];
    const uint32_t magnitudes = steps <= kMostSteps ? word & 0x77777777 : 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t signs = __byte_perm(word << 4, word, i == 0 ? 0x5140 : 0x7362);
      row.quads[chunk][i] = permute_bytes(low_table, high_table, magnitudes >> 16 * i) | (signs & 0x80808080);
    }
  }
  return row;
}

// The halves of a pair lie in neighbouring blocks, whose scales are a pair too.
template <shunt_format kFormat>
  requires(Format{kFormat}.scale_type() == ScaleType::kE4m3)
SHUNT_DEVICE Fp8Row widen_to_fp8(const uint32_t (&codes)[kStageChunks], const Pipeline<kFormat>& pipeline,
                                 const PanelReader<kFormat>& panels, int index) {
  uint32_t words[2];
  load_scale_words(panels.address(pipeline, index), words);
  float2 scales[kStageChunks];
  Fp8Row row{.factor = FLT_MIN * 0x1p15F};
#pragma unroll
  for (int chunk = 0; chunk < kStageChunks; ++chunk) {
    scales[chunk] = unpack_pair<SHUNT_DTYPE_F16>(e4m3_pair_to_f16(half_of(words[chunk / 2], chunk % 2)));
    row.factor = fmaxf(row.factor, fmaxf(fabsf(scales[chunk].x), fabsf(scales[chunk].y)));
  }
  // At the bottom of an F16's exponent field, an E2M1 is 2^-14 times its value.
  const float multiplier = __fdividef(kGain<kFormat> * 0x1p14F, row.factor);
#pragma unroll
  for (int chunk = 0; chunk < kStageChunks; ++chunk) {
    const uint32_t ratios = pack_pair<SHUNT_DTYPE_F16>(scales[chunk].x * multiplier, scales[chunk].y * multiplier);
    const auto pair_at = [&](int i) {
      const uint32_t nibbles = codes[chunk] >> 4 * i;
      return multiply_f16_pairs((nibbles << 9 & 0x0E000E00) | (nibbles << 12 & 0x80008000), ratios);
    };
    round_to_quads(pair_at, row.quads[chunk]);
  }
  return row;
}

// In groups of 128 every ratio is the gain, and E4M3 holds all the codes.
template <shunt_format kFormat>
  requires(kIsInt4<kFormat>)
SHUNT_DEVICE Fp8Row widen_to_fp8(const uint32_t (&codes)[kStageChunks], const Pipeline<kFormat>& pipeline,
                                 const PanelReader<kFormat>& panels, int index) {
  constexpr uint32_t kPlus1024 = 0x64006400;  // the last place of this F16 is 1
  Int4Group groups[kStageChunks];
  Fp8Row row{.factor = FLT_MIN * kGain<kFormat>};
#pragma unroll
  for (int chunk = 0; chunk < kStageChunks; ++chunk) {
    panels.load_group(pipeline, index, chunk, groups[chunk]);
    row.factor = fmaxf(row.factor, fabsf(groups[chunk].scale_value()));
  }
  const float multiplier = __fdividef(kGain<kFormat>, row.factor);
#pragma unroll
  for (int chunk = 0; chunk < kStageChunks; ++chunk) {
    const float ratio = groups[chunk].scale_value() * multiplier;
    const uint32_t ratios = pack_pair<SHUNT_DTYPE_F16>(ratio, ratio);
    const uint32_t zero_points = repeat_half(nibbles_in(groups[chunk].zero_point, kPlus1024), 0);
    const auto pair_at = [&](int i) {
      return multiply_f16_pairs(subtract_f16_pairs(nibbles_in(codes[chunk] >> 4 * i, kPlus1024), zero_points), ratios);
    };
    round_to_quads(pair_at, row.quads[chunk]);
  }
  return row;
}

}  // namespace shunt::cuda::sm90
