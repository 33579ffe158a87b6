#include "arguments/probe.h"

#include <algorithm>

#include "reference/encoded.h"
#include "support/device_array.h"

namespace shunt::test {
namespace {

int64_t elements_in_16_bytes(shunt_format format) { return 128 / code_type(format).bits(); }

}  // namespace

void Probe::expect(shunt_status status, const std::string& name, const std::string& value) const {
  EXPECT_STATUS(call_(), status, name) << "with " << value;
}

size_t Probe::cut_after_last_set_word(void* structure, size_t bytes) {
  auto* begin = static_cast<uint8_t*>(structure);
  size_t size = bytes;
  while (std::all_of(begin + size - 8, begin + size, [](uint8_t byte) { return byte == 0; })) size -= 8;
  std::fill(begin + size, begin + bytes, kDirty);
  return size;
}

void Probe::width(const std::string& name, int64_t& field, int64_t multiple, int64_t least) const {
  range(name, field, least, SHUNT_MAX_WIDTH);
  refuses(name, field,
          {multiple / 2, 3 * multiple + 1, -multiple, SHUNT_MAX_WIDTH + multiple, (int64_t{1} << 32) + 128});
}

void Probe::stride(const std::string& name, int64_t& field, int64_t width, int64_t multiple) const {
  refuses(name, field, {-width, INT64_MIN, INT64_MAX, int64_t{1} << 62});
  if (width > multiple) refuses(name, field, {width - multiple});  // a stride of 0 is the default
  if (multiple > 1) refuses(name, field, {width + multiple / 2});
}

void Probe::rows(const std::string& name, const shunt_rows*& field, shunt_format format, int64_t width) const {
  structure(name, field);
  shunt_rows copy = *field;
  const shunt_rows* const original = std::exchange(field, &copy);
  const Encoded shape(format, 0, width);
  pointer(name + ".data", copy.data, 16);
  stride(name + ".row_stride", copy.row_stride, width, elements_in_16_bytes(format));
  if (format == SHUNT_FORMAT_BF16) {
    refuses(name + ".scales", copy.scales, {copy.data});
  } else {
    pointer(name + ".scales", copy.scales, shape.scale_bytes());
    stride(name + ".scale_row_stride", copy.scale_row_stride, shape.blocks(), 1);
    refuses(name + ".scale_block_stride", copy.scale_block_stride, {-1, INT64_MIN, INT64_MAX});
  }
  optional_pointer(name + ".tensor_scale", copy.tensor_scale, 4);
  if (format != SHUNT_FORMAT_NVFP4)
    refuses(name + ".tensor_scale", copy.tensor_scale, {static_cast<float*>(copy.data)});
  field = original;
}

void Probe::weights(const std::string& name, const shunt_weights*& field, int64_t n, int64_t k) const {
  structure(name, field);
  shunt_weights copy = *field;
  const shunt_weights* const original = std::exchange(field, &copy);
  const Encoded shape(copy.format, 0, k);
  refuses(name + ".format", copy.format, {-1, (copy.format + 1) % kLastFormat, kLastFormat + 1});
  pointer(name + ".data", copy.data, 16);
  stride(name + ".row_stride", copy.row_stride, k, elements_in_16_bytes(copy.format));
  if (is_packed(copy.format)) refuses(name + ".row_stride", copy.row_stride, {2 * k});
  stride(name + ".expert_stride", copy.expert_stride, k, elements_in_16_bytes(copy.format));
  if (copy.format == SHUNT_FORMAT_BF16) {
    refuses(name + ".scales", copy.scales, {copy.data});
  } else {
    pointer(name + ".scales", copy.scales, shape.scale_bytes());
    stride(name + ".scale_row_stride", copy.scale_row_stride, shape.blocks(), 1);
    stride(name + ".scale_expert_stride", copy.scale_expert_stride, shape.blocks(), 1);
  }
  refuses(name + ".scale_dtype", copy.scale_dtype, {-1, SHUNT_DTYPE_F32, 3});
  if (!is_int4(copy.format)) {
    refuses(name + ".scale_dtype", copy.scale_dtype, {SHUNT_DTYPE_F16});
    refuses(name + ".zero_points", copy.zero_points, {static_cast<const uint8_t*>(copy.data)});
  }
  optional_pointer(name + ".tensor_scales", copy.tensor_scales, 4);
  optional_pointer(name + ".bias", copy.bias, 4);
  range(name + ".bias_type", copy.bias_type, 0, SHUNT_REAL_F16);
  stride(name + ".bias_expert_stride", copy.bias_expert_stride, n, 1);
  field = original;
}

void Probe::router(const shunt_router*& field, int64_t hidden) const {
  structure("router", field);
  shunt_router copy = *field;
  const shunt_router* const original = std::exchange(field, &copy);
  pointer("router.matrix", copy.matrix, 16);
  stride("router.row_stride", copy.row_stride, hidden, 8);
  optional_pointer("router.logit_bias", copy.logit_bias, 4);
  optional_pointer("router.choice_bias", copy.choice_bias, 4);
  optional_pointer("router.expert_scales", copy.expert_scales, 4);
  range("router.logit_bias_type", copy.logit_bias_type, 0, SHUNT_REAL_F16);
  range("router.choice_bias_type", copy.choice_bias_type, 0, SHUNT_REAL_F16);
  // The layer lacks the table's length, and the route plan takes no table.
  refuses("router.id_table", copy.id_table, {static_cast<const int32_t*>(copy.matrix)});
  range("router.dtype", copy.dtype, 0, SHUNT_DTYPE_F32);
  field = original;
}

void Probe::config(const std::string& name, const shunt_gemm_config*& field) const {
  auto copy = sized<shunt_gemm_config>({.cta_group = 2});
  const shunt_gemm_config* const original = std::exchange(field, &copy);
  optional_structure(name, field);
  refuses(name + ".tile_m", copy.tile_m, {-16, 8, 24, 144, INT32_MAX});
  range(name + ".cta_group", copy.cta_group, 0, 2);
  refuses(name + ".pipeline_stages", copy.pipeline_stages, {-1, 1, 100, INT32_MAX});
  refuses(name + ".split_k", copy.split_k, {-1, 1000, INT32_MAX});
  refuses(name + ".band", copy.band, {-1, INT32_MIN});
  refuses(name + ".grid", copy.grid, {-2, 3, 1 << 20});
  field = original;
}

}  // namespace shunt::test
