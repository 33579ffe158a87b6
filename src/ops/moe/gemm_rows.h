// Unscaled rows as the A of a GEMM: the rows themselves if they can serve, and otherwise an encoded copy.
#pragma once

#include <cstdint>

#include "ops/common/queue.h"
#include "ops/common/workspace.h"
#include "ops/moe/roles.h"

namespace shunt {

// A gathering GEMM keeps the stride in 32 bits.
inline bool serves_as(const Matrix& rows, Format format) {
  return format.id == SHUNT_FORMAT_BF16 && rows.dtype == SHUNT_DTYPE_BF16 && rows.stride_bytes <= UINT32_MAX;
}

struct GemmRows {
  EncodedRows rows;
  EncodeParams encode;  // has no tokens if nothing need be launched

  // `room` has `shape.bytes()`.
  static GemmRows of(const Matrix& input, const PackedRows& shape, std::byte* room) {
    if (serves_as(input, shape.format)) return {{.data = input.data, .stride_bytes = input.stride_bytes}};
    const EncodedRows rows = shape.at(room);
    return {rows,
            {.input = input,
             .num_tokens = static_cast<int32_t>(shape.rows),
             .roles = unsplit_roles(static_cast<int32_t>(shape.width)),
             .rows = rows}};
  }

  void prepare(const Queue& queue) const {
    if (encode.num_tokens > 0) queue.push(encode);
  }
};

}  // namespace shunt
