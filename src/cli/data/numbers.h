// The number formats on the host, for making inputs and for checking the library's results apart from its own code.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/library.h"

namespace shunt::cli {

using Floats = std::vector<float>;

constexpr int64_t bytes_of(shunt_dtype dtype) { return dtype == SHUNT_DTYPE_F32 ? 4 : 2; }

// To nearest, ties to even.
Bytes narrow(std::span<const float> values, shunt_dtype dtype);
Floats widen(std::span<const std::byte> bytes, shunt_dtype dtype);

// What is left of a row once it has been encoded as activations: in FP8 for that format, else in BF16.
Floats rounded_row(std::span<const float> row, shunt_format format);

struct Encoding {
  shunt_format format = SHUNT_FORMAT_BF16;

  int64_t code_bytes(int64_t elements) const;
  int64_t scale_bytes() const { return format == SHUNT_FORMAT_FP8 ? 4 : 1; }
  int64_t block() const;
  int64_t blocks(int64_t width) const { return format == SHUNT_FORMAT_BF16 ? 0 : (width + block() - 1) / block(); }

  Floats widen_codes(std::span<const std::byte> codes) const;
  Floats widen_scales(std::span<const std::byte> scales) const;
  // Multiplies each block of a row by its scale.
  void apply_scales(std::span<float> row, std::span<const float> scales) const;
};

// Returns |got - expected| / |expected| in Euclidean norms. Throws if that is above `tolerance`, or if one element is
// off by five times what the tolerance allows an average one.
double check_row(std::span<const float> got, std::span<const float> expected, double tolerance,
                 const std::string& what);

// Up to `most` indices below `count`, evenly spread, with the first and the last.
std::vector<int64_t> sample(int64_t count, int64_t most);

}  // namespace shunt::cli
