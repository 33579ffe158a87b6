#include "ops/common/operands.h"

#include <algorithm>
#include <array>

namespace shunt {
namespace {

// TMA takes strides below 2^40 bytes. An operand's whole extent is kept below it too, so no offset can overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 40;

// "owner.field", without allocating.
class FieldName {
 public:
  FieldName(std::string_view owner, std::string_view field) {
    length_ = owner.copy(letters_.data(), letters_.size() / 2);
    letters_[length_++] = '.';
    length_ += field.copy(letters_.data() + length_, letters_.size() - length_);
  }
  operator std::string_view() const { return {letters_.data(), length_}; }  // NOLINT(google-explicit-constructor)

 private:
  std::array<char, 64> letters_{};
  size_t length_;
};

// One dimension of an operand: `count` steps over things of `inner` elements.
struct Dimension {
  int64_t count;
  int64_t inner;
  int element_bits;
  int alignment;
};

int64_t checked_stride_bytes(int64_t stride, const Dimension& dimension, std::string_view name, int64_t least) {
  const int64_t elements = stride == 0 ? dimension.inner : stride;
  const int64_t most = (kMaxBytes - 1) * 8 / dimension.element_bits / std::max<int64_t>(dimension.count, 1);
  check_range(elements, least, most, name,
              "it must step over what it holds, and the operand must span less than 2^40 bytes");
  check_multiple(elements, std::max(dimension.alignment * 8 / dimension.element_bits, 1), name,
                 "each step must keep the pointer's alignment");
  return elements * dimension.element_bits / 8;
}

int64_t checked_stride_bytes(int64_t stride, const Dimension& dimension, std::string_view name) {
  return checked_stride_bytes(stride, dimension, name, dimension.inner);
}

std::byte* checked_data(const void* data, bool has_elements, int alignment, std::string_view name) {
  if (has_elements) check_pointer(data, alignment, name);
  return static_cast<std::byte*>(const_cast<void*>(data));
}

void check_unused(const void* pointer, Format format, std::string_view name) {
  require(pointer == nullptr, "{} is set, but {} has none", name, kFormatNames.of(format.id));
}

const float* checked_tensor_scales(const float* scales, Format format, std::string_view name) {
  if (!format.has_tensor_scale()) check_unused(scales, format, name);
  check_aligned(scales, alignof(float), name);
  return scales;
}

const uint8_t* checked_zero_points(const uint8_t* zero_points, Format format, std::string_view name) {
  if (!format.has_zero_points()) check_unused(zero_points, format, name);
  return zero_points;
}

shunt_dtype checked_scale_dtype(shunt_dtype dtype, Format format, std::string_view name) {
  check_enum(dtype, kDtypeNames, name);
  require(format.scale_type() == ScaleType::kHalf || dtype == 0, "{} is {}, but {} has no choice of scales' type", name,
          kDtypeNames.of(dtype), kFormatNames.of(format.id));
  require(dtype != SHUNT_DTYPE_F32, "{} is SHUNT_DTYPE_F32, but the scales of {} are BF16 or F16", name,
          kFormatNames.of(format.id));
  return dtype;
}

}  // namespace

shunt_dtype checked_dtype(shunt_dtype dtype, std::string_view name) {
  check_enum(dtype, kDtypeNames, name);
  return dtype;
}

shunt_dtype checked_real_type(shunt_real_type type, std::string_view name) {
  check_enum(type, kRealTypeNames, name);
  if (type == SHUNT_REAL_F32) return SHUNT_DTYPE_F32;
  return type == SHUNT_REAL_BF16 ? SHUNT_DTYPE_BF16 : SHUNT_DTYPE_F16;
}

Format checked_format(shunt_format format, std::string_view name) {
  check_enum(format, kFormatNames, name);
  return {format};
}

Format checked_activation_format(shunt_format format, std::string_view name) {
  const Format known = checked_format(format, name);
  require(!known.is_weights_only(), "{} is {}, which is for weights only; the rows that such weights multiply are {}",
          name, kFormatNames.of(format), kFormatNames.of(known.activations().id));
  return known;
}

int32_t checked_width(int64_t width, int multiple, std::string_view name, int64_t least) {
  check_range(width, least, SHUNT_MAX_WIDTH, name);
  check_multiple(width, multiple, name,
                 "a row moves in whole vectors, of at least 8 elements and 16 bytes in its format");
  return static_cast<int32_t>(width);
}

Matrix checked_matrix(const MatrixArgument& argument, int64_t rows, int64_t width, shunt_dtype dtype, int alignment) {
  return {checked_data(argument.data, rows * width > 0, alignment, argument.name),
          checked_stride_bytes(argument.stride, {rows, width, 8 * bytes_of(dtype), alignment}, argument.stride_name),
          dtype};
}

EncodedRows checked_rows(const shunt_rows* argument, int64_t rows, int64_t width, Format format,
                         std::string_view name) {
  const bool has_elements = rows * width > 0;
  if (argument == nullptr && !has_elements) return {.format = format};
  const shunt_rows given = read_struct(argument, name);
  EncodedRows view{
      .data = checked_data(given.data, has_elements, kVectorBytes, FieldName(name, "data")),
      .stride_bytes = checked_stride_bytes(given.row_stride, {rows, width, format.code_bits(), kVectorBytes},
                                           FieldName(name, "row_stride")),
      .tensor_scale = checked_tensor_scales(given.tensor_scale, format, FieldName(name, "tensor_scale")),
      .format = format};
  if (!format.has_scales()) {
    check_unused(given.scales, format, FieldName(name, "scales"));
    return view;
  }
  const int64_t blocks = format.blocks(width);
  const int bytes = format.scale_bytes();
  view.scales = checked_data(given.scales, has_elements, bytes, FieldName(name, "scales"));
  view.scale_block_bytes = checked_stride_bytes(given.scale_block_stride, {blocks, 1, 8 * bytes, bytes},
                                                FieldName(name, "scale_block_stride"));
  view.scale_row_bytes =
      checked_stride_bytes(given.scale_row_stride, {rows, blocks * view.scale_block_bytes / bytes, 8 * bytes, bytes},
                           FieldName(name, "scale_row_stride"), std::min<int64_t>(blocks, 1));
  require(rows <= 1 || blocks <= 1 || view.scale_row_bytes >= blocks * view.scale_block_bytes ||
              view.scale_block_bytes >= rows * view.scale_row_bytes,
          "{0}.scale_row_stride {1} and {0}.scale_block_stride {2} make the scales of {3} rows of {4} blocks overlap",
          name, given.scale_row_stride, given.scale_block_stride, rows, blocks);
  return view;
}

// Weights are only read, so experts may interleave or overlap.
WeightStrides checked_weight_strides(WeightStrides given, int64_t experts, int64_t n, int64_t k, Format format,
                                     std::string_view name) {
  const int bits = format.code_bits();
  const int64_t row = checked_stride_bytes(given.row, {n, k, bits, kVectorBytes}, FieldName(name, "row_stride"));
  return {row, checked_stride_bytes(given.expert, {experts, n * row * 8 / bits, bits, kVectorBytes},
                                    FieldName(name, "expert_stride"), n > 0 ? k : 0)};
}

Weights checked_weights(const shunt_weights* argument, int64_t experts, int64_t n, int64_t k, Format format,
                        std::string_view name) {
  const bool has_elements = experts * n * k > 0;
  if (argument == nullptr && !has_elements) return {.format = format};
  const shunt_weights given = read_struct(argument, name);
  check_enum(given.format, kFormatNames, FieldName(name, "format"));
  require(given.format == format.id, "{}.format is {}, but the plan's is {}", name, kFormatNames.of(given.format),
          kFormatNames.of(format.id));
  std::byte* data = checked_data(given.data, has_elements, kVectorBytes, FieldName(name, "data"));
  const auto [row_stride, expert_stride] =
      checked_weight_strides({given.row_stride, given.expert_stride}, experts, n, k, format, name);
  require(!format.is_packed() || row_stride == format.code_bytes(k),
          "{}.row_stride is {}, but the rows of {} are dense: slice or separate the matrix before packing it", name,
          given.row_stride, kFormatNames.of(format.id));
  Weights view{.data = data,
               .row_stride = row_stride,
               .expert_stride = expert_stride,
               .zero_points = checked_zero_points(given.zero_points, format, FieldName(name, "zero_points")),
               .tensor_scales = checked_tensor_scales(given.tensor_scales, format, FieldName(name, "tensor_scales")),
               .bias = given.bias,
               .format = format,
               .scale_dtype = checked_scale_dtype(given.scale_dtype, format, FieldName(name, "scale_dtype"))};
  view.bias_dtype = checked_real_type(given.bias_type, FieldName(name, "bias_type"));
  const int bias_bytes = bytes_of(view.bias_dtype);
  check_aligned(given.bias, bias_bytes, FieldName(name, "bias"));
  view.bias_expert_stride = checked_stride_bytes(given.bias_expert_stride, {experts, n, 8 * bias_bytes, bias_bytes},
                                                 FieldName(name, "bias_expert_stride")) /
                            bias_bytes;
  if (!format.has_scales()) {
    check_unused(given.scales, format, FieldName(name, "scales"));
    return view;
  }
  const int64_t scale_rows = ceil_div(n, format.weight_block_rows());
  const int bytes = format.scale_bytes();
  view.scales = checked_data(given.scales, has_elements, bytes, FieldName(name, "scales"));
  view.scale_row_stride = checked_stride_bytes(given.scale_row_stride, {scale_rows, format.blocks(k), 8 * bytes, bytes},
                                               FieldName(name, "scale_row_stride"));
  view.scale_expert_stride = checked_stride_bytes(
      given.scale_expert_stride, {experts, scale_rows * view.scale_row_stride / bytes, 8 * bytes, bytes},
      FieldName(name, "scale_expert_stride"), format.blocks(k));
  return view;
}

}  // namespace shunt
