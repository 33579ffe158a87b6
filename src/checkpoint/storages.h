// The ways that checkpoints store a weight matrix. A matrix's own tensors tell which it is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"
#include "checkpoint/stored_matrix.h"

namespace shunt::checkpoint {

// One [n, k] matrix, as the config implies it.
struct MatrixPlace {
  std::string name;  // of its tensor when unquantised: "experts.3.up_proj.weight" or "experts.down_proj"
  int64_t n = 0;
  int64_t k = 0;
  std::optional<int64_t> expert;  // with it, every tensor of the matrix is stacked over all experts
  bool is_transposed = false;     // stored as [k, n], unless its codes have four bits
};

// Checks the type and shape of each of the matrix's tensors, and reads none of their data.
StoredMatrix find_matrix(TensorStore& tensors, const ModelConfig& config, const MatrixPlace& place);

// Refuses a format that cannot hold the model's widths.
void check_widths(const ModelConfig& config, Format format);

}  // namespace shunt::checkpoint
