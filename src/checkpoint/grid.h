// A matrix of numbers as it lies in a mapped file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace shunt::checkpoint {

// The first three are as in shunt_dtype.
enum class Element : uint8_t { kBf16, kF16, kF32, kE4m3, kE8m0, kE2m1, kI32 };

int bits_of(Element element);

// A strided view, at any alignment. E2M1 elements are packed along the rows. A stride of 0 repeats an element.
struct Grid {
  const std::byte* data = nullptr;
  Element element = Element::kBf16;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;  // both in bytes
  int64_t column_stride = 0;

  // The `index`th of the dense [rows, columns] matrices that make up `bytes`.
  static Grid within(std::span<const std::byte> bytes, Element element, int64_t rows, int64_t columns,
                     int64_t index = 0);

  Grid transposed() const { return {data, element, columns, rows, column_stride, row_stride}; }
  Grid select_rows(int64_t first, int64_t count, int64_t step = 1) const;
  bool is_empty() const { return data == nullptr; }
  bool is_dense() const;

  const std::byte* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  void read_row(int64_t row, std::span<float> values) const;
  std::vector<float> to_floats() const;
  // Writes the elements unchanged, as a dense matrix.
  void copy_to(std::byte* destination) const;
  // The bytes from the first element to the last.
  std::span<const std::byte> extent() const;
  // Takes the elements out of the resident set. They stay readable.
  void release() const;
};

}  // namespace shunt::checkpoint
