#include "operands/rows.h"

#include <algorithm>

#include "support/compare.h"

namespace shunt::test {

DeviceRows::DeviceRows(const Rank& rank, shunt_format format, int64_t rows, int64_t width, RowsLayout layout,
                       float tensor_scale)
    : shape_(format, 0, width), rows_(rows), layout_(layout), view_(sized<shunt_rows>()) {
  shape_.tensor_scale = tensor_scale;
  const bool has_scales = shape_.blocks() > 0;
  if (layout == RowsLayout::kPadded) {
    view_.row_stride = width + static_cast<int64_t>(code_gap()) * 8 / code_type(format).bits();
    view_.scale_row_stride = has_scales ? shape_.blocks() + 1 : 0;
  } else if (layout == RowsLayout::kBlockMajor && has_scales) {
    view_.scale_row_stride = 1;
    view_.scale_block_stride = rows + 3;
  }
  codes_ = DeviceArray(rank, rows * (shape_.row_bytes() + code_gap()));
  if (has_scales && rows > 0) {
    scales_ = DeviceArray(rank, scale_offset(rows - 1, shape_.blocks() - 1) + shape_.scale_bytes());
  }
  if (tensor_scale != 1.0F) tensor_scale_ = DeviceArray(rank, std::vector{tensor_scale});
  view_.data = codes_.data();
  view_.scales = scales_.data();
  view_.tensor_scale = tensor_scale_.data<float>();
}

DeviceRows::DeviceRows(const Rank& rank, const Encoded& values, RowsLayout layout)
    : DeviceRows(rank, values.format, values.rows, values.width, layout, values.tensor_scale) {
  write(values);
}

size_t DeviceRows::code_gap() const { return layout_ == RowsLayout::kPadded ? 48 : 0; }

size_t DeviceRows::scale_offset(int64_t row, int64_t block) const {
  const int64_t row_stride = view_.scale_row_stride > 0 ? view_.scale_row_stride : shape_.blocks();
  return (row * row_stride + block * std::max<int64_t>(view_.scale_block_stride, 1)) * shape_.scale_bytes();
}

void DeviceRows::write(const Encoded& values) const {
  codes_.fill();
  codes_.write(with_gaps(values.codes, shape_.row_bytes(), code_gap()));
  Bytes scales(scales_.size(), kDirty);
  for (int64_t at = 0; at < values.rows * shape_.blocks(); ++at) {
    std::copy_n(&values.scales[at * shape_.scale_bytes()], shape_.scale_bytes(),
                &scales[scale_offset(at / shape_.blocks(), at % shape_.blocks())]);
  }
  scales_.write(scales);
}

Encoded DeviceRows::read(int64_t count) const {
  Encoded values(shape_.format, std::clamp<int64_t>(count, 0, rows_), shape_.width);
  values.tensor_scale = shape_.tensor_scale;
  Bytes codes = without_gaps(codes_.read(), shape_.row_bytes(), code_gap());
  std::ranges::fill(values.codes, kDirty);
  std::ranges::fill(values.scales, kDirty);
  // Swapping leaves dirty bytes in place of all that was meant to be written.
  std::ranges::swap_ranges(values.codes, codes);
  Bytes scales = scales_.read();
  for (int64_t at = 0; at < values.rows * shape_.blocks(); ++at) {
    uint8_t* scale = &values.scales[at * shape_.scale_bytes()];
    std::swap_ranges(scale, scale + shape_.scale_bytes(),
                     &scales[scale_offset(at / shape_.blocks(), at % shape_.blocks())]);
  }
  EXPECT_TRUE(is_equal(codes, Bytes(codes.size(), kDirty), shape_.row_bytes())) << "codes after row " << count;
  EXPECT_TRUE(is_equal(scales, Bytes(scales.size(), kDirty))) << "scales in a gap or after row " << count;
  return values;
}

testing::AssertionResult encodes(const Encoded& got, const Table& values) {
  const Encoded low = quantize(values, got.format, got.tensor_scale, Lean::kDown);
  if (auto result = is_equal(got.scale_table(), low.scale_table()); !result) return result << "\nof the scales";
  if (got.codes == low.codes) return testing::AssertionSuccess();
  Table expected = low.code_table();
  const Table codes = got.code_table();
  const Table high = quantize(values, got.format, got.tensor_scale, Lean::kUp).code_table();
  for (size_t at = 0; at < std::min(codes.values.size(), high.values.size()); ++at) {
    if (codes.values[at] == high.values[at]) expected.values[at] = high.values[at];
  }
  return is_equal(codes, expected) << "\nof the codes";
}

}  // namespace shunt::test
