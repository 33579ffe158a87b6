#include "checkpoint/grid.h"

#include <cstring>

#include "checkpoint/files.h"
#include "core/formats/numbers.h"

namespace shunt::checkpoint {
namespace {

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
// The lines are often a power of two apart, so the strip is no wider than a cache's set is deep.
template <size_t kBytes>
void gather(Grid grid, std::byte* destination) {
  constexpr int64_t kStrip = 8;
  constexpr int64_t kBand = 128;  // rows, so that the lines being written stay in the cache too
  for (int64_t top = 0; top < grid.rows; top += kBand) {
    const int64_t bottom = smaller(top + kBand, grid.rows);
    for (int64_t first = 0; first < grid.columns; first += kStrip) {
      const int64_t end = smaller(first + kStrip, grid.columns);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = first; column < end; ++column) {
          std::memcpy(destination + (row * grid.columns + column) * kBytes, grid.at(row, column), kBytes);
        }
      }
    }
  }
}

}  // namespace

int bits_of(Element element) {
  switch (element) {
    case Element::kF32:
    case Element::kI32: return 32;
    case Element::kBf16:
    case Element::kF16: return 16;
    case Element::kE4m3:
    case Element::kE8m0: return 8;
    case Element::kE2m1: return 4;
  }
  __builtin_unreachable();
}

Grid Grid::within(std::span<const std::byte> bytes, Element element, int64_t rows, int64_t columns, int64_t index) {
  const int64_t row_stride = columns * bits_of(element) / 8;
  return {bytes.data() + index * rows * row_stride, element, rows, columns, row_stride, bits_of(element) / 8};
}

Grid Grid::select_rows(int64_t first, int64_t count, int64_t step) const {
  if (is_empty()) return {};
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
    case Element::kI32:
      return read_codes<int32_t>(source, column_stride, values, [](auto c) { return static_cast<float>(c); });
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
    case Element::kF32:
    case Element::kI32: return gather<4>(*this, destination);
    case Element::kBf16:
    case Element::kF16: return gather<2>(*this, destination);
    case Element::kE4m3:
    case Element::kE8m0: return gather<1>(*this, destination);
    case Element::kE2m1: break;  // its rows are always dense
  }
}

std::span<const std::byte> Grid::extent() const {
  if (is_empty()) return {};
  const int64_t last_row =
      has_dense_rows(*this) ? row_bytes(*this) : (columns - 1) * column_stride + bits_of(element) / 8;
  return {data, static_cast<size_t>((rows - 1) * row_stride + last_row)};
}

void Grid::release() const { drop_pages(extent()); }

}  // namespace shunt::checkpoint
