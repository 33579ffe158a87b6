#include "checkpoint/storages.h"

#include <array>
#include <string_view>

#include "checkpoint/files.h"
#include "checkpoint/int4_storages.h"

namespace shunt::checkpoint {
namespace {

// A storage of floating-point codes with scales. The first row whose types and shape of scales fit is taken.
struct Storage {
  Element codes;
  std::optional<Element> scales;  // if empty, any float type or E8M0
  int64_t block_rows;
  int64_t block_columns;
  shunt_format format;      // holds it with no loss
  bool is_lenient = false;  // version 1.0 read it
};

constexpr auto kStorages = std::to_array<Storage>({
    {Element::kE4m3, {}, kFp8Block, kFp8Block, SHUNT_FORMAT_FP8, true},
    {Element::kE4m3, {}, kWhole, kWhole, SHUNT_FORMAT_FP8},
    {Element::kE4m3, Element::kE8m0, 1, 32, SHUNT_FORMAT_MXFP8},
    {Element::kE4m3, Element::kE8m0, 32, 32, SHUNT_FORMAT_MXFP8},
    {Element::kE4m3, {}, 1, kWhole, SHUNT_FORMAT_FP8_ROW},
    {Element::kE2m1, Element::kE8m0, 1, 32, SHUNT_FORMAT_MXFP4},
    {Element::kE2m1, Element::kE4m3, 1, 16, SHUNT_FORMAT_NVFP4},
});

Element code_element(const StoredTensor& codes) {
  if (codes.type == "F8_E4M3") return Element::kE4m3;
  if (codes.type == "U8" || codes.type == "I8") return Element::kE2m1;
  unsupported(codes.path,
              "unsupported quantisation: {} is {}, not BF16, F16, F32, F8_E4M3, bytes of E2M1 or a declared INT4",
              codes.name, codes.type);
}

Element element_of(const StoredTensor& scales) {
  if (scales.type == "F8_E8M0" || scales.type == "U8") return Element::kE8m0;
  return scales.type == "F8_E4M3" ? Element::kE4m3 : static_cast<Element>(scales.dtype());
}

// A scale for each row may lack the axis of the columns.
bool has_shape_of(const Storage& storage, const MatrixTensors& tensors, const Shape& shape, bool is_transposed) {
  if (storage.block_rows == kWhole) return tensors.is_one_number(shape);
  const int64_t rows = ceil_div(tensors.place().n, storage.block_rows);
  const int64_t columns = ceil_div(tensors.place().k, storage.block_columns);
  return shape == tensors.shape_of(rows, columns, is_transposed) ||
         (storage.block_columns == kWhole && shape == tensors.stacked({rows}));
}

// If the types fit some rows and the shape none, it returns the first of them, whose shape is then refused.
const Storage& storage_of(const MatrixTensors& tensors, const StoredTensor& codes, const StoredTensor& scales,
                          bool is_transposed) {
  const Element code = code_element(codes);
  const Element scale = element_of(scales);
  const Storage* nearest = nullptr;
  for (const Storage& storage : kStorages) {
    if (storage.codes != code || (storage.scales ? scale != *storage.scales : scale == Element::kE4m3)) continue;
    if (has_shape_of(storage, tensors, scales.shape, is_transposed)) return storage;
    if (nearest == nullptr) nearest = &storage;
  }
  if (nearest != nullptr) return *nearest;
  unsupported(codes.path, "unsupported quantisation: {} is {} with {} scales, and there is no format for that",
              codes.name, codes.type, scales.type);
}

Grid find_scales(const MatrixTensors& tensors, const StoredTensor& scales, const Storage& storage, bool is_transposed) {
  const Element element = element_of(scales);
  if (storage.block_rows == kWhole) return tensors.number(scales, element);
  const int64_t rows = ceil_div(tensors.place().n, storage.block_rows);
  if (storage.block_columns == kWhole && scales.shape == tensors.stacked({rows})) {
    return tensors.reshaped(scales.name, {rows}, element, rows, 1);
  }
  return tensors.grid(scales.name, element, rows, ceil_div(tensors.place().k, storage.block_columns), is_transposed);
}

// ModelOpt stores the factor, and compressed-tensors its reciprocal.
void find_tensor_scale(const MatrixTensors& tensors, StoredMatrix& matrix) {
  const std::optional<std::string> reciprocal = tensors.first_of({"weight_global_scale"});
  matrix.tensor_scale_divides = reciprocal.has_value();
  const StoredTensor tensor = tensors.at(reciprocal.value_or(tensors.name_of("weight_scale_2")));
  matrix.stored_tensor_scale = tensors.number(tensor, static_cast<Element>(tensor.dtype()));
}

void find_scaled_floats(const MatrixTensors& tensors, const StoredTensor& codes, StoredMatrix& matrix) {
  const bool is_packed = code_element(codes) == Element::kE2m1;
  const std::optional<std::string> scale_name =
      tensors.first_of({"weight_scale_inv", "weight_scale", "weight_scales", "scale"});
  if (!scale_name) {
    unsupported(codes.path, "unsupported quantisation: {} is {}, but has no block scales beside it", codes.name,
                codes.type);
  }
  const bool is_transposed = tensors.place().is_transposed && !is_packed;
  const StoredTensor scales = tensors.at(*scale_name);
  const Storage& storage = storage_of(tensors, codes, scales, is_transposed);
  const Format format = matrix.format = {storage.format};
  const int64_t n = matrix.n;
  const int64_t k = matrix.k;

  // gpt-oss gives each block of four-bit codes an axis of its own.
  const bool has_block_axis = codes.name.ends_with("_blocks");
  if (is_packed) {
    tensors.check_widths(codes, format);
    const Shape shape =
        has_block_axis ? Shape{n, format.blocks(k), format.code_bytes(format.block())} : Shape{n, k / 2};
    matrix.codes = tensors.reshaped(codes.name, shape, storage.codes, n, k);
  } else {
    matrix.codes = tensors.grid(codes.name, storage.codes, n, k, is_transposed);
  }
  matrix.scales = find_scales(tensors, scales, storage, is_transposed);
  matrix.scale_rows = storage.block_rows;
  matrix.scale_columns = storage.block_columns;
  matrix.has_power_of_two_scales |= matrix.scales.element == Element::kE8m0;
  if (format.has_tensor_scale()) find_tensor_scale(tensors, matrix);
  matrix.is_lenient &= storage.is_lenient || has_block_axis;
}

}  // namespace

StoredMatrix find_matrix(const MatrixTensors& tensors, const ModelConfig& config) {
  const MatrixPlace& place = tensors.place();
  const StoredTensor codes =
      tensors.at(tensors.first_of({"weight_blocks", "weight", "weight_packed", "qweight"}).value_or(place.name));
  // Version 1.0 did not hold a checkpoint to its scale_fmt.
  StoredMatrix matrix{.path = &codes.path,
                      .name = codes.name,
                      .n = place.n,
                      .k = place.k,
                      .has_power_of_two_scales = config.quantization.has_power_of_two_scales && !config.is_lenient,
                      .is_lenient = config.is_lenient};
  if (config.family->has_biases) {
    const StoredTensor bias = tensors.at(tensors.name_of("bias"));
    matrix.bias = tensors.reshaped(bias.name, {place.n}, static_cast<Element>(bias.dtype()), place.n, 1);
  }
  if (const std::optional<shunt_dtype> dtype = codes.float_dtype()) {
    if (tensors.first_of({"weight_scale_inv"})) {
      damaged(codes.path, "{} is {}, yet has FP8's scales", codes.name, codes.type);
    }
    matrix.codes = tensors.grid(codes.name, static_cast<Element>(*dtype), place.n, place.k, place.is_transposed);
  } else if (!find_int4(tensors, config.quantization, codes, matrix)) {
    find_scaled_floats(tensors, codes, matrix);
  }
  return matrix;
}

}  // namespace shunt::checkpoint
