#include "checkpoint/stored_matrix.h"

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "checkpoint/files.h"
#include "core/formats/numbers.h"

namespace shunt::checkpoint {
namespace {

template <class Number>
void store(std::byte* destination, Number number) {
  std::memcpy(destination, &number, sizeof number);
}

void store_scale(const StoredMatrix& matrix, float scale, Element element, std::byte* destination) {
  switch (element) {
    case Element::kF32: return store(destination, scale);
    case Element::kBf16: return store(destination, to_bf16(scale));
    case Element::kF16: return store(destination, to_f16(scale));
    case Element::kE8m0: {
      const auto exponent = static_cast<uint8_t>(std::bit_cast<uint32_t>(scale) >> 23);
      if (from_e8m0(exponent) == scale) return store(destination, exponent);
      damaged(*matrix.path, "a scale of {} is {}, but scale_fmt says that all are powers of two", matrix.name, scale);
    }
    case Element::kE4m3:
    case Element::kE2m1:
    case Element::kI32: break;  // no scale is converted to these
  }
}

// The column of the matrix's scales that a block of `wanted` takes its scale from.
int64_t scale_column(const StoredMatrix& matrix, Format wanted, int64_t block) {
  return block * wanted.block() / matrix.scale_columns;
}

std::array<Grid, 4> bulk_of(const StoredMatrix& matrix) {
  return {matrix.codes, matrix.int4_codes.words, matrix.scales, matrix.zero_points.words};
}

}  // namespace

Element scale_element(Format format, shunt_dtype half) {
  switch (format.scale_type()) {
    case ScaleType::kNone:
    case ScaleType::kF32: return Element::kF32;
    case ScaleType::kHalf: return static_cast<Element>(half);
    case ScaleType::kE8m0: return Element::kE8m0;
    case ScaleType::kE4m3: return Element::kE4m3;
  }
  __builtin_unreachable();
}

bool StoredMatrix::fits(Format wanted) const {
  if (wanted.stored().id == format.id) return true;
  if (wanted.code_type() != format.code_type() || wanted.has_tensor_scale() || format.has_tensor_scale()) return false;
  return scale_rows % wanted.weight_block_rows() == 0 && (scales.columns == 1 || scale_columns % wanted.block() == 0) &&
         (wanted.scale_type() != ScaleType::kE8m0 || has_power_of_two_scales);
}

bool StoredMatrix::is_copied_to(Format wanted) const {
  return fits(wanted) && (format.has_scales() || codes.element == Element::kBf16);
}

bool StoredMatrix::can_select_rows(int64_t first, int64_t step) const {
  if (!int4_codes.is_empty()) return step == 1 && first % format.width_multiple() == 0;  // words may span rows
  return scale_rows == 1 || scales.rows == 1 || (step == 1 && first % scale_rows == 0);
}

StoredMatrix StoredMatrix::select_rows(int64_t first, int64_t count, int64_t step) const {
  StoredMatrix part = *this;
  part.n = count;
  part.codes = codes.select_rows(first, count, step);
  part.int4_codes = int4_codes.select_rows(first, count, step);
  part.scales = scales.select_rows(first / scale_rows, ceil_div(count, scale_rows), step);
  part.zero_points = zero_points.select_rows(first, count, step);
  part.bias = bias.select_rows(first, count, step);
  return part;
}

float StoredMatrix::tensor_scale() const {
  float scale = 1;
  if (!stored_tensor_scale.is_empty()) stored_tensor_scale.read_row(0, {&scale, 1});
  return tensor_scale_divides ? 1 / scale : scale;
}

void StoredMatrix::read_row(int64_t row, std::span<float> values) const {
  if (int4_codes.is_empty()) {
    codes.read_row(row, values);
  } else {
    for (int64_t column = 0; column < k; ++column) values[column] = int4_codes.at(row, column);
  }
  const float whole = tensor_scale();
  const float usual_zero = int4_codes.is_empty() ? 0 : kDefaultZeroPoint;
  const Grid row_scales = scales.select_rows(row / scale_rows, 1).transposed();
  for (int64_t block = 0; block < row_scales.rows; ++block) {
    float scale = 0;
    row_scales.read_row(block, {&scale, 1});
    const float zero = zero_points.is_empty() ? usual_zero : static_cast<float>(zero_points.at(row, block));
    const int64_t first = block * scale_columns;
    for (float& value : values.subspan(first, smaller(scale_columns, k - first)))
      value = (value - zero) * scale * whole;
  }
}

const std::byte* StoredMatrix::dense_codes() const {
  if (!int4_codes.is_empty()) return int4_codes.is_packed() ? int4_codes.words.data : nullptr;
  return codes.is_dense() ? codes.data : nullptr;
}

void StoredMatrix::copy_codes_to(std::byte* destination) const {
  if (int4_codes.is_empty()) {
    codes.copy_to(destination);
  } else {
    int4_codes.pack_to(destination);
  }
}

void StoredMatrix::copy_scales_to(std::byte* destination, Format wanted, Element element) const {
  const int64_t blocks = wanted.blocks(k);
  const bool is_same_type = element == scales.element;
  if (is_same_type && scale_rows == wanted.weight_block_rows() && scales.columns == blocks) {
    return scales.copy_to(destination);
  }
  const int bytes = wanted.scale_bytes();
  std::vector<float> values(scales.columns);
  for (int64_t row = 0; row < n; row += wanted.weight_block_rows()) {
    if (!is_same_type) scales.read_row(row / scale_rows, values);
    for (int64_t block = 0; block < blocks; ++block, destination += bytes) {
      const int64_t column = scale_column(*this, wanted, block);
      if (is_same_type) {
        std::memcpy(destination, scales.at(row / scale_rows, column), bytes);
      } else {
        store_scale(*this, values[column], element, destination);
      }
    }
  }
}

void StoredMatrix::copy_zero_points_to(std::byte* destination, Format wanted) const {
  const int64_t blocks = wanted.blocks(k);
  if (zero_points.columns() == blocks) return zero_points.unpack_to(destination);
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t block = 0; block < blocks; ++block) {
      *destination++ = std::byte{zero_points.at(row, scale_column(*this, wanted, block))};
    }
  }
}

void StoredMatrix::fetch() const {
  for (const Grid& grid : bulk_of(*this)) fetch_pages(grid.extent());
}

void StoredMatrix::release() const {
  for (const Grid& grid : bulk_of(*this)) grid.release();
}

}  // namespace shunt::checkpoint
