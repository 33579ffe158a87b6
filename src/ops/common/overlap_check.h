// The memory that one call touches. What it writes must overlap neither what it reads nor anything else that it writes.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/base/arguments.h"
#include "core/formats/formats.h"
#include "ops/common/workspace.h"

namespace shunt {

// Each addition is checked against all before it. A null operand is absent.
class OverlapCheck {
 public:
  OverlapCheck() = default;
  explicit OverlapCheck(const Workspace& workspace) {
    writes("workspace", static_cast<const std::byte*>(workspace.data), static_cast<int64_t>(workspace.bytes));
  }

  template <class... Operand>
  OverlapCheck& reads(std::string_view name, const Operand&... operand) {
    add(name, /*written=*/false, operand...);
    return *this;
  }

  template <class... Operand>
  OverlapCheck& writes(std::string_view name, const Operand&... operand) {
    add(name, /*written=*/true, operand...);
    return *this;
  }

 private:
  // The layer has the most: eight matrices of up to four arrays, and two dozen more.
  static constexpr size_t kMaxRegions = 64;

  template <class T>
  void add(std::string_view name, bool written, const T* array, int64_t count) {
    add({.name = name, .data = array, .row_bytes = count * static_cast<int64_t>(sizeof(T))}, written);
  }
  void add(std::string_view name, bool written, const Matrix& matrix, int64_t rows, int64_t width);
  void add(std::string_view name, bool written, const EncodedRows& encoded, int64_t rows, int64_t width);
  void add(std::string_view name, bool written, const Weights& weights, int64_t experts, int64_t n, int64_t k);
  void add(std::string_view name, bool written, Region region) {
    region.name = name;
    add(region, written);
  }
  void add(const Region& region, bool written);

  std::array<Region, kMaxRegions> regions_;  // those written from the front, those read from the back
  size_t num_written_ = 0;
  size_t num_read_ = 0;
};

}  // namespace shunt
