#include "checkpoint/encoding.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

void check_groups_in_order(const StoredMatrix& matrix) {
  const std::vector<float> groups = matrix.column_groups.to_floats();
  for (int64_t column = 0; column < std::ssize(groups); ++column) {
    if (static_cast<int64_t>(groups[column]) == column / matrix.scale_columns) continue;
    unsupported(
        *matrix.path,
        "the g_idx of {} puts column {} in group {}, as desc_act or actorder does; INT4 needs a group's columns "
        "together",
        matrix.name, column, groups[column]);
  }
  matrix.column_groups.release();
}

// Within its normal range, F16 holds every BF16 value, and three more bits of an F32.
bool has_scales_within_f16(const StoredMatrix& matrix) {
  if (matrix.scales.element == Element::kF16) return true;
  const std::vector<float> scales = matrix.scales.to_floats();
  matrix.scales.release();
  return std::ranges::all_of(
      scales, [](float scale) { return scale == 0 || (std::abs(scale) >= 0x1p-14F && std::abs(scale) < 0x1.FFCp15F); });
}

// Symmetric GPTQ stores zero points too, which are all the default.
bool needs_zero_points(const StoredMatrix& matrix) {
  const bool is_needed = !matrix.zero_points.all_are(kDefaultZeroPoint);
  matrix.zero_points.words.release();
  return is_needed;
}

}  // namespace

Encoding choose_encoding(Format format, std::span<const StoredMatrix> matrices) {
  std::ranges::for_each(matrices, check_groups_in_order);
  Encoding encoding{format};
  if (!format.has_zero_points()) return encoding;
  const auto is_copied = [&](const StoredMatrix& matrix) { return matrix.is_copied_to(format); };
  const auto is_in_bf16 = [](const StoredMatrix& matrix) { return matrix.scales.element == Element::kBf16; };
  // A matrix that is converted gets BF16 scales.
  if (std::ranges::all_of(matrices, is_copied) && !std::ranges::all_of(matrices, is_in_bf16) &&
      std::ranges::all_of(matrices, has_scales_within_f16)) {
    encoding.scale_dtype = SHUNT_DTYPE_F16;
  }
  encoding.has_zero_points = std::ranges::any_of(
      matrices, [&](const StoredMatrix& matrix) { return is_copied(matrix) && needs_zero_points(matrix); });
  return encoding;
}

}  // namespace shunt::checkpoint
