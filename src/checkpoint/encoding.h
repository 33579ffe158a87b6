// How one stack of matrices is held once it is loaded.
#pragma once

#include <span>

#include "checkpoint/stored_matrix.h"

namespace shunt::checkpoint {

struct Encoding {
  Format format;
  shunt_dtype scale_dtype = SHUNT_DTYPE_BF16;  // these two are INT4's
  bool has_zero_points = false;
};

// The encoding in `format` that changes `matrices` least. For INT4 it may read their scales and zero points, and it
// refuses a matrix whose groups are scattered.
Encoding choose_encoding(Format format, std::span<const StoredMatrix> matrices);

}  // namespace shunt::checkpoint
