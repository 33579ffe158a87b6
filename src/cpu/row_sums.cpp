// The RMS norm, and the shared experts' score.
#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

float dot_rows(const Matrix& a, int64_t a_row, const Matrix& b, int64_t b_row, int32_t width) {
  float sum = 0.0F;
  for_each_piece(width, [&](int32_t column, int32_t count) {
    Piece first;
    Piece second;
    load_piece(a.row(a_row), a.dtype, column, count, first);
    load_piece(b.row(b_row), b.dtype, column, count, second);
    sum += dot(first.data(), second.data(), count);
  });
  return sum;
}

void normalise_row(const NormParams& params, int64_t row) {
  const float multiplier = params.multiplier(dot_rows(params.input, row, params.input, row, params.width));
  for_each_piece(params.width, [&](int32_t column, int32_t count) {
    Piece piece;
    Piece weights;
    const std::span values = load_piece(params.input.row(row), params.input.dtype, column, count, piece);
    load_piece(params.weights.data, params.weights.dtype, column, count, weights);
    for (int32_t i = 0; i < count; ++i) values[i] = values[i] * multiplier * weights[i];
    store_values(values, params.output.dtype, params.output.row(row) + int64_t{column} * bytes_of(params.output.dtype));
  });
}

void score_row(const ScoreParams& params, int64_t row) {
  params.scores[row] = ScoreParams::score(dot_rows(params.input, row, params.weights, 0, params.width));
}

}  // namespace

void launch(Device& device, Stream stream, const NormParams& params) {
  enqueue_loop(device, stream, params, params.num_rows, normalise_row);
}

void launch(Device& device, Stream stream, const ScoreParams& params) {
  enqueue_loop(device, stream, params, params.num_rows, score_row);
}

}  // namespace shunt::cpu
