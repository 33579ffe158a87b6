#include "cpu/product.h"

#include <cmath>
#include <span>

#include "core/base/vectorised.h"
#include "core/formats/encoding.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

// Up to 128 elements of one row along K. FP8 stays as codes, whose products are summed first and scaled afterwards.
struct alignas(32) Run {
  std::array<float, kFp8Block> values;
  float scale;
};

void load_a(const EncodedRows& a, int64_t row, Span k, Run& run) {
  load_codes(a.row(row) + a.format.code_bytes(k.first), a.format, std::span(run.values).first(k.count));
  run.scale = a.format.has_scales() ? load_scale(a.scale(row, k.first / kFp8Block), a.format) : 1.0F;
}

void load_b(const Weights& b, int32_t expert, int32_t n, Span k, Run& run) {
  const std::span values = std::span(run.values).first(k.count);
  if (b.format.id == SHUNT_FORMAT_FP8) {
    load_codes(b.row(expert, n) + k.first, b.format, values);
    run.scale = load_scale(b.row_scales(expert, n) + k.first / kFp8Block * sizeof(float), b.format);
  } else {
    decode(b, expert, n, k.first, values);
    run.scale = 1.0F;
  }
}

SHUNT_VECTORISED void accumulate(const EncodedRows& a, const Weights& b, const HalfTile& tile, Span k, Sums& sums) {
  std::array<Run, kMaxTileM> a_runs;
  for (int row = 0; row < tile.rows.count; ++row) load_a(a, tile.rows.first + row, k, a_runs[row]);
  for (int column = 0; column < tile.columns.count; ++column) {
    Run b_run;
    load_b(b, tile.expert, tile.columns.first + column, k, b_run);
    for (int row = 0; row < tile.rows.count; ++row) {
      const Run& a_run = a_runs[row];
      sums[row][column] += dot(a_run.values.data(), b_run.values.data(), k.count) * (a_run.scale * b_run.scale);
    }
  }
}

void finish(const Weights& b, const HalfTile& tile, Sums& sums) {
  const bool adds_bias = tile.adds_bias && b.bias != nullptr;
  if (!adds_bias && b.tensor_scales == nullptr) return;
  const float scale = b.tensor_scales != nullptr ? b.tensor_scales[tile.expert] : 1.0F;
  for (int column = 0; column < tile.columns.count; ++column) {
    const float bias = adds_bias ? b.bias[tile.expert * b.bias_expert_stride + tile.columns.first + column] : 0.0F;
    for (int row = 0; row < tile.rows.count; ++row) sums[row][column] = std::fma(sums[row][column], scale, bias);
  }
}

}  // namespace

void multiply(const EncodedRows& a, const Weights& b, const HalfTile& tile, Sums& sums) {
  for (int row = 0; row < tile.rows.count; ++row) sums[row].fill(0.0F);
  for (int32_t done = 0; done < tile.k.count; done += kFp8Block) {
    accumulate(a, b, tile, {tile.k.first + done, smaller(tile.k.count - done, kFp8Block)}, sums);
  }
  finish(b, tile, sums);
}

}  // namespace shunt::cpu
