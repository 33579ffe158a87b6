#include <array>

#include "api/guard.h"
#include "api/handles.h"
#include "core/formats/encoding.h"
#include "core/formats/weight_conversion.h"
#include "ops/weights/pack.h"
#include "ops/weights/transpose.h"

using namespace shunt;
using namespace shunt::api;

namespace {

// `data` may be null if the region is empty.
Region checked_region(const void* data, size_t bytes, size_t alignment, std::string_view name) {
  if (bytes > 0) check_pointer(data, alignment, name);
  return {.name = name, .data = data, .row_bytes = static_cast<int64_t>(bytes)};
}

}  // namespace

shunt_status shunt_format_query(shunt_format format, shunt_format_info* info) {
  return guarded([&] {
    check_enum(format, kFormatNames, "format");
    const Format known{format};
    write_struct(shunt_format_info{.name = known.name(),
                                   .code_bits = known.code_bits(),
                                   .width_multiple = known.width_multiple(),
                                   .scale_bytes = known.scale_bytes(),
                                   .block_width = known.block(),
                                   .weight_block_rows = known.weight_block_rows(),
                                   .has_tensor_scale = known.has_tensor_scale() ? 1 : 0,
                                   .activations = known.activations().id,
                                   .stored = known.stored().id,
                                   .packed = known.with(Packing::kForBf16).id,
                                   .w4a8 = known.with(Packing::kForFp8).id},
                 info, "info");
  });
}

shunt_status shunt_weights_query_bytes(shunt_format format, int64_t n, int64_t k, size_t* data_bytes,
                                       size_t* scale_bytes) {
  return guarded([&] {
    const WeightBytes bytes = weight_bytes({format}, n, k);
    not_null(data_bytes, "data_bytes") = bytes.data;
    not_null(scale_bytes, "scale_bytes") = bytes.scales;
  });
}

shunt_status shunt_weights_convert(const void* source, shunt_dtype dtype, int64_t n, int64_t k, shunt_format format,
                                   void* data, void* scales, float* tensor_scale) {
  return guarded([&] {
    check_enum(dtype, kDtypeNames, "dtype");
    const Format target{format};
    const WeightBytes bytes = weight_bytes(target, n, k);
    require(target.has_scales() || scales == nullptr, "scales is set, but {} has none", kFormatNames.of(format));
    require(target.has_tensor_scale() || tensor_scale == nullptr, "tensor_scale is set, but {} has none",
            kFormatNames.of(format));

    const int64_t row_bytes = k * bytes_of(dtype);
    const std::array regions{
        checked_region(source, n * row_bytes, 1, "source"), checked_region(data, bytes.data, 1, "data"),
        checked_region(scales, bytes.scales, 1, "scales"),
        checked_region(tensor_scale, target.has_tensor_scale() ? sizeof(float) : 0, alignof(float), "tensor_scale")};
    for (size_t i = 0; i < regions.size(); ++i) {
      for (size_t j = 0; j < i; ++j) check_apart(regions[i], regions[j]);
    }

    const auto read_row = [&](int64_t row, std::span<float> values) {
      load_values(static_cast<const std::byte*>(source) + row * row_bytes, dtype, values);
    };
    const float scale =
        convert_weights(read_row, n, k, target, static_cast<std::byte*>(data), static_cast<std::byte*>(scales));
    if (target.has_tensor_scale()) *tensor_scale = scale;
  });
}

shunt_status shunt_weights_transpose(shunt_context* context, const shunt_transpose_args* args, void* stream) {
  return guarded([&] { transpose_weights(*device_of(context), read_struct(args, "args"), stream); });
}

shunt_status shunt_weights_pack(shunt_context* context, const shunt_pack_args* args, void* stream) {
  return guarded([&] { pack_weights(*device_of(context), read_struct(args, "args"), stream); });
}
