// The C API in C++ terms: statuses become exceptions, and handles have owners.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "capi.h"
#include "support/errors.h"

namespace shunt::cli {

using Bytes = std::vector<uint8_t>;

struct LibraryError : std::runtime_error {
  explicit LibraryError(shunt_status status) : std::runtime_error(shunt_last_error()), status(status) {}

  shunt_status status;
};

inline void check(shunt_status status) {
  if (status != SHUNT_OK) throw LibraryError(status);
}

inline std::string library_version() {
  const int32_t version = shunt_version();
  return text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

template <class T>
T sized(T fields = {}) {
  fields.struct_size = sizeof(T);
  return fields;
}

// Returns the struct that `function` fills in through its last argument.
template <class T, class Function, class... Arguments>
T query(Function function, Arguments... arguments) {
  T answer = sized<T>();
  check(function(arguments..., &answer));
  return answer;
}

// In the order of their constants.
inline std::vector<std::string> format_names() {
  std::vector<std::string> names;
  auto info = sized<shunt_format_info>();
  for (shunt_format format = 0; shunt_format_query(format, &info) == SHUNT_OK; ++format) names.emplace_back(info.name);
  return names;
}

// Owns a handle. The constructor takes the function that creates it: Event event(shunt_event_create, context);
template <class T, void (*kDestroy)(T*)>
class Owned {
 public:
  Owned() = default;
  template <class... Parameters, class... Arguments>
  explicit Owned(shunt_status (*create)(Parameters...), Arguments... arguments) {
    T* created = nullptr;
    check(create(arguments..., &created));
    handle_.reset(created);
  }

  T* get() const { return handle_.get(); }

 private:
  std::unique_ptr<T, void (*)(T*)> handle_{nullptr, kDestroy};
};

using Buffer = Owned<shunt_buffer, shunt_buffer_destroy>;
using Checkpoint = Owned<shunt_checkpoint, shunt_checkpoint_destroy>;
using Context = Owned<shunt_context, shunt_context_destroy>;
using Event = Owned<shunt_event, shunt_event_destroy>;
using Graph = Owned<shunt_graph, shunt_graph_destroy>;
using Layer = Owned<shunt_layer, shunt_layer_destroy>;
using Mesh = Owned<shunt_mesh, shunt_mesh_destroy>;
using Plan = Owned<shunt_plan, shunt_plan_destroy>;
using Tensor = Owned<shunt_tensor, shunt_tensor_destroy>;

// The geometry of a format, as the library gives it.
struct Format : shunt_format_info {
  explicit Format(shunt_format id) : shunt_format_info(query<shunt_format_info>(shunt_format_query, id)), id(id) {}

  int64_t code_bytes(int64_t elements) const { return elements * code_bits / 8; }
  int64_t blocks(int64_t width) const { return block_width > 0 ? (width + block_width - 1) / block_width : 0; }
  int64_t scale_row_bytes(int64_t width) const { return blocks(width) * scale_bytes; }

  shunt_format id;
};

// The bytes of one dense weight matrix.
struct MatrixBytes {
  MatrixBytes(shunt_format format, int64_t n, int64_t k) {
    check(shunt_weights_query_bytes(format, n, k, &codes, &scales));
  }

  size_t codes = 0;
  size_t scales = 0;
};

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

template <class T>
std::vector<T> rows_of(const std::vector<T>& matrix, Range rows, int64_t width) {
  return {matrix.begin() + rows.first * width, matrix.begin() + rows.end() * width};
}

// Returns a rank's part of `total` tokens, rows or slots. With `unit_numel` 0, it partitions `total` elements flat.
inline Range share_of(int64_t total, int rank, int num_ranks, int64_t unit_numel = 1,
                      shunt_dtype dtype = SHUNT_DTYPE_BF16) {
  const auto desc = sized<shunt_partition_desc>(
      {.axis_size = total, .unit_numel = unit_numel, .num_ranks = num_ranks, .dtype = dtype});
  const auto part = query<shunt_partition_info>(shunt_partition_query, &desc, rank, 0);
  return {part.rank_start, part.rank_num_elements};
}

}  // namespace shunt::cli
