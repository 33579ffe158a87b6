#include "support/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

namespace shunt::test {
namespace {

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

int lowest_exponent(const FloatType& type) { return 2 - (1 << (type.exponent_bits - 1)); }

// The exponent of the binade that holds `magnitude`; subnormals share the lowest.
int binade(const FloatType& type, double magnitude) {
  return std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, lowest_exponent(type));
}

uint32_t sign_bit(const FloatType& type) { return 1U << (type.bits() - 1); }

uint32_t largest_code(const FloatType& type) {
  if (type.top == FloatType::Top::kIeee) return sign_bit(type) - 1 - (1U << type.mantissa_bits);
  return sign_bit(type) - (type.top == FloatType::Top::kOneNan ? 2 : 1);
}

}  // namespace

double FloatType::largest() const { return exponent_bits == 0 ? sign_bit(*this) - 1 : decode(largest_code(*this)); }

double FloatType::decode(uint32_t code) const {
  if (exponent_bits == 0) return static_cast<double>(code) - sign_bit(*this);
  const uint32_t magnitude = code & (sign_bit(*this) - 1);
  const double sign = code == magnitude ? 1.0 : -1.0;
  if (magnitude > largest_code(*this)) {
    return top == Top::kIeee && magnitude == largest_code(*this) + 1 ? sign * INFINITY : NAN;
  }
  const int above_lowest = std::max(static_cast<int>(magnitude >> mantissa_bits) - 1, 0);
  const uint32_t steps = magnitude - (static_cast<uint32_t>(above_lowest) << mantissa_bits);
  return sign * steps * power_of_two(lowest_exponent(*this) + above_lowest - mantissa_bits);
}

uint32_t FloatType::encode(double value) const {
  if (exponent_bits == 0) {
    return std::llrint(std::isnan(value) ? 0.0 : std::clamp(value, decode(0), largest())) + sign_bit(*this);
  }
  if (std::isnan(value)) return sign_bit(*this) - 1;
  const double magnitude = std::min(std::abs(value), 0x1p200);
  const int exponent = binade(*this, magnitude);
  const auto steps = static_cast<uint64_t>(std::llrint(magnitude * power_of_two(mantissa_bits - exponent)));
  const uint64_t code = (static_cast<uint64_t>(exponent - lowest_exponent(*this)) << mantissa_bits) + steps;
  const uint64_t limit = largest_code(*this) + (top == Top::kIeee ? 1 : 0);
  return static_cast<uint32_t>(std::min(code, limit)) | (std::signbit(value) ? sign_bit(*this) : 0);
}

double FloatType::rounding_error(double magnitude) const {
  if (exponent_bits == 0) return 0.5;
  return power_of_two(binade(*this, std::abs(magnitude)) - mantissa_bits - 1);
}

FloatType type_of(shunt_dtype dtype) { return std::array{kBf16, kF16, kF32}.at(dtype); }

int bytes_of(shunt_dtype dtype) { return type_of(dtype).bits() / 8; }

std::string dtype_name(shunt_dtype dtype) { return std::array{"bf16", "f16", "f32"}.at(dtype); }

shunt_format stored_format(shunt_format format) {
  constexpr std::array kFourBit = {SHUNT_FORMAT_MXFP4, SHUNT_FORMAT_NVFP4, SHUNT_FORMAT_INT4_G32, SHUNT_FORMAT_INT4_G64,
                                   SHUNT_FORMAT_INT4_G128};
  return is_packed(format) ? shunt_format{kFourBit[(format - kPackedFormats[0]) % kFourBit.size()]} : format;
}

bool takes_case(shunt_format format, size_t index) {
  const shunt_format stored = stored_format(format);
  const bool is_int4 = stored >= kInt4Formats[0];
  if (is_packed(format) && std::getenv("SHUNT_TEST_EVERY_FORMAT") == nullptr) {
    if (index % 3 != (is_int4 ? 2U : stored == SHUNT_FORMAT_NVFP4 ? 1U : 0U)) return false;
    index /= 3;
  }
  return !is_int4 || stored == kInt4Formats[index % std::size(kInt4Formats)];
}

std::string format_name(shunt_format format) {
  if (is_packed(format)) return format_name(stored_format(format)) + (is_w4a8(format) ? "_w4a8" : "_packed");
  return std::array{"bf16", "fp8", "mxfp8", "mxfp4", "nvfp4", "fp8_row", "int4_g32", "int4_g64", "int4_g128"}.at(
      format);
}

Table::Table(int64_t rows, int64_t columns, double value)
    : rows(rows), columns(columns), values(static_cast<size_t>(rows * columns), value) {}

Table::Table(const std::vector<std::vector<double>>& nested)
    : rows(std::ssize(nested)), columns(nested.empty() ? 0 : std::ssize(nested[0])) {
  for (const auto& row : nested) values.insert(values.end(), row.begin(), row.end());
}

Table Table::slice(int64_t first_row, int64_t count) const {
  Table part(count, columns);
  std::copy_n((*this)[first_row], count * columns, part[0]);
  return part;
}

void Table::fill_row(int64_t row, double value) { std::fill_n((*this)[row], columns, value); }

void Table::paste(int64_t first_row, const Table& part) { std::ranges::copy(part.values, (*this)[first_row]); }

void Table::append(const Table& part) {
  rows += part.rows;
  values.insert(values.end(), part.values.begin(), part.values.end());
}

Table rounded(Table table, shunt_dtype dtype) {
  const FloatType type = type_of(dtype);
  for (double& value : table.values) value = type.round(value);
  return table;
}

Bytes to_bytes(const Table& table, shunt_dtype dtype) {
  const FloatType type = type_of(dtype);
  const size_t size = bytes_of(dtype);
  Bytes bytes(table.values.size() * size);
  for (size_t at = 0; at < table.values.size(); ++at) {
    const uint32_t code = type.encode(table.values[at]);
    std::memcpy(&bytes[at * size], &code, size == 2 ? 2 : 4);
  }
  return bytes;
}

Table from_bytes(const void* data, int64_t rows, int64_t columns, shunt_dtype dtype) {
  const FloatType type = type_of(dtype);
  const size_t size = bytes_of(dtype);
  Table table(rows, columns);
  for (size_t at = 0; at < table.values.size(); ++at) {
    uint32_t code = 0;
    std::memcpy(&code, static_cast<const uint8_t*>(data) + at * size, size == 2 ? 2 : 4);
    table.values[at] = type.decode(code);
  }
  return table;
}

}  // namespace shunt::test
