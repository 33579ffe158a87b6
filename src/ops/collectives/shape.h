// The shapes that collectives take.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "capi.h"
#include "core/base/arguments.h"
#include "transport/connect/plan_settings.h"

namespace shunt {

// Far above any memory, and far enough below 2^63 that a size times the ranks does not overflow.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 47;

// `a * b`, refused if it is above kMaxTensorBytes. Neither is negative.
int64_t bounded_product(int64_t a, int64_t b, std::string_view name);

// Returns whether `part` lies in its place, `offset` bytes into `whole`, and refuses any other overlap. There is no
// offset where that place is not contiguous.
bool check_apart_or_in_place(const Region& whole, const Region& part, std::optional<int64_t> offset);

struct Shape {
  int num_dims = 0;
  std::array<int64_t, SHUNT_MAX_DIMS> extents{};

  // Refuses negative extents, and tensors of more than kMaxTensorBytes even if an extent of 0 would empty them.
  static Shape read(const int64_t* extents, int32_t num_dims, int64_t element_bytes, std::string_view name);

  // A dimension that may count from the end, as one that counts from 0.
  int checked_dim(int32_t dim, std::string_view name) const;
  // Of dimensions [first, end).
  int64_t elements(int first, int end) const;
  void append_to(std::vector<Setting>& settings) const;
};

}  // namespace shunt
