// Reading and checking what callers pass. Every refusal names the argument, its value and the limit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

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

void check_range(int64_t value, int64_t low, int64_t high, std::string_view name);
void check_multiple(int64_t value, int64_t multiple, std::string_view name);
// Every enum of the ABI counts from 0 to its `last` constant.
void check_enum(int32_t value, int32_t last, std::string_view name);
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
