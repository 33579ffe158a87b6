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
    case Element::kE2m1: return 4;
    default: return 8;
  }
}

template <class Code, class Widen>
void widen_row(const std::byte* source, int64_t stride, std::span<float> values, const Widen& widen) {
  for (float& value : values) {
    Code code{};
    std::memcpy(&code, source, sizeof code);
    value = widen(code);
    source += stride;
  }
}

}  // namespace

Grid Grid::within(const StoredTensor& tensor, Element element, int64_t rows, int64_t columns, int64_t index) {
  const int64_t row_bytes = columns * bits_of(element) / 8;
  return {tensor.bytes.data() + index * rows * row_bytes, element, rows, columns, row_bytes, bits_of(element) / 8};
}

Grid Grid::select_rows(int64_t first, int64_t count, int64_t step) const {
  if (data == nullptr) return {};
  return {data + first * row_stride, element, count, columns, row_stride * step, column_stride};
}

void Grid::read_row(int64_t row, std::span<float> values) const {
  const std::byte* source = data + row * row_stride;
  switch (element) {
    case Element::kBf16: return widen_row<uint16_t>(source, column_stride, values, [](auto c) { return from_bf16(c); });
    case Element::kF16: return widen_row<uint16_t>(source, column_stride, values, [](auto c) { return from_f16(c); });
    case Element::kF32: return widen_row<float>(source, column_stride, values, [](auto c) { return c; });
    case Element::kE4m3: return widen_row<uint8_t>(source, column_stride, values, [](auto c) { return from_e4m3(c); });
    case Element::kE8m0: return widen_row<uint8_t>(source, column_stride, values, [](auto c) { return from_e8m0(c); });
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

std::span<const std::byte> Grid::extent() const {
  if (data == nullptr) return {};
  const int64_t row_bytes =
      element == Element::kE2m1 ? columns / 2 : (columns - 1) * column_stride + bits_of(element) / 8;
  return {data, static_cast<size_t>((rows - 1) * row_stride + row_bytes)};
}

Format StoredMatrix::format() const {
  if (codes.element == Element::kE4m3) return {SHUNT_FORMAT_FP8};
  return {codes.element == Element::kE2m1 ? SHUNT_FORMAT_MXFP4 : SHUNT_FORMAT_BF16};
}

bool StoredMatrix::is_stored_as(Format format) const {
  return format.id == this->format().id && codes.element != Element::kF16 && codes.element != Element::kF32 &&
         codes.row_stride == format.code_bytes(codes.columns) && codes.column_stride == format.code_bytes(1);
}

StoredMatrix StoredMatrix::select_rows(int64_t first, int64_t count, int64_t step) const {
  const int block_rows = format().weight_block_rows();
  return {codes.select_rows(first, count, step),
          scales.select_rows(first / block_rows, ceil_div(count, block_rows), step),
          bias.select_rows(first, count, step)};
}

void StoredMatrix::read_row(int64_t row, std::span<float> values) const {
  codes.read_row(row, values);
  const Format stored = format();
  const Grid row_scales = scales.select_rows(row / stored.weight_block_rows(), 1).transposed();
  for (int64_t block = 0; block < row_scales.rows; ++block) {
    float scale = 0;
    row_scales.read_row(block, {&scale, 1});
    const int64_t first = block * stored.block();
    for (float& value : values.subspan(first, smaller<int64_t>(stored.block(), codes.columns - first))) value *= scale;
  }
}

}  // namespace shunt::checkpoint
