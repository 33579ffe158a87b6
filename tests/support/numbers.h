// The number formats, written from their definitions and apart from the library's own, and tables of F64 values.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "capi.h"

namespace shunt::test {

using Bytes = std::vector<uint8_t>;

// A sign bit, a biased exponent with subnormals, and a mantissa. With no exponent it is an integer, stored with half
// its range added.
struct FloatType {
  enum class Top : uint8_t { kIeee, kOneNan, kFinite };  // what the highest codes mean

  int exponent_bits;
  int mantissa_bits;
  Top top;

  int bits() const { return 1 + exponent_bits + mantissa_bits; }
  double largest() const;
  double decode(uint32_t code) const;
  // To nearest, ties to even. A type with no infinity saturates.
  uint32_t encode(double value) const;
  double round(double value) const { return decode(encode(value)); }
  // The most that rounding can change a number of this magnitude, or of a smaller one.
  double rounding_error(double magnitude) const;
};

constexpr FloatType kF32{8, 23, FloatType::Top::kIeee};
constexpr FloatType kF16{5, 10, FloatType::Top::kIeee};
constexpr FloatType kBf16{8, 7, FloatType::Top::kIeee};
constexpr FloatType kE4m3{4, 3, FloatType::Top::kOneNan};
constexpr FloatType kE2m1{2, 1, FloatType::Top::kFinite};
constexpr FloatType kInt4{0, 3, FloatType::Top::kFinite};

constexpr shunt_dtype kDtypes[] = {SHUNT_DTYPE_BF16, SHUNT_DTYPE_F16, SHUNT_DTYPE_F32};
constexpr shunt_format kFormats[] = {SHUNT_FORMAT_BF16,     SHUNT_FORMAT_FP8,      SHUNT_FORMAT_MXFP8,
                                     SHUNT_FORMAT_MXFP4,    SHUNT_FORMAT_NVFP4,    SHUNT_FORMAT_FP8_ROW,
                                     SHUNT_FORMAT_INT4_G32, SHUNT_FORMAT_INT4_G64, SHUNT_FORMAT_INT4_G128};
constexpr shunt_format kInt4Formats[] = {SHUNT_FORMAT_INT4_G32, SHUNT_FORMAT_INT4_G64, SHUNT_FORMAT_INT4_G128};
constexpr shunt_format kPackedFormats[] = {SHUNT_FORMAT_MXFP4_PACKED,     SHUNT_FORMAT_NVFP4_PACKED,
                                           SHUNT_FORMAT_INT4_G32_PACKED,  SHUNT_FORMAT_INT4_G64_PACKED,
                                           SHUNT_FORMAT_INT4_G128_PACKED, SHUNT_FORMAT_MXFP4_W4A8,
                                           SHUNT_FORMAT_NVFP4_W4A8,       SHUNT_FORMAT_INT4_G32_W4A8,
                                           SHUNT_FORMAT_INT4_G64_W4A8,    SHUNT_FORMAT_INT4_G128_W4A8};
constexpr shunt_format kLastFormat = SHUNT_FORMAT_INT4_G128_W4A8;

constexpr bool is_packed(shunt_format format) { return format >= kPackedFormats[0]; }
constexpr bool is_w4a8(shunt_format format) { return format >= SHUNT_FORMAT_MXFP4_W4A8; }
// What a packed format is made from; any other gives itself.
shunt_format stored_format(shunt_format format);

FloatType type_of(shunt_dtype dtype);
int bytes_of(shunt_dtype dtype);
std::string dtype_name(shunt_dtype dtype);
std::string format_name(shunt_format format);

// Whether a format takes the case at `index`. INT4's group sizes share their kernels, so they take the cases in turn.
// So do the three kinds of code within each packed form, unless SHUNT_TEST_EVERY_FORMAT is set.
bool takes_case(shunt_format format, size_t index);

// A copy of each test case for each format, whose name then starts with the format's.
template <class Case>
std::vector<Case> for_each_format(const std::vector<Case>& shapes) {
  std::vector<Case> cases;
  for (shunt_format format = 0; format <= kLastFormat; ++format) {
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (!takes_case(format, index)) continue;
      const Case& shape = shapes[index];
      Case& added = cases.emplace_back(shape);
      added.name = format_name(format) + "_" + shape.name;
      added.format = format;
    }
  }
  return cases;
}

// The same without the formats that are for weights only.
template <class Case>
std::vector<Case> for_each_activation_format(const std::vector<Case>& shapes) {
  std::vector<Case> cases = for_each_format(shapes);
  std::erase_if(cases, [](const Case& param) { return param.format > SHUNT_FORMAT_NVFP4; });
  return cases;
}

struct Table {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> values;

  Table() = default;
  Table(int64_t rows, int64_t columns, double value = 0.0);
  Table(const std::vector<std::vector<double>>& nested);  // NOLINT(google-explicit-constructor)

  double* operator[](int64_t row) { return values.data() + row * columns; }
  const double* operator[](int64_t row) const { return values.data() + row * columns; }

  Table slice(int64_t first_row, int64_t count) const;
  void fill_row(int64_t row, double value);
  void paste(int64_t first_row, const Table& part);
  void append(const Table& part);
};

Table rounded(Table table, shunt_dtype dtype);
// Both are dense.
Bytes to_bytes(const Table& table, shunt_dtype dtype);
Table from_bytes(const void* data, int64_t rows, int64_t columns, shunt_dtype dtype);

}  // namespace shunt::test
