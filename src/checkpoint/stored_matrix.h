// A weight matrix as it lies in a mapped file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/safetensors.h"
#include "core/formats/formats.h"

namespace shunt::checkpoint {

enum class Element : uint8_t { kBf16, kF16, kF32, kE4m3, kE8m0, kE2m1 };  // the first three as in shunt_dtype

// A strided view, at any alignment. E2M1 elements are packed along the rows.
struct Grid {
  const std::byte* data = nullptr;
  Element element = Element::kBf16;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;  // both in bytes
  int64_t column_stride = 0;

  // The `index`th of the dense [rows, columns] matrices that make up `tensor`.
  static Grid within(const StoredTensor& tensor, Element element, int64_t rows, int64_t columns, int64_t index = 0);

  Grid transposed() const { return {data, element, columns, rows, column_stride, row_stride}; }
  Grid select_rows(int64_t first, int64_t count, int64_t step = 1) const;

  void read_row(int64_t row, std::span<float> values) const;
  std::vector<float> to_floats() const;
  // From the first element to the last.
  std::span<const std::byte> extent() const;
};

struct StoredMatrix {
  Grid codes;   // [n, k]
  Grid scales;  // of E4M3 and E2M1 codes
  Grid bias;    // [n, 1], or empty

  // BF16 stands for F16 and F32 too.
  Format format() const;
  // Whether the codes are `format`'s, dense, so that they can be copied.
  bool is_stored_as(Format format) const;
  // With FP8, `first` is a multiple of 128 and `step` is 1.
  StoredMatrix select_rows(int64_t first, int64_t count, int64_t step = 1) const;
  // Codes times scales.
  void read_row(int64_t row, std::span<float> values) const;
};

}  // namespace shunt::checkpoint
