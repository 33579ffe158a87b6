#include "checkpoint/stored_matrix.h"

#include <cstring>

#include "core/formats/numbers.h"

namespace shunt::checkpoint {
namespace {

int bits_of(Element element) {
  switch (element) {
    case Element::kF32: return 32;
    case Element::kBf16:
    case Element::kF16: return 16;
    case Element::kE4m3:
    case Element::kE8m0: return 8;
    case Element::kE2m1: return 4;
  }
  __builtin_unreachable();
}

Element element_of(CodeType type) {
  switch (type) {
    case CodeType::kBf16: return Element::kBf16;
    case CodeType::kE4m3: return Element::kE4m3;
    case CodeType::kE2m1: return Element::kE2m1;
    case CodeType::kInt4: break;  // no storage has it
  }
  __builtin_unreachable();
}

int64_t row_bytes(const Grid& grid) { return grid.columns * bits_of(grid.element) / 8; }

bool has_dense_rows(const Grid& grid) { return grid.column_stride == bits_of(grid.element) / 8; }

template <class Code, class ToFloat>
void read_codes(const std::byte* source, int64_t stride, std::span<float> values, const ToFloat& to_float) {
  for (float& value : values) {
    Code code{};
    std::memcpy(&code, source, sizeof code);
    value = to_float(code);
    source += stride;
  }
}

// In a transposed matrix each column has cache lines of its own. Copying narrow strips reuses them from row to row.
template <size_t kBytes>
void gather(const Grid& grid, std::byte* destination) {
  constexpr int64_t kStrip = 64;
  for (int64_t first = 0; first < grid.columns; first += kStrip) {
    const int64_t end = smaller(first + kStrip, grid.columns);
    for (int64_t row = 0; row < grid.rows; ++row) {
      for (int64_t column = first; column < end; ++column) {
        std::memcpy(destination + (row * grid.columns + column) * kBytes,
                    grid.data + row * grid.row_stride + column * grid.column_stride, kBytes);
      }
    }
  }
}

}  // namespace

Grid Grid::within(std::span<const std::byte> bytes, Element element, int64_t rows, int64_t columns, int64_t index) {
  const int64_t row_stride = columns * bits_of(element) / 8;
  return {bytes.data() + index * rows * row_stride, element, rows, columns, row_stride, bits_of(element) / 8};
}

Grid Grid::select_rows(int64_t first, int64_t count, int64_t step) const {
  if (data == nullptr) return {};
  return {data + first * row_stride, element, count, columns, row_stride * step, column_stride};
}

bool Grid::is_dense() const { return has_dense_rows(*this) && row_stride == row_bytes(*this); }

void Grid::read_row(int64_t row, std::span<float> values) const {
  const std::byte* source = data + row * row_stride;
  switch (element) {
    case Element::kBf16:
      return read_codes<uint16_t>(source, column_stride, values, [](auto c) { return from_bf16(c); });
    case Element::kF16: return read_codes<uint16_t>(source, column_stride, values, [](auto c) { return from_f16(c); });
    case Element::kF32: return read_codes<float>(source, column_stride, values, [](auto c) { return c; });
    case Element::kE4m3: return read_codes<uint8_t>(source, column_stride, values, [](auto c) { return from_e4m3(c); });
    case Element::kE8m0: return read_codes<uint8_t>(source, column_stride, values, [](auto c) { return from_e8m0(c); });
    case Element::kE2m1:
      for (size_t at = 0; at < values.size(); ++at) {
        values[at] = from_e2m1(std::to_integer<uint8_t>(source[at / 2] >> (at % 2 * 4)));
      }
  }
}

std::vector<float> Grid::to_floats() const {
  std::vector<float> values(rows * columns);
  for (int64_t row = 0; row < rows; ++row) read_row(row, std::span(values).subspan(row * columns, columns));
  return values;
}

void Grid::copy_to(std::byte* destination) const {
  if (has_dense_rows(*this)) {
    const int64_t bytes = row_bytes(*this);
    for (int64_t row = 0; row < rows; ++row) std::memcpy(destination + row * bytes, data + row * row_stride, bytes);
    return;
  }
  switch (element) {
    case Element::kF32: return gather<4>(*this, destination);
    case Element::kBf16:
    case Element::kF16: return gather<2>(*this, destination);
    case Element::kE4m3:
    case Element::kE8m0: return gather<1>(*this, destination);
    case Element::kE2m1: break;  // its rows are always dense
  }
}

std::span<const std::byte> Grid::extent() const {
  if (data == nullptr) return {};
  const int64_t last_row =
      has_dense_rows(*this) ? row_bytes(*this) : (columns - 1) * column_stride + bits_of(element) / 8;
  return {data, static_cast<size_t>((rows - 1) * row_stride + last_row)};
}

bool StoredMatrix::is_stored_as(Format wanted) const {
  return wanted.id == format.id && codes.element == element_of(wanted.code_type());
}

bool StoredMatrix::can_select_rows(int64_t first, int64_t step) const {
  const bool rows_share_all_scales = scales.rows == 1 || scales.row_stride == 0;
  return scale_rows == 1 || rows_share_all_scales || (step == 1 && first % scale_rows == 0);
}

StoredMatrix StoredMatrix::select_rows(int64_t first, int64_t count, int64_t step) const {
  StoredMatrix part = *this;
  part.codes = codes.select_rows(first, count, step);
  part.scales = scales.select_rows(first / scale_rows, ceil_div(count, scale_rows), step);
  part.bias = bias.select_rows(first, count, step);
  return part;
}

float StoredMatrix::tensor_scale() const {
  float scale = 1;
  if (stored_tensor_scale.data != nullptr) stored_tensor_scale.read_row(0, {&scale, 1});
  return tensor_scale_divides ? 1 / scale : scale;
}

void StoredMatrix::copy_scales_to(std::byte* destination) const {
  const int64_t block_rows = format.weight_block_rows();
  std::vector<float> values(scales.columns);
  for (int64_t row = 0; row < codes.rows; row += block_rows) {
    switch (format.scale_type()) {
      case ScaleType::kNone: return;
      case ScaleType::kF32:  // stored in any type
        scales.read_row(row / scale_rows, values);
        std::memcpy(destination, values.data(), values.size() * sizeof(float));
        break;
      case ScaleType::kHalf:
      case ScaleType::kE8m0:
      case ScaleType::kE4m3: scales.select_rows(row / scale_rows, 1).copy_to(destination); break;
    }
    destination += scales.columns * format.scale_bytes();
  }
}

void StoredMatrix::read_row(int64_t row, std::span<float> values) const {
  codes.read_row(row, values);
  const float whole = tensor_scale();
  const Grid row_scales = scales.select_rows(row / scale_rows, 1).transposed();
  for (int64_t block = 0; block < row_scales.rows; ++block) {
    float scale = 0;
    row_scales.read_row(block, {&scale, 1});
    const int64_t first = block * format.block();
    for (float& value : values.subspan(first, smaller<int64_t>(format.block(), codes.columns - first))) {
      value = value * scale * whole;
    }
  }
}

}  // namespace shunt::checkpoint
