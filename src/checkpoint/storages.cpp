#include "checkpoint/storages.h"

#include <array>
#include <initializer_list>
#include <string_view>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kWhole = 0;  // a block as long as the matrix

// A quantised storage. The first row whose types and shape of scales fit is taken.
struct Storage {
  Element codes;
  std::optional<Element> scales;  // if empty, any float type or E8M0
  int64_t block_rows;
  int64_t block_columns;
  std::optional<shunt_format> format;  // holds it with no loss; empty if none does
  std::string_view name;
  bool is_lenient = false;  // version 1.0 read it
};

constexpr auto kStorages = std::to_array<Storage>({
    {Element::kE4m3, {}, kFp8Block, kFp8Block, SHUNT_FORMAT_FP8, "block FP8", true},
    {Element::kE4m3, {}, kWhole, kWhole, SHUNT_FORMAT_FP8, "per-tensor FP8"},
    {Element::kE4m3, Element::kE8m0, 1, 32, SHUNT_FORMAT_MXFP8, "MXFP8"},
    {Element::kE4m3, Element::kE8m0, 32, 32, SHUNT_FORMAT_MXFP8, "MXFP8 in square blocks"},
    {Element::kE4m3, {}, 1, kWhole, {}, "FP8 with a scale for each row"},
    {Element::kE2m1, Element::kE8m0, 1, 32, SHUNT_FORMAT_MXFP4, "MXFP4"},
    {Element::kE2m1, Element::kE4m3, 1, 16, SHUNT_FORMAT_NVFP4, "NVFP4"},
});

Element code_element(const StoredTensor& codes) {
  if (codes.type == "F8_E4M3") return Element::kE4m3;
  if (codes.type == "U8" || codes.type == "I8") return Element::kE2m1;
  unsupported(codes.path, "unsupported quantisation: {} is {}, not BF16, F16, F32, F8_E4M3 or bytes of E2M1",
              codes.name, codes.type);
}

Element scale_element(const StoredTensor& scales) {
  if (scales.type == "F8_E8M0" || scales.type == "U8") return Element::kE8m0;
  return scales.type == "F8_E4M3" ? Element::kE4m3 : static_cast<Element>(scales.dtype());
}

class MatrixFinder {
 public:
  MatrixFinder(TensorStore& tensors, const ModelConfig& config, const MatrixPlace& place)
      : tensors_(tensors), config_(config), place_(place), is_transposed_(place.is_transposed) {}

  StoredMatrix find();

 private:
  std::string name_of(std::string_view part) const;
  std::optional<std::string> first_of(std::initializer_list<std::string_view> parts);
  Shape stacked(Shape shape) const;
  Shape shape_of(int64_t rows, int64_t columns) const;
  Shape scale_shape(const Storage& storage) const;
  bool is_one_number(const Shape& shape) const;
  Grid grid(const std::string& name, Element element, int64_t rows, int64_t columns);
  Grid number(const StoredTensor& tensor, Element element) const;
  const Storage& storage_of(const StoredTensor& codes, const StoredTensor& scales) const;
  void find_quantized(const StoredTensor& codes, StoredMatrix& matrix);
  void find_tensor_scale(StoredMatrix& matrix);

  TensorStore& tensors_;
  const ModelConfig& config_;
  const MatrixPlace& place_;
  bool is_transposed_;
};

// Parts go by the names that they have in a module: beside "up_proj.weight" lie "up_proj.weight_scale" and
// "up_proj.bias". A stacked tensor has no module, so those of "down_proj" are "down_proj_scale" and "down_proj_bias".
std::string MatrixFinder::name_of(std::string_view part) const {
  constexpr std::string_view kWeight = "weight";
  const std::string& name = place_.name;
  if (part.starts_with(kWeight)) return std::string(name).append(part.substr(kWeight.size()));
  return (name.ends_with(kWeight) ? name.substr(0, name.size() - kWeight.size()) : name + "_").append(part);
}

std::optional<std::string> MatrixFinder::first_of(std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (std::string name = name_of(part); tensors_.has(name)) return name;
  }
  return std::nullopt;
}

Shape MatrixFinder::stacked(Shape shape) const {
  if (place_.expert) shape.insert(shape.begin(), config_.moe.num_experts);
  return shape;
}

Shape MatrixFinder::shape_of(int64_t rows, int64_t columns) const {
  return stacked(is_transposed_ ? Shape{columns, rows} : Shape{rows, columns});
}

// As [rows, columns], whether or not the tensor is stacked or transposed.
Shape MatrixFinder::scale_shape(const Storage& storage) const {
  const auto blocks = [](int64_t extent, int64_t block) { return block == kWhole ? 1 : ceil_div(extent, block); };
  return {blocks(place_.n, storage.block_rows), blocks(place_.k, storage.block_columns)};
}

// A matrix's one number may have any number of axes.
bool MatrixFinder::is_one_number(const Shape& shape) const {
  return shape == stacked({}) || shape == stacked({1}) || shape == stacked({1, 1});
}

Grid MatrixFinder::grid(const std::string& name, Element element, int64_t rows, int64_t columns) {
  const StoredTensor tensor = tensors_.at(name, shape_of(rows, columns));
  const int64_t index = place_.expert.value_or(0);
  return is_transposed_ ? Grid::within(tensor.bytes, element, columns, rows, index).transposed()
                        : Grid::within(tensor.bytes, element, rows, columns, index);
}

Grid MatrixFinder::number(const StoredTensor& tensor, Element element) const {
  if (!is_one_number(tensor.shape)) {
    damaged(tensor.path, "{} has shape {}; it must hold one number for each matrix", tensor.name,
            to_string(tensor.shape));
  }
  return Grid::within(tensor.bytes, element, 1, 1, place_.expert.value_or(0));
}

