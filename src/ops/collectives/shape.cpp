#include "ops/collectives/shape.h"

#include <algorithm>

namespace shunt {

int64_t bounded_product(int64_t a, int64_t b, std::string_view name) {
  require(b == 0 || a <= kMaxTensorBytes / b, "{} makes a tensor of more than {} bytes", name, kMaxTensorBytes);
  return a * b;
}

bool check_apart_or_in_place(const Region& whole, const Region& part, std::optional<int64_t> offset) {
  const auto distance =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(part.data) - reinterpret_cast<uintptr_t>(whole.data));
  if (offset == distance) return true;
  if (whole.row_bytes == 0 || part.row_bytes == 0 || distance >= whole.row_bytes || distance <= -part.row_bytes) {
    return false;
  }
  fail(SHUNT_ERROR_INVALID_ARGUMENT, "{} at {} overlaps {} at {}; {}", part.name, part.data, whole.name, whole.data,
       offset ? text("in place, it must start {} bytes into it", *offset)
              : text("it cannot be in place, because its place there is not contiguous"));
}

Shape Shape::read(const int64_t* extents, int32_t num_dims, int64_t element_bytes, std::string_view name) {
  check_range(num_dims, 1, SHUNT_MAX_DIMS, "desc.num_dims");
  check_pointer(extents, alignof(int64_t), name);
  Shape shape{num_dims};
  int64_t bytes = element_bytes;
  for (int dim = 0; dim < num_dims; ++dim) {
    require(extents[dim] >= 0, "{}[{}] is {}; it must not be negative", name, dim, extents[dim]);
    bytes = bounded_product(bytes, std::max<int64_t>(extents[dim], 1), name);
    shape.extents[dim] = extents[dim];
  }
  return shape;
}

int Shape::checked_dim(int32_t dim, std::string_view name) const {
  check_range(dim, -num_dims, num_dims - 1, name, "it is one of num_dims, counted from the end if negative");
  return dim < 0 ? dim + num_dims : dim;
}

int64_t Shape::elements(int first, int end) const {
  int64_t count = 1;
  for (int dim = first; dim < end; ++dim) count *= extents[dim];
  return count;
}

void Shape::append_to(std::vector<Setting>& settings) const {
  static constexpr std::array<const char*, SHUNT_MAX_DIMS> kNames = {"shape[0]", "shape[1]", "shape[2]", "shape[3]",
                                                                     "shape[4]", "shape[5]", "shape[6]", "shape[7]"};
  settings.push_back({"num_dims", num_dims});
  for (int dim = 0; dim < SHUNT_MAX_DIMS; ++dim) settings.push_back({kNames[dim], extents[dim]});
}

}  // namespace shunt
