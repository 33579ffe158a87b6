#include "checkpoint/int4_storages.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

struct NibbleTensor {
  std::string_view part;
  Packing packing = Packing::kColumns;
  uint32_t addend = 0;
};

struct Int4Storage {
  Int4Method method;
  std::string_view code_type;
  NibbleTensor codes;
  std::string_view scales;
  NibbleTensor zero_points;  // this and the next have no name where the storage lacks them
  std::string_view column_groups;
  bool is_transposed = false;  // all of its tensors
};

constexpr Int4Storage like_gptq(Int4Method method, Packing codes, Packing zero_points, uint32_t zero_point_addend) {
  return {method, "I32", {"qweight", codes}, "scales", {"qzeros", zero_points, zero_point_addend}, "g_idx", true};
}

constexpr auto kInt4Storages = std::to_array<Int4Storage>({
    // compressed-tensors
    {Int4Method::kNone,
     "I32",
     {"weight_packed"},
     "weight_scale",
     {"weight_zero_point", Packing::kRows},
     "weight_g_idx"},
    like_gptq(Int4Method::kGptq, Packing::kColumns, Packing::kRows, 1),
    like_gptq(Int4Method::kGptqV2, Packing::kColumns, Packing::kRows, 0),
    like_gptq(Int4Method::kAwq, Packing::kInterleavedRows, Packing::kInterleavedRows, 0),
    // Adding 8 turns two's complement into a code whose zero point is 8.
    {Int4Method::kW4afp8, "I8", {"weight", Packing::kColumns, 8}, "weight_scale_inv"},
});

// The widest groups come first, so that a row with one scale takes the format with the fewest.
constexpr auto kGroups = std::to_array<std::pair<int64_t, shunt_format>>({
    {128, SHUNT_FORMAT_INT4_G128},
    {kWhole, SHUNT_FORMAT_INT4_G128},
    {64, SHUNT_FORMAT_INT4_G64},
    {32, SHUNT_FORMAT_INT4_G32},
});

std::string words_named(const MatrixTensors& tensors, std::string_view part) {
  const StoredTensor tensor = tensors.at(tensors.name_of(part));
  if (tensor.type != "I32") unsupported(tensor.path, "{} is {}; it must be I32", tensor.name, tensor.type);
  return std::string(tensor.name);
}

Nibbles find_nibbles(const MatrixTensors& tensors, const NibbleTensor& tensor, int64_t rows, int64_t columns,
                     bool is_transposed) {
  (tensor.packing == Packing::kColumns ? columns : rows) /= kNibblesPerWord;
  return {tensors.grid(words_named(tensors, tensor.part), Element::kI32, rows, columns, is_transposed), tensor.packing,
          tensor.addend};
}

// If no group fits the scales' shape, it takes the first, whose shape is then refused.
void find_scales(const MatrixTensors& tensors, const Int4Storage& storage, StoredMatrix& matrix) {
  const StoredTensor scales = tensors.at(tensors.name_of(storage.scales));
  const auto* found = std::ranges::find_if(kGroups, [&](const auto& group) {
    return scales.shape == tensors.shape_of(matrix.n, ceil_div(matrix.k, group.first), storage.is_transposed);
  });
  const auto [group, format] = found != kGroups.end() ? *found : kGroups[0];
  matrix.format = {format};
  matrix.scale_columns = group;
  matrix.scales = tensors.grid(scales.name, static_cast<Element>(scales.dtype()), matrix.n, ceil_div(matrix.k, group),
                               storage.is_transposed);
}

}  // namespace

bool find_int4(const MatrixTensors& tensors, const Quantization& quantization, const StoredTensor& codes,
               StoredMatrix& matrix) {
  const auto* storage = std::ranges::find_if(kInt4Storages, [&](const Int4Storage& each) {
    return each.method == quantization.int4_method && codes.type == each.code_type &&
           codes.name == tensors.name_of(each.codes.part);
  });
  if (storage == kInt4Storages.end()) return false;
  const int64_t n = matrix.n;
  const int64_t k = matrix.k;
  matrix.is_lenient = false;
  tensors.check_widths(codes, {SHUNT_FORMAT_INT4_G32});
  if (codes.type == "I8") {  // four such bytes read as a word
    matrix.int4_codes = {tensors.reshaped(codes.name, {n, k / 2}, Element::kI32, n, k / kNibblesPerWord),
                         storage->codes.packing, storage->codes.addend};
  } else {
    matrix.int4_codes = find_nibbles(tensors, storage->codes, n, k, storage->is_transposed);
  }
  find_scales(tensors, *storage, matrix);
  const auto has = [&](std::string_view part) { return !part.empty() && tensors.first_of({part}); };
  if (quantization.is_asymmetric || has(storage->zero_points.part)) {
    matrix.zero_points = find_nibbles(tensors, storage->zero_points, n, matrix.scales.columns, storage->is_transposed);
  }
  if (has(storage->column_groups)) {
    matrix.column_groups = tensors.reshaped(words_named(tensors, storage->column_groups), {k}, Element::kI32, 1, k);
  }
  return true;
}

}  // namespace shunt::checkpoint
