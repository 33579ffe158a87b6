// A weight matrix as it lies in a mapped file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/formats/formats.h"

namespace shunt::checkpoint {

enum class Element : uint8_t { kBf16, kF16, kF32, kE4m3, kE8m0, kE2m1 };  // the first three as in shunt_dtype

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
  bool is_dense() const;

  void read_row(int64_t row, std::span<float> values) const;
  std::vector<float> to_floats() const;
  // Writes the elements unchanged, as a dense matrix.
  void copy_to(std::byte* destination) const;
  // The bytes from the first element to the last.
  std::span<const std::byte> extent() const;
};

struct StoredMatrix {
  const std::string* path = nullptr;  // the file and the tensor that hold the codes
  std::string_view name;
  Format format;                      // the one that holds these values; BF16 stands for F16 and F32 too
  Grid codes;                         // [n, k]
  Grid scales;                        // [ceil(n / scale_rows), format.blocks(k)], or empty
  int64_t scale_rows = 1;             // rows of codes that share a row of scales
  Grid stored_tensor_scale;           // [1, 1], or empty
  bool tensor_scale_divides = false;  // as compressed-tensors stores it
  Grid bias;                          // [n, 1], or empty
  bool is_lenient = false;            // version 1.0 read this matrix; see Family::is_lenient

  // Whether the codes and scales are those of `wanted`, so that they are copied and not converted.
  bool is_stored_as(Format wanted) const;
  // Whether the rows from `first` on, at this step, still fall into blocks of `scale_rows`.
  bool can_select_rows(int64_t first, int64_t step) const;
  StoredMatrix select_rows(int64_t first, int64_t count, int64_t step = 1) const;

  // The factor on the whole matrix, which is 1 if it has none.
  float tensor_scale() const;
  // Writes the scales as `format` holds them, dense.
  void copy_scales_to(std::byte* destination) const;
  // Reads the weights' values: the codes times all their scales.
  void read_row(int64_t row, std::span<float> values) const;
};

}  // namespace shunt::checkpoint
