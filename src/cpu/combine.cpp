// The launches that move results: back to their tokens' ranks, and into the output.
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

size_t row_bytes(const Matrix& rows, int32_t hidden) { return static_cast<size_t>(hidden) * bytes_of(rows.dtype); }

void return_row(const ReturnParams& params, int64_t row) {
  std::byte* destination = params.destination(static_cast<int32_t>(row));
  if (destination != nullptr) std::memcpy(destination, params.rows.row(row), row_bytes(params.rows, params.hidden));
}

void sum_token(const SumParams& params, int64_t token) {
  for_each_piece(params.hidden, [&](int32_t column, int32_t count) {
    Piece sum{};
    Piece values;
    const auto add = [&](float weight, const std::byte* row, shunt_dtype dtype) {
      load_piece(row, dtype, column, count, values);
      for (int32_t i = 0; i < count; ++i) sum[i] = std::fma(weight, values[i], sum[i]);
    };
    for (int index = 0; index < params.num_terms(); ++index) {
      const SumParams::Term term = params.term(static_cast<int32_t>(token), index);
      if (term.row != nullptr) add(term.weight, term.row, params.rows.dtype);
    }
    if (const float weight = params.identity_weight(static_cast<int32_t>(token)); weight != 0) {
      add(weight, params.input.row(token), params.input.dtype);
    }
    if (params.extra.data != nullptr) add(1.0F, params.extra.row(token), params.extra.dtype);
    store_values(std::span(sum).first(count), params.output.dtype,
                 params.output.row(token) + row_bytes(params.output, column));
  });
}

void clear_row(const ClearParams& params, int64_t row) {
  std::memset(params.rows.row(row), 0, row_bytes(params.rows, params.hidden));
}

}  // namespace

void launch(Device& device, Stream stream, const ReturnParams& params) {
  enqueue(device, stream, [params](ThreadPool& pool) {
    pool.parallel_for(params.row_count(), [&](int64_t row) { return_row(params, row); });
  });
}

void launch(Device& device, Stream stream, const SumParams& params) {
  enqueue_loop(device, stream, params, params.num_tokens, sum_token);
}

void launch(Device& device, Stream stream, const ClearParams& params) {
  enqueue_loop(device, stream, params, params.num_rows, clear_row);
}

}  // namespace shunt::cpu
