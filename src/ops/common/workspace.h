// The caller's scratch memory, and the places that a plan lays out in it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/arguments.h"
#include "core/formats/formats.h"

namespace shunt {

constexpr int kWorkspaceAlignment = 256;

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;

  // Cut to what a plan needs.
  Workspace checked(size_t needed) const {
    require(bytes >= needed, "workspace_bytes is {}; the plan needs {}", bytes, needed);
    if (needed > 0) check_pointer(data, kWorkspaceAlignment, "workspace");
    return {data, needed};
  }
};

// An array in the workspace.
template <class T>
struct Place {
  int64_t offset = 0;

  T* in(const Workspace& workspace) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(workspace.data) + offset);
  }
};

class WorkspaceLayout {
 public:
  template <class T>
  Place<T> add(int64_t count) {
    const Place<T> place{bytes_};
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kWorkspaceAlignment);
    return place;
  }

  size_t bytes() const { return static_cast<size_t>(bytes_); }

 private:
  int64_t bytes_ = 0;
};

// Rows as the GEMM reads them fastest: dense codes, then each block's scales for all rows together.
struct PackedRows {
  Format format;
  int64_t rows = 0;
  int64_t width = 0;

  int64_t code_bytes() const { return round_up(rows * format.code_bytes(width), kWorkspaceAlignment); }
  int64_t bytes() const { return code_bytes() + rows * format.blocks(width) * format.scale_bytes(); }

  EncodedRows at(std::byte* data) const {
    return {.data = data,
            .stride_bytes = format.code_bytes(width),
            .scales = format.has_scales() ? data + code_bytes() : nullptr,
            .scale_row_bytes = format.scale_bytes(),
            .scale_block_bytes = rows * format.scale_bytes(),
            .format = format};
  }

  // With each row's scales together instead, for a GEMM that gathers.
  EncodedRows by_row_at(std::byte* data) const {
    EncodedRows encoded = at(data);
    encoded.scale_row_bytes = format.blocks(width) * format.scale_bytes();
    encoded.scale_block_bytes = format.scale_bytes();
    return encoded;
  }
};

inline Matrix dense_matrix(void* data, int64_t width, shunt_dtype dtype) {
  return {static_cast<std::byte*>(data), width * bytes_of(dtype), dtype};
}

}  // namespace shunt
