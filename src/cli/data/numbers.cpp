#include "data/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "support/errors.h"

namespace shunt::cli {
namespace {

// A sign, a biased exponent with subnormals, and a mantissa. The highest exponent is an ordinary one.
float small_float(unsigned code, int exponent_bits, int mantissa_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const auto exponent = static_cast<int>(code >> mantissa_bits & ((1U << exponent_bits) - 1));
  const unsigned significand = (code & ((1U << mantissa_bits) - 1)) | (exponent > 0 ? 1U << mantissa_bits : 0);
  const float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
  return (code >> (exponent_bits + mantissa_bits) & 1) != 0 ? -magnitude : magnitude;
}

float widen_f16(uint16_t code) {
  const float value = small_float(code, 5, 10);
  if ((code & 0x7C00) != 0x7C00) return value;
  return (code & 0x3FF) != 0 ? NAN : value * INFINITY;
}

uint16_t narrow_f16(float value) {
  const float magnitude = std::min(std::abs(value), 65536.0F);  // whose code is infinity's
  const int exponent = std::max(std::ilogb(magnitude), -14);
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return (std::signbit(value) ? 0x8000 : 0) + ((exponent + 14) << 10) + significand;
}

uint16_t narrow_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float widen_e4m3(std::byte code) {
  return (code & std::byte{0x7F}) == std::byte{0x7F} ? NAN : small_float(std::to_integer<unsigned>(code), 4, 3);
}

}  // namespace

Bytes narrow(std::span<const float> values, shunt_dtype dtype) {
  if (dtype == SHUNT_DTYPE_F32) return {std::as_bytes(values).begin(), std::as_bytes(values).end()};
  Bytes bytes(values.size() * 2);
  for (size_t at = 0; at < values.size(); ++at) {
    uint16_t code = 0x7FFF;
    if (!std::isnan(values[at])) code = dtype == SHUNT_DTYPE_F16 ? narrow_f16(values[at]) : narrow_bf16(values[at]);
    std::memcpy(&bytes[2 * at], &code, sizeof code);
  }
  return bytes;
}

Floats widen(std::span<const std::byte> bytes, shunt_dtype dtype) {
  Floats values(bytes.size() / bytes_of(dtype));
  for (size_t at = 0; at < values.size(); ++at) {
    if (dtype == SHUNT_DTYPE_F32) {
      std::memcpy(&values[at], &bytes[4 * at], sizeof(float));
      continue;
    }
    uint16_t code = 0;
    std::memcpy(&code, &bytes[2 * at], sizeof code);
    values[at] = dtype == SHUNT_DTYPE_F16 ? widen_f16(code) : std::bit_cast<float>(uint32_t{code} << 16);
  }
  return values;
}

Floats rounded_row(std::span<const float> row, shunt_format format) {
  if (format != SHUNT_FORMAT_FP8) return widen(narrow(row, SHUNT_DTYPE_BF16), SHUNT_DTYPE_BF16);
  Floats rounded;
  while (!row.empty()) {
    const std::span<const float> block = row.first(std::min<size_t>(Encoding{format}.block(), row.size()));
    float largest = 1e-4F;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    const float scale = largest / 448;
    for (const float value : block) {
      const float scaled = value * (1 / scale);
      const int last_place = std::max(std::ilogb(scaled), -6) - 3;
      rounded.push_back(std::ldexp(std::nearbyint(std::ldexp(scaled, -last_place)), last_place) * scale);
    }
    row = row.subspan(block.size());
  }
  return rounded;
}

int64_t Encoding::code_bytes(int64_t elements) const {
  if (format == SHUNT_FORMAT_BF16) return 2 * elements;
  return format == SHUNT_FORMAT_FP8 || format == SHUNT_FORMAT_MXFP8 ? elements : elements / 2;
}

int64_t Encoding::block() const {
  if (format == SHUNT_FORMAT_FP8) return 128;
  return format == SHUNT_FORMAT_NVFP4 ? 16 : 32;
}

Floats Encoding::widen_codes(std::span<const std::byte> codes) const {
  if (format == SHUNT_FORMAT_BF16) return widen(codes, SHUNT_DTYPE_BF16);
  Floats values;
  for (const std::byte code : codes) {
    if (code_bytes(2) == 2) {
      values.push_back(widen_e4m3(code));
    } else {
      values.push_back(small_float(std::to_integer<unsigned>(code), 2, 1));
      values.push_back(small_float(std::to_integer<unsigned>(code >> 4), 2, 1));
    }
  }
  return values;
}

Floats Encoding::widen_scales(std::span<const std::byte> scales) const {
  if (format == SHUNT_FORMAT_FP8) return widen(scales, SHUNT_DTYPE_F32);
  Floats values;
  for (const std::byte code : scales) {
    values.push_back(format == SHUNT_FORMAT_NVFP4 ? widen_e4m3(code)
                                                  : std::ldexp(1.0F, std::to_integer<int>(code) - 127));
  }
  return values;
}

void Encoding::apply_scales(std::span<float> row, std::span<const float> scales) const {
  for (const float scale : scales) {
    const std::span<float> part = row.first(std::min<size_t>(block(), row.size()));
    for (float& value : part) value *= scale;
    row = row.subspan(part.size());
  }
}

double check_row(std::span<const float> got, std::span<const float> expected, double tolerance,
                 const std::string& what) {
  double error_squares = 0;
  double expected_squares = 1e-60;
  for (size_t at = 0; at < expected.size(); ++at) {
    error_squares += std::pow(double{got[at]} - expected[at], 2);
    expected_squares += std::pow(double{expected[at]}, 2);
  }
  const double limit = 5 * tolerance * std::sqrt(expected_squares / static_cast<double>(expected.size()));
  for (size_t at = 0; at < expected.size(); ++at) {
    if (std::abs(got[at] - expected[at]) <= limit) continue;
    fail("wrong result: {}, column {}, is {} and should be {}", what, at, got[at], expected[at]);
  }
  const double error = std::sqrt(error_squares / expected_squares);
  if (error > tolerance) fail("wrong result: {} is off by {:.3g} of its norm; the limit is {}", what, error, tolerance);
  return error;
}

std::vector<int64_t> sample(int64_t count, int64_t most) {
  std::vector<int64_t> indices(std::min(count, most));
  for (int64_t at = 1; at < std::ssize(indices); ++at) indices[at] = at * (count - 1) / (std::ssize(indices) - 1);
  return indices;
}

}  // namespace shunt::cli
