// The stages that move results: back to their tokens' ranks, and into the output.
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/device.h"
#include "cpu/pieces.h"
#include "cpu/stages.h"

namespace shunt::cpu {
namespace {

size_t row_bytes(const Matrix& rows, int32_t hidden) { return static_cast<size_t>(hidden) * bytes_of(rows.dtype); }

void return_row(const ReturnStage& stage, int64_t row) {
  std::byte* destination = stage.destination(static_cast<int32_t>(row));
  if (destination != nullptr) std::memcpy(destination, stage.rows.row(row), row_bytes(stage.rows, stage.hidden));
}

void sum_token(const SumStage& stage, int64_t token) {
  for_each_piece(stage.hidden, [&](int32_t column, int32_t count) {
    Piece sum{};
    Piece values;
    const auto add = [&](float weight, const std::byte* row, shunt_dtype dtype) {
      load_piece(row, dtype, column, count, values);
      for (int32_t i = 0; i < count; ++i) sum[i] = std::fma(weight, values[i], sum[i]);
    };
    for (int index = 0; index < stage.num_terms(); ++index) {
      const SumStage::Term term = stage.term(static_cast<int32_t>(token), index);
      if (term.row != nullptr) add(term.weight, term.row, stage.rows.dtype);
    }
    if (stage.extra.data != nullptr) add(1.0F, stage.extra.row(token), stage.extra.dtype);
    store_values(std::span(sum).first(count), stage.output.dtype,
                 stage.output.row(token) + row_bytes(stage.output, column));
  });
}

void clear_row(const ClearStage& stage, int64_t row) {
  std::memset(stage.rows.row(row), 0, row_bytes(stage.rows, stage.hidden));
}

}  // namespace

void launch(Device& device, Stream stream, const ReturnStage& stage) {
  enqueue(device, stream, [stage](ThreadPool& pool) {
    pool.parallel_for(stage.row_count(), [&](int64_t row) { return_row(stage, row); });
  });
}

void launch(Device& device, Stream stream, const SumStage& stage) {
  enqueue_loop(device, stream, stage, stage.num_tokens, sum_token);
}

void launch(Device& device, Stream stream, const ClearStage& stage) {
  enqueue_loop(device, stream, stage, stage.num_rows, clear_row);
}

}  // namespace shunt::cpu
