#include "reference/encoded.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

namespace shunt::test {
namespace {

constexpr int kE8m0Bias = 127;

enum class ScaleType : uint8_t { kNone, kF32, kE8m0, kE4m3, kHalf };

// The formats are restated here on purpose, so that a mistake in the library's table cannot check itself.
struct Definition {
  FloatType code;
  ScaleType scale;
  int64_t block;
  int64_t weight_block_rows = 1;
  shunt_format activations = SHUNT_FORMAT_BF16;
};

const Definition& definition(shunt_format format) {
  static constexpr std::array<Definition, std::size(kFormats)> kDefinitions = {{
      {kBf16, ScaleType::kNone, 128},  // the block only divides up loops
      {kE4m3, ScaleType::kF32, 128, 128, SHUNT_FORMAT_FP8},
      {kE4m3, ScaleType::kE8m0, 32},
      {kE2m1, ScaleType::kE8m0, 32},
      {kE2m1, ScaleType::kE4m3, 16},
      {kE4m3, ScaleType::kF32, SHUNT_MAX_WIDTH, 1, SHUNT_FORMAT_FP8},
      {kInt4, ScaleType::kHalf, 32},
      {kInt4, ScaleType::kHalf, 64},
      {kInt4, ScaleType::kHalf, 128},
  }};
  return kDefinitions.at(stored_format(format));
}

struct CodeBook {
  std::vector<double> values;            // of every code
  std::array<uint16_t, 4096> bell = {};  // a sample of codes that spans most of the type's range
  double bell_deviation = 1.0;

  explicit CodeBook(shunt_format format) {
    const FloatType type = code_type(format);
    for (uint32_t code = 0; code < 1U << type.bits(); ++code) values.push_back(type.decode(code));
    if (format != SHUNT_FORMAT_BF16) bell_deviation = type.largest() / 3;
    Random random;
    for (size_t at = 0; at < bell.size(); at += 2) {
      const double value = random.bell() * bell_deviation;
      bell[at] = type.encode(value);
      bell[at + 1] = type.encode(-value);
    }
  }
};

const CodeBook& code_book(shunt_format format) {
  static const std::vector<CodeBook> books(std::begin(kFormats), std::end(kFormats));
  return books.at(stored_format(format));
}

// The formats define a scale by F32 arithmetic.
double scale_for(shunt_format format, float largest, float tensor_scale) {
  if (format == SHUNT_FORMAT_FP8) largest = std::max(largest, 1e-4F);
  return largest / static_cast<float>(code_type(format).largest()) / tensor_scale;
}

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::frexp(value, &exponent) == 0.5;
}

}  // namespace

FloatType code_type(shunt_format format) { return definition(format).code; }

bool is_int4(shunt_format format) { return definition(format).scale == ScaleType::kHalf; }

shunt_format activation_format(shunt_format format) {
  return is_w4a8(format) ? shunt_format{SHUNT_FORMAT_FP8} : definition(format).activations;
}

Encoded::Encoded(shunt_format format, int64_t rows, int64_t width, Role role)
    : format(format),
      rows(rows),
      width(width),
      block_rows(role == Role::kWeights ? definition(format).weight_block_rows : 1) {
  codes.resize(rows * row_bytes());
  scales.resize(scale_rows() * scale_row_bytes());
}

int64_t Encoded::block() const { return definition(format).block; }

int64_t Encoded::blocks() const {
  return definition(format).scale == ScaleType::kNone ? 0 : (width + block() - 1) / block();
}

int64_t Encoded::scale_bytes() const {
  return definition(format).scale == ScaleType::kF32 ? 4 : is_int4(format) ? 2 : 1;
}

uint32_t Encoded::code(int64_t row, int64_t column) const {
  const int64_t at = row * width + column;
  switch (code_type(format).bits()) {
    case 16: return codes[2 * at] | codes[2 * at + 1] << 8;
    case 8: return codes[at];
    default: return codes[at / 2] >> (at % 2 * 4) & 0xF;
  }
}

void Encoded::set_code(int64_t row, int64_t column, uint32_t code) {
  const int64_t at = row * width + column;
  switch (code_type(format).bits()) {
    case 16: std::memcpy(&codes[2 * at], &code, 2); break;
    case 8: codes[at] = code; break;
    default: codes[at / 2] = (codes[at / 2] & 0xF0 >> (at % 2 * 4)) | code << (at % 2 * 4);
  }
}

double Encoded::scale(int64_t row, int64_t block) const {
  const size_t at = (row / block_rows * blocks() + block) * scale_bytes();
  float value = 1;
  switch (definition(format).scale) {
    case ScaleType::kNone: break;
    case ScaleType::kF32: std::memcpy(&value, &scales[at], sizeof value); break;
    case ScaleType::kE8m0: return scales[at] == 0xFF ? NAN : std::ldexp(1.0, scales[at] - kE8m0Bias);
    case ScaleType::kE4m3: return kE4m3.decode(scales[at]);
    case ScaleType::kHalf: return type_of(scale_dtype).decode(scales[at] | scales[at + 1] << 8);
  }
  return value;
}

void Encoded::set_scale(int64_t row, int64_t block, double scale) {
  const size_t at = (row / block_rows * blocks() + block) * scale_bytes();
  const auto value = static_cast<float>(scale);
  switch (definition(format).scale) {
    case ScaleType::kNone: break;
    case ScaleType::kF32: std::memcpy(&scales[at], &value, sizeof value); break;
    case ScaleType::kE8m0:
      scales[at] = static_cast<uint8_t>(std::clamp(std::ceil(std::log2(scale)) + kE8m0Bias, 0.0, 254.0));
      break;
    case ScaleType::kE4m3: scales[at] = kE4m3.encode(scale); break;
    case ScaleType::kHalf: {
      const uint32_t half = type_of(scale_dtype).encode(scale);
      std::memcpy(&scales[at], &half, 2);
    }
  }
}

