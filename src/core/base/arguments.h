// Reading and checking what callers pass. Every refusal names the argument, its value, the limit and, unless it is
// plain, the reason for that limit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/base/enum_names.h"
#include "core/base/error.h"

namespace shunt {

// The ABI's size rule: a shorter struct reads as zero-extended; a longer one must have a zero tail.
void read_sized(const void* source, void* known, size_t known_size, std::string_view name);
// Fills as much of the caller's struct as it declared, zeroes what is unknown here, and keeps its struct_size.
void write_sized(const void* known, size_t known_size, void* destination, std::string_view name);

template <class T>
T read_struct(const T* source, std::string_view name) {
  T known{};
  read_sized(source, &known, sizeof known, name);
  if constexpr (requires { known.reserved; }) {
    require(known.reserved == 0, "{}.reserved is {}; it must be 0", name, known.reserved);
  }
  return known;
}

// Null reads as all defaults.
template <class T>
T read_optional_struct(const T* source, std::string_view name) {
  return source != nullptr ? read_struct(source, name) : T{};
}

template <class T>
void write_struct(const T& known, T* destination, std::string_view name) {
  write_sized(&known, sizeof known, destination, name);
}

template <class T>
T& not_null(T* pointer, std::string_view name) {
  require(pointer != nullptr, "{} is null", name);
  return *pointer;
}

// Give a `reason` wherever the limit follows from another argument, or is not a plain constant of the API.
void check_range(int64_t value, int64_t low, int64_t high, std::string_view name, std::string_view reason = {});
void check_multiple(int64_t value, int64_t multiple, std::string_view name, std::string_view reason = {});
void check_enum(int32_t value, const EnumNames& names, std::string_view name);
// The tokens or rows of one call, against what the plan has room for.
void check_planned(int64_t value, int64_t planned, std::string_view name);
void check_aligned(const void* pointer, size_t alignment, std::string_view name);  // null passes
void check_pointer(const void* pointer, size_t alignment, std::string_view name);  // null does not

// Memory that a call reads or writes: `rows` runs of `row_bytes`, `stride_bytes` apart.
struct Region {
  std::string_view name;
  const void* data = nullptr;
  int64_t row_bytes = 0;
  int64_t rows = 1;
  int64_t stride_bytes = 0;
};

// Regions of one stride may interleave, as two column ranges of one matrix do.
void check_apart(const Region& a, const Region& b);

}  // namespace shunt