// If the types fit some rows and the shape none, it returns the first of them, whose shape is then refused.
const Storage& MatrixFinder::storage_of(const StoredTensor& codes, const StoredTensor& scales) const {
  const Element code = code_element(codes);
  const Element scale = scale_element(scales);
  const Storage* nearest = nullptr;
  for (const Storage& storage : kStorages) {
    if (storage.codes != code || (storage.scales ? scale != *storage.scales : scale == Element::kE4m3)) continue;
    const Shape shape = scale_shape(storage);
    if (storage.block_rows == kWhole ? is_one_number(scales.shape) : scales.shape == shape_of(shape[0], shape[1])) {
      return storage;
    }
    if (nearest == nullptr) nearest = &storage;
  }
  if (nearest != nullptr) return *nearest;
  unsupported(codes.path,
              "unsupported quantisation: {} is {} with {} scales; there is no format for that, nor for INT4",
              codes.name, codes.type, scales.type);
}

void MatrixFinder::find_quantized(const StoredTensor& codes, StoredMatrix& matrix) {
  const bool is_packed = code_element(codes) == Element::kE2m1;
  const std::optional<std::string> scale_name =
      first_of({"weight_scale_inv", "weight_scale", "weight_scales", "scale"});
  if (!scale_name) {
    unsupported(codes.path, "unsupported quantisation: {} is {}, but has no block scales beside it", codes.name,
                codes.type);
  }
  is_transposed_ &= !is_packed;
  const StoredTensor scales = tensors_.at(*scale_name);
  const Storage& storage = storage_of(codes, scales);
  if (!storage.format) {
    unsupported(codes.path, "unsupported quantisation: {} is {}, for which there is no format", codes.name,
                storage.name);
  }
  const Format format = matrix.format = {*storage.format};
  const int64_t n = place_.n;
  const int64_t k = place_.k;

  // gpt-oss gives each block of four-bit codes an axis of its own.
  const bool has_block_axis = codes.name.ends_with("_blocks");
  if (is_packed) {
    check_widths(config_, format);
    const Shape shape =
        has_block_axis ? Shape{n, format.blocks(k), format.code_bytes(format.block())} : Shape{n, k / 2};
    matrix.codes =
        Grid::within(tensors_.at(codes.name, stacked(shape)).bytes, storage.codes, n, k, place_.expert.value_or(0));
  } else {
    matrix.codes = grid(std::string(codes.name), storage.codes, n, k);
  }

  if (storage.block_rows == kWhole) {  // every block of the format repeats the one scale
    matrix.scale_rows = format.weight_block_rows();
    const Grid scale = number(scales, scale_element(scales));
    matrix.scales = {scale.data, scale.element, ceil_div(n, matrix.scale_rows), format.blocks(k), 0, 0};
  } else {
    matrix.scale_rows = storage.block_rows;
    const Shape shape = scale_shape(storage);
    matrix.scales = grid(*scale_name, scale_element(scales), shape[0], shape[1]);
  }
  if (format.has_tensor_scale()) find_tensor_scale(matrix);
  matrix.is_lenient &= storage.is_lenient || has_block_axis;
}

// ModelOpt stores the factor, and compressed-tensors its reciprocal.
void MatrixFinder::find_tensor_scale(StoredMatrix& matrix) {
  const std::string reciprocal = name_of("weight_global_scale");
  matrix.tensor_scale_divides = tensors_.has(reciprocal);
  const StoredTensor tensor = tensors_.at(matrix.tensor_scale_divides ? reciprocal : name_of("weight_scale_2"));
  matrix.stored_tensor_scale = number(tensor, static_cast<Element>(tensor.dtype()));
}

StoredMatrix MatrixFinder::find() {
  const std::string name = first_of({"weight_blocks", "weight", "weight_packed", "qweight"}).value_or(place_.name);
  const StoredTensor codes = tensors_.at(name);
  StoredMatrix matrix{.path = &codes.path, .name = codes.name, .is_lenient = config_.is_lenient};
  if (config_.family->has_biases) {
    const StoredTensor bias = tensors_.at(name_of("bias"), stacked({place_.n}));
    matrix.bias = Grid::within(bias.bytes, static_cast<Element>(bias.dtype()), place_.n, 1, place_.expert.value_or(0));
  }
  if (const std::optional<shunt_dtype> dtype = codes.float_dtype()) {
    if (first_of({"weight_scale_inv"})) damaged(codes.path, "{} is {}, yet has FP8's scales", name, codes.type);
    matrix.codes = grid(name, static_cast<Element>(*dtype), place_.n, place_.k);
  } else {
    find_quantized(codes, matrix);
  }
  return matrix;
}

}  // namespace

StoredMatrix find_matrix(TensorStore& tensors, const ModelConfig& config, const MatrixPlace& place) {
  return MatrixFinder(tensors, config, place).find();
}

void check_widths(const ModelConfig& config, Format format) {
  const shunt_moe_desc& moe = config.moe;
  const int multiple = format.width_multiple();
  if (moe.hidden % multiple != 0 || moe.intermediate % multiple != 0) {
    unsupported(config.path, "the hidden size is {} and the experts' width {}; {} needs multiples of {}", moe.hidden,
                moe.intermediate, format.name(), multiple);
  }
  if (moe.shared_intermediate % multiple != 0) {
    unsupported(config.path, "the shared experts' width is {}; {} needs multiples of {}", moe.shared_intermediate,
                format.name(), multiple);
  }
}

}  // namespace shunt::checkpoint
