#include "core/base/arguments.h"

#include <algorithm>
#include <cstring>

namespace shunt {
namespace {

// Far above any struct of the ABI, so an uninitialised size is refused before its tail is read.
constexpr size_t kMaxStructSize = 4096;

size_t declared_size(const void* pointer, std::string_view name) {
  check_pointer(pointer, alignof(size_t), name);
  size_t size = 0;
  std::memcpy(&size, pointer, sizeof size);
  require(size >= sizeof size && size <= kMaxStructSize && size % sizeof(int32_t) == 0,
          "{}.struct_size is {}; set it to the size of the struct", name, size);
  return size;
}

[[noreturn]] void refuse(std::string_view name, int64_t value, std::string_view allowed, std::string_view reason) {
  fail(SHUNT_ERROR_INVALID_ARGUMENT, "{} is {}; it must be {}{}{}", name, value, allowed,
       reason.empty() ? "" : ", because ", reason);
}

uintptr_t begin_of(const Region& region) { return reinterpret_cast<uintptr_t>(region.data); }

uintptr_t end_of(const Region& region) {
  return begin_of(region) + static_cast<uintptr_t>((region.rows - 1) * region.stride_bytes + region.row_bytes);
}

bool is_empty(const Region& region) { return region.data == nullptr || region.rows <= 0 || region.row_bytes <= 0; }

bool interleave(const Region& low, const Region& high) {
  if (low.stride_bytes != high.stride_bytes || low.stride_bytes == 0) return false;
  const auto column = static_cast<int64_t>((begin_of(high) - begin_of(low)) % low.stride_bytes);
  return column >= low.row_bytes && column + high.row_bytes <= low.stride_bytes;
}

}  // namespace

void read_sized(const void* source, void* known, size_t known_size, std::string_view name) {
  const size_t size = declared_size(source, name);
  const auto* bytes = static_cast<const unsigned char*>(source);
  for (size_t at = known_size; at < size; ++at) {
    if (bytes[at] != 0) {
      fail(SHUNT_ERROR_UNSUPPORTED, "{}.struct_size is {} and byte {} is set, but this version knows only {} bytes",
           name, size, at, known_size);
    }
  }
  std::memcpy(known, source, std::min(size, known_size));
}

void write_sized(const void* known, size_t known_size, void* destination, std::string_view name) {
  const size_t size = declared_size(destination, name);
  std::memset(destination, 0, size);
  std::memcpy(destination, known, std::min(size, known_size));
  std::memcpy(destination, &size, sizeof size);
}

void check_range(int64_t value, int64_t low, int64_t high, std::string_view name, std::string_view reason) {
  if (value >= low && value <= high) return;
  refuse(name, value, low == high ? text("{}", low) : text("from {} to {}", low, high), reason);
}

void check_multiple(int64_t value, int64_t multiple, std::string_view name, std::string_view reason) {
  if (value % multiple != 0) refuse(name, value, text("a multiple of {}", multiple), reason);
}

void check_enum(int32_t value, const EnumNames& names, std::string_view name) {
  if (names.of(value) != nullptr) return;
  std::string known;
  for (const auto& constant : names.constants) {
    if (constant.second != nullptr) known += text("{}{}", known.empty() ? "one of " : ", ", constant.second);
  }
  refuse(name, value, known, {});
}

void check_planned(int64_t value, int64_t planned, std::string_view name) {
  check_range(value, 0, planned, name, "the plan was made for no more");
}

void check_aligned(const void* pointer, size_t alignment, std::string_view name) {
  require(reinterpret_cast<uintptr_t>(pointer) % alignment == 0, "{} is {}; it must be aligned to {} bytes", name,
          pointer, alignment);
}

void check_pointer(const void* pointer, size_t alignment, std::string_view name) {
  require(pointer != nullptr, "{} is null", name);
  check_aligned(pointer, alignment, name);
}

void check_apart(const Region& a, const Region& b) {
  if (is_empty(a) || is_empty(b)) return;
  const bool a_first = begin_of(a) <= begin_of(b);
  const Region& low = a_first ? a : b;
  const Region& high = a_first ? b : a;
  require(end_of(low) <= begin_of(high) || interleave(low, high), "{} at {} overlaps {} at {}", a.name, a.data, b.name,
          b.data);
}

}  // namespace shunt
