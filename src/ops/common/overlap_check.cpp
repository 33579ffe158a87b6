#include "ops/common/overlap_check.h"

namespace shunt {

void OverlapCheck::add(std::string_view name, bool written, const Matrix& matrix, int64_t rows, int64_t width) {
  add({name, matrix.data, width * bytes_of(matrix.dtype), rows, matrix.stride_bytes}, written);
}

void OverlapCheck::add(std::string_view name, bool written, const EncodedRows& encoded, int64_t rows, int64_t width) {
  if (rows == 0 || width == 0) return;
  add({name, encoded.data, encoded.format.code_bytes(width), rows, encoded.stride_bytes}, written);
  add(name, /*written=*/false, encoded.tensor_scale, 1);
  if (!encoded.format.has_scales()) return;
  const int64_t blocks = encoded.format.blocks(width);
  const int bytes = encoded.format.scale_bytes();
  if (encoded.scale_row_bytes >= encoded.scale_block_bytes) {
    add({name, encoded.scales, (blocks - 1) * encoded.scale_block_bytes + bytes, rows, encoded.scale_row_bytes},
        written);
  } else {
    add({name, encoded.scales, (rows - 1) * encoded.scale_row_bytes + bytes, blocks, encoded.scale_block_bytes},
        written);
  }
}

// An expert counts from its first row's start to its last row's end.
void OverlapCheck::add(std::string_view name, bool written, const Weights& weights, int64_t experts, int64_t n,
                       int64_t k) {
  const int64_t bias_bytes = bytes_of(weights.bias_dtype);
  const Format format = weights.format;
  add({name, weights.bias, n * bias_bytes, experts, weights.bias_expert_stride * bias_bytes}, written);
  add(name, written, weights.tensor_scales, experts);
  if (n == 0 || k == 0) return;
  add({name, weights.data, (n - 1) * weights.row_stride + format.code_bytes(k), experts, weights.expert_stride},
      written);
  const int64_t last_scales = (ceil_div(n, format.weight_block_rows()) - 1) * weights.scale_row_stride;
  const int64_t scale_bytes = last_scales + format.blocks(k) * format.scale_bytes();
  add({name, weights.scales, scale_bytes, experts, weights.scale_expert_stride}, written);
  constexpr int kHalfBytes = bytes_of(ScaleType::kHalf);
  add({name, weights.zero_points, scale_bytes / kHalfBytes, experts, weights.scale_expert_stride / kHalfBytes},
      written);
}

void OverlapCheck::add(const Region& region, bool written) {
  if (region.data == nullptr) return;
  if (num_written_ + num_read_ == kMaxRegions) fail(SHUNT_ERROR_INTERNAL, "{} is one operand too many", region.name);
  for (size_t i = 0; i < num_written_; ++i) check_apart(regions_[i], region);
  if (written) {
    for (size_t i = kMaxRegions - num_read_; i < kMaxRegions; ++i) check_apart(region, regions_[i]);
  }
  regions_[written ? num_written_++ : kMaxRegions - ++num_read_] = region;
}

}  // namespace shunt
