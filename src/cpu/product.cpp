#include "cpu/product.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <span>

#include "core/base/vectorised.h"
#include "core/formats/encoding.h"
#include "core/formats/numbers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

// Up to 128 elements of one row along K. Their products are summed first, and multiplied by `scale` afterwards.
struct alignas(32) Run {
  std::array<float, kFp8Block> values;
  float scale;
};

// As on the tensor cores, an F32 scale is applied to a run's sum, and any other to each code.
constexpr bool scales_sums(Format format) { return format.scale_type() == ScaleType::kF32; }

static_assert(std::ranges::all_of(kFormatTable, [](const FormatTraits& weights) {
  const Format activations{weights.activations};
  if (activations.has_scales() && !scales_sums(activations)) return false;
  return weights.block == 0 || (scales_sums({weights.id}) ? weights.block % kFp8Block : kFp8Block % weights.block) == 0;
}));

void load_a(const EncodedRows& a, const int32_t* sources, int64_t row, Span k, Run& run) {
  if (sources != nullptr) row = sources[row];
  load_codes(a.row(row) + a.format.code_bytes(k.first), a.format, std::span(run.values).first(k.count));
  run.scale = a.format.has_scales() ? load_scale(a.scale(row, k.first / a.format.block()), a.format) : 1.0F;
}

// The FP8 tensor cores take the weights in E4M3, so a run's largest scale is set aside for its sum.
void round_to_fp8(const Weights& b, int32_t expert, int32_t n, Span k, Run& run) {
  const Format format = b.format;
  const float gain = format.has_zero_points() ? 16.0F : 64.0F;  // lifts the codes to the top of E4M3's range
  float largest = FLT_MIN * gain;
  for (int64_t block = k.first / format.block(); block < format.blocks(k.first + k.count); ++block) {
    const std::byte* scale = b.row_scales(expert, n) + block * format.scale_bytes();
    largest = larger(largest, std::abs(load_scale(scale, format, b.scale_dtype)));
  }
  run.scale = largest / gain;
  for (float& value : std::span(run.values).first(k.count)) value = from_e4m3(to_e4m3(value / run.scale));
}

void load_b(const Weights& b, int32_t expert, int32_t n, Span k, Run& run) {
  const Format format = b.format;
  const std::span values = std::span(run.values).first(k.count);
  if (scales_sums(format)) {
    load_codes(b.row(expert, n) + format.code_bytes(k.first), format, values);
    run.scale = load_scale(b.row_scales(expert, n) + k.first / format.block() * format.scale_bytes(), format);
  } else {
    decode(b, expert, n, k.first, values);
    if (format.packing() == Packing::kForFp8) return round_to_fp8(b, expert, n, k, run);
    // The tensor cores take BF16, which holds a code times a one-byte scale, but not times a half.
    if (format.scale_type() == ScaleType::kHalf) {
      for (float& value : values) value = from_bf16(to_bf16(value));
    }
    run.scale = 1.0F;
  }
}

SHUNT_VECTORISED void accumulate(const EncodedRows& a, const Weights& b, const Patch& patch, Span k, Sums& sums) {
  std::array<Run, kMaxTileM> a_runs;
  for (int row = 0; row < patch.rows.count; ++row) load_a(a, patch.a_sources, patch.rows.first + row, k, a_runs[row]);
  for (int column = 0; column < patch.columns.count; ++column) {
    Run b_run;
    load_b(b, patch.expert, patch.columns.first + column, k, b_run);
    for (int row = 0; row < patch.rows.count; ++row) {
      const Run& a_run = a_runs[row];
      sums[row][column] += dot(a_run.values.data(), b_run.values.data(), k.count) * (a_run.scale * b_run.scale);
    }
  }
}

void finish(const Weights& b, const Patch& patch, Sums& sums) {
  const bool adds_bias = patch.adds_bias && b.bias != nullptr;
  if (!adds_bias && b.tensor_scales == nullptr) return;
  const float scale = b.tensor_scales != nullptr ? b.tensor_scales[patch.expert] : 1.0F;
  for (int column = 0; column < patch.columns.count; ++column) {
    const float bias = adds_bias ? b.bias[patch.expert * b.bias_expert_stride + patch.columns.first + column] : 0.0F;
    for (int row = 0; row < patch.rows.count; ++row) sums[row][column] = std::fma(sums[row][column], scale, bias);
  }
}

}  // namespace

void multiply(const EncodedRows& a, const Weights& b, const Patch& patch, Sums& sums) {
  for (int row = 0; row < patch.rows.count; ++row) sums[row].fill(0.0F);
  const int32_t end = patch.k.first + patch.k.count;
  for (int32_t first = patch.k.first; first < end;) {
    // A part of a split K may start within an F32 scale's block.
    const int32_t next = first + kFp8Block - (a.format.has_scales() ? first % kFp8Block : 0);
    accumulate(a, b, patch, {first, smaller(next, end) - first}, sums);
    first = next;
  }
  finish(b, patch, sums);
}

}  // namespace shunt::cpu