void Encoded::decode_row(int64_t row, double* values) const {
  const double* code_values = code_book(format).values.data();
  for (int64_t first = 0; first < width; first += block()) {
    const double factor = scale(row, first / block()) * tensor_scale;
    const int64_t end = std::min(first + block(), width);
    const double zero = zero_points.empty() ? 0.0 : code_values[zero_points[row * blocks() + first / block()]];
    for (int64_t column = first; column < end; ++column)
      values[column] = (code_values[code(row, column)] - zero) * factor;
  }
}

Table Encoded::decode() const {
  Table table(rows, width);
  for (int64_t row = 0; row < rows; ++row) decode_row(row, table[row]);
  return table;
}

Table Encoded::code_table() const {
  Table table(rows, width);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) table[row][column] = code(row, column);
  }
  return table;
}

Table Encoded::scale_table() const {
  Table table(rows, blocks());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t block = 0; block < blocks(); ++block) table[row][block] = scale(row, block);
  }
  return table;
}

Encoded quantize(const Table& values, shunt_format format, float tensor_scale, Lean lean) {
  Encoded result(format, values.rows, values.columns);
  result.tensor_scale = tensor_scale;
  const FloatType type = code_type(format);
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t first = 0; first < values.columns; first += result.block()) {
      const int64_t end = std::min(first + result.block(), values.columns);
      double largest = 0;
      for (int64_t column = first; column < end; ++column) largest = std::fmax(largest, std::abs(values[row][column]));
      result.set_scale(row, first / result.block(), scale_for(format, static_cast<float>(largest), tensor_scale));

      // Dividing by a power of two is exact. Any other divisor may take three F32 roundings: itself, 1 / it, and a
      // product.
      const double scale = result.scale(row, first / result.block()) * tensor_scale;
      const double nudge = is_power_of_two(scale) ? 1.0 : 1.0 + static_cast<int>(lean) * 0x1p-22;
      for (int64_t column = first; column < end; ++column) {
        const double value = values[row][column];
        result.set_code(row, column, type.encode(scale > 0 ? value / scale * nudge : value * 0));
      }
    }
  }
  return result;
}

Encoded random_encoded(Random& random, shunt_format format, int64_t rows, int64_t width, Encoded::Role role,
                       double deviation) {
  Encoded result(format, rows, width, role);
  auto sample = code_book(format).bell;
  if (format == SHUNT_FORMAT_BF16) {
    for (uint16_t& code : sample) code = kBf16.encode(kBf16.decode(code) * deviation);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      result.set_code(row, column, sample[random.next() % sample.size()]);
    }
  }
  randomize_scales(random, result, deviation);
  if (role == Encoded::Role::kWeights && is_int4(format)) {
    change_storage(random, result, {result.block() == 128 ? SHUNT_DTYPE_F16 : SHUNT_DTYPE_BF16, result.block() > 32});
  }
  return result;
}

void randomize_scales(Random& random, Encoded& matrix, double deviation) {
  double typical = deviation / code_book(matrix.format).bell_deviation;
  if (stored_format(matrix.format) == SHUNT_FORMAT_NVFP4) {
    matrix.tensor_scale = static_cast<float>(typical / random.uniform(2, 8));
    typical /= matrix.tensor_scale;
  }
  for (int64_t row = 0; row < matrix.rows; row += matrix.block_rows) {
    for (int64_t block = 0; block < matrix.blocks(); ++block) {
      matrix.set_scale(row, block, typical * random.uniform(0.3, 1.5));
    }
  }
  make_exact_in_fp8(matrix);
}

void change_storage(Random& random, Encoded& matrix, Int4Storage storage) {
  const Table scales = matrix.scale_table();
  matrix.scale_dtype = storage.scale_dtype;
  matrix.zero_points.clear();
  for (int64_t row = 0; row < scales.rows; ++row) {
    for (int64_t block = 0; block < scales.columns; ++block) {
      matrix.set_scale(row, block, scales[row][block] * random.uniform(0.99, 1.01));  // which fills an F16's last bits
      if (storage.has_zero_points) matrix.zero_points.push_back(6 + random.next() % 5);
    }
  }
  make_exact_in_fp8(matrix);
}

void make_exact_in_fp8(Encoded& matrix) {
  const int64_t run = is_w4a8(matrix.format) ? 128 / matrix.block() : 1;
  for (int64_t row = 0; row < matrix.rows && run > 1; ++row) {
    for (int64_t block = 0; block < matrix.blocks(); ++block) {
      const double first = matrix.scale(row, block / run * run);
      matrix.set_scale(row, block, first * std::exp2(std::round(std::log2(matrix.scale(row, block) / first))));
    }
  }
}

Encoded diagonal(shunt_format format, int64_t rows, int64_t width, double value) {
  Encoded result(format, rows, width, Encoded::Role::kWeights);
  const uint32_t code = code_type(format).encode(format == SHUNT_FORMAT_BF16 ? value : 1.0);
  if (is_int4(format)) result.codes.assign(result.codes.size(), kInt4.encode(0.0) * 0x11);
  for (int64_t at = 0; at < std::min(rows, width); ++at) result.set_code(at, at, code);
  for (int64_t row = 0; row < rows; row += result.block_rows) {
    for (int64_t block = 0; block < result.blocks(); ++block) result.set_scale(row, block, value);
  }
  return result;
}

}  // namespace shunt::test
