// A weight matrix as it lies in a mapped file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/grid.h"
#include "checkpoint/nibbles.h"
#include "core/formats/formats.h"

namespace shunt::checkpoint {

constexpr int64_t kWhole = 2 * int64_t{SHUNT_MAX_WIDTH};  // a block as long as any matrix, fused ones included

// The type of a format's scales. `half` is the choice that INT4 leaves, BF16 or F16.
Element scale_element(Format format, shunt_dtype half);

// A part that a matrix lacks is empty.
struct StoredMatrix {
  const std::string* path = nullptr;  // the file and the tensor that hold the codes
  std::string_view name;
  int64_t n = 0;
  int64_t k = 0;
  Format format;  // the one that holds these values; BF16 stands for F16 and F32 too

  Grid codes;          // [n, k], unless they are INT4
  Nibbles int4_codes;  // [n, k]
  Grid scales;         // one for each block of scale_rows x scale_columns codes
  int64_t scale_rows = 1;
  int64_t scale_columns = kWhole;
  bool has_power_of_two_scales = false;
  Nibbles zero_points;                // one for each scale
  Grid column_groups;                 // [1, k], which must say what scale_columns does
  Grid stored_tensor_scale;           // [1, 1]
  bool tensor_scale_divides = false;  // as compressed-tensors stores it
  Grid bias;                          // [n, 1]
  bool is_lenient = false;            // version 1.0 read this matrix; see Family::is_lenient

  // Whether `wanted` is this matrix's format, or takes its codes as they are, with its scales repeated.
  bool fits(Format wanted) const;
  // The same, but F16 and F32 codes do not count, since they are rounded.
  bool is_copied_to(Format wanted) const;
  // Whether the rows from `first` on, at this step, still fall into blocks of `scale_rows`.
  bool can_select_rows(int64_t first, int64_t step) const;
  StoredMatrix select_rows(int64_t first, int64_t count, int64_t step = 1) const;

  // The factor on the whole matrix, which is 1 if it has none.
  float tensor_scale() const;
  // Reads the weights' values: the codes, less their zero points, times all their scales.
  void read_row(int64_t row, std::span<float> values) const;

  // These are for a format that the matrix is copied to, and write dense arrays.
  const std::byte* dense_codes() const;  // null if they are not stored so
  void copy_codes_to(std::byte* destination) const;
  void copy_scales_to(std::byte* destination, Format wanted, Element element) const;
  void copy_zero_points_to(std::byte* destination, Format wanted) const;

  // Starts reading the matrix from the disk.
  void fetch() const;
  // Takes the matrix out of the resident set. It stays readable.
  void release() const;
};

}  // namespace shunt::checkpoint
