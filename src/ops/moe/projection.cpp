#include "ops/moe/projection.h"

#include <algorithm>

#include "ops/gemm/config.h"

namespace shunt {
namespace {

// One matrix gives a small batch too few tiles to fill the GPU, so K is split. The parts of such a batch fit in this.
constexpr int64_t kMostPartsBytes = int64_t{16} << 20;

}  // namespace

Projection::Projection(const Shape& shape, WorkspaceLayout& layout)
    : shape_(shape),
      parts_bytes_(shape.is_batch_invariant ? 0 : std::min(kMostPartsBytes, kMaxSplitK * part_bytes(shape.max_rows))),
      inputs_(layout.add<std::byte>(inputs(shape.max_rows).bytes())),
      parts_(layout.add<std::byte>(parts_bytes_)) {}

EncodedRows Projection::run(const Queue& queue, const Matrix& input, int32_t rows, const Weights& matrix,
                            const Matrix& output, const Workspace& workspace) const {
  const GemmRows a = GemmRows::of(input, inputs(rows), inputs_.in(workspace));
  const auto max_split_k = static_cast<int32_t>(std::clamp<int64_t>(parts_bytes_ / part_bytes(rows), 1, kMaxSplitK));
  GemmConfig config = choose_gemm_config({.format = shape_.format,
                                          .n = shape_.n,
                                          .k = shape_.k,
                                          .expected_rows = rows,
                                          .most_rows = rows,
                                          .max_split_k = max_split_k},
                                         queue.device().info());
  config.is_batch_invariant = shape_.is_batch_invariant;
  const Matrix parts = dense_matrix(parts_.in(workspace), shape_.n, SHUNT_DTYPE_F32);
  GemmParams gemm{{.a = a.rows, .b = matrix, .linear = {.c = config.split_k > 1 ? parts : output, .part_rows = rows}},
                  config,
                  Groups::dense(rows, shape_.n, shape_.k)};
  gemm.groups.split_k = config.split_k;

  a.prepare(queue);
  queue.push(gemm);
  if (config.split_k > 1) {
    queue.push(SumParams{.num_tokens = rows,
                         .hidden = shape_.n,
                         .parts = config.split_k,
                         .part_rows = rows,
                         .pick_limit = rows,
                         .rows = parts,
                         .output = output});
  }
  return a.rows;
}

}  // namespace shunt
