#include "core/formats/weight_conversion.h"

#include <algorithm>
#include <cfloat>
#include <cstring>
#include <vector>

#include "core/base/arguments.h"
#include "core/formats/block_scale.h"
#include "core/formats/encoding.h"
#include "core/formats/packing.h"

namespace shunt {
namespace {

static_assert(std::ranges::all_of(kFormatTable, [](const FormatTraits& format) {
  return !format.has_tensor_scale || format.scale == ScaleType::kE4m3;
}));

// The tensor scale under which the largest block's scale is the largest E4M3.
float choose_tensor_scale(const RowReader& read_row, int64_t n, int64_t k, Format format) {
  constexpr float kSmallest = 0x1p-100F;  // times any E4M3, it still has a finite reciprocal
  std::vector<float> values(k);
  float largest = 0.0F;
  for (int64_t row = 0; row < n; ++row) {
    read_row(row, values);
    largest = larger(largest, largest_magnitude(values));
  }
  if (largest == 0.0F) return 1.0F;
  return larger(smaller(largest, FLT_MAX) / (kLargestE4m3 * largest_code(format.code_type())), kSmallest);
}

void convert_by_rows(const RowReader& read_row, int64_t n, int64_t k, const EncodedRows& output) {
  std::vector<float> values(k);
  for (int64_t row = 0; row < n; ++row) {
    read_row(row, values);
    encode(values, output, row, 0);
  }
}

void convert_and_pack(const RowReader& read_row, int64_t n, int64_t k, const EncodedRows& output) {
  std::vector<std::byte> stored(kBandRows * output.stride_bytes);
  for (int64_t first = 0; first < n; first += kBandRows) {
    EncodedRows band = output;
    band.data = stored.data();
    band.scales = output.scale(first, 0);
    convert_by_rows([&](int64_t row, std::span<float> values) { read_row(first + row, values); }, kBandRows, k, band);
    pack_bands(RepackParams::dense(stored.data(), output.row(first), kBandRows, k, output.format));
  }
}

// Here a row of `output`'s scales serves several rows of codes.
void convert_by_blocks(const RowReader& read_row, int64_t n, int64_t k, const EncodedRows& output) {
  const Format format = output.format;
  const int64_t band_rows = format.weight_block_rows();
  const int64_t block = format.block();
  std::vector<float> band(std::min(n, band_rows) * k);
  for (int64_t first_row = 0; first_row < n; first_row += band_rows) {
    const int64_t height = std::min(n - first_row, band_rows);
    for (int64_t row = 0; row < height; ++row) read_row(first_row + row, std::span(band).subspan(row * k, k));

    for (int64_t column = 0; column < k; column += block) {
      const auto piece = [&](int64_t row) {
        return std::span(band).subspan(row * k + column, std::min(k - column, block));
      };
      float largest = 0.0F;
      for (int64_t row = 0; row < height; ++row) largest = larger(largest, largest_magnitude(piece(row)));
      const BlockScale scale = block_scale(format, largest);
      std::memcpy(output.scale(first_row / band_rows, column / block), &scale.stored, format.scale_bytes());
      for (int64_t row = 0; row < height; ++row) {
        store_codes(piece(row), scale.multiplier, format, output.row(first_row + row) + format.code_bytes(column));
      }
    }
  }
}

}  // namespace

WeightBytes weight_bytes(Format format, int64_t n, int64_t k) {
  check_enum(format.id, kFormatNames, "format");
  check_range(n, 0, SHUNT_MAX_ROWS, "n");
  check_multiple(n, format.band_rows(), "n", "rows are packed together");
  check_range(k, 0, SHUNT_MAX_WIDTH, "k");
  check_multiple(k, format.width_multiple(), "k", "a row's codes must fill whole 16-byte vectors");
  const int64_t scales = ceil_div(n, format.weight_block_rows()) * format.blocks(k);
  return {.data = static_cast<size_t>(n * format.code_bytes(k)),
          .scales = static_cast<size_t>(scales * format.scale_bytes())};
}

float convert_weights(const RowReader& read_row, int64_t n, int64_t k, Format format, std::byte* data,
                      std::byte* scales) {
  if (n == 0 || k == 0) return 1.0F;
  const float tensor_scale = format.has_tensor_scale() ? choose_tensor_scale(read_row, n, k, format) : 1.0F;
  const EncodedRows output{.data = data,
                           .stride_bytes = format.code_bytes(k),
                           .scales = scales,
                           .scale_row_bytes = format.blocks(k) * format.scale_bytes(),
                           .scale_block_bytes = format.scale_bytes(),
                           .tensor_scale = &tensor_scale,
                           .format = format};
  if (format.is_packed()) {
    convert_and_pack(read_row, n, k, output);
  } else if (format.weight_block_rows() == 1) {
    convert_by_rows(read_row, n, k, output);
  } else {
    convert_by_blocks(read_row, n, k, output);
  }
  return tensor_scale;
}

}  // namespace shunt
