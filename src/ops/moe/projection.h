// One matrix that multiplies every token.
#pragma once

#include "ops/moe/gemm_rows.h"

namespace shunt {

class Projection {
 public:
  struct Shape {
    Format format;
    int32_t n = 0;
    int32_t k = 0;
    int32_t max_rows = 0;
    bool is_batch_invariant = false;
  };

  Projection() = default;
  Projection(const Shape& shape, WorkspaceLayout& layout);

  // Queues output = input * matrix^T + bias, and returns the input as the GEMM read it.
  EncodedRows run(const Queue& queue, const Matrix& input, int32_t rows, const Weights& matrix, const Matrix& output,
                  const Workspace& workspace) const;

 private:
  PackedRows inputs(int64_t rows) const { return {shape_.format.activations(), rows, shape_.k}; }
  int64_t part_bytes(int64_t rows) const { return rows * shape_.n * bytes_of(SHUNT_DTYPE_F32); }

  Shape shape_;
  int64_t parts_bytes_ = 0;
  Place<std::byte> inputs_;
  Place<std::byte> parts_;  // of a split K
};

}  // namespace shunt
