#include "operands/weights.h"

#include <cstring>

namespace shunt::test {
namespace {

// One array that holds the codes, the scales or the biases of several tensors. All in bytes.
struct Placement {
  int64_t rows;
  int64_t row_bytes;
  int64_t row_stride;
  int64_t tensor_stride;
  int64_t expert_stride;

  Placement(int64_t tensors, int64_t rows, int64_t row_bytes, Packing packing, int64_t padding)
      : rows(rows), row_bytes(row_bytes) {
    const int64_t gap = packing == Packing::kPadded && row_bytes > 0 ? padding : 0;
    row_stride = packing == Packing::kInterleaved ? tensors * row_bytes : row_bytes + gap;
    tensor_stride = packing == Packing::kInterleaved ? row_bytes : rows * row_stride;
    expert_stride = tensors * rows * (row_bytes + gap) + gap;
  }

  DeviceArray upload(const Rank& rank, const std::vector<Tensor>& tensors,
                     const void* (*dense)(const Projection&)) const {
    Bytes bytes(tensors[0].size() * expert_stride, kDirty);
    for (size_t tensor = 0; tensor < tensors.size() && row_bytes > 0; ++tensor) {
      for (size_t expert = 0; expert < tensors[tensor].size(); ++expert) {
        const auto* source = static_cast<const uint8_t*>(dense(*tensors[tensor][expert]));
        uint8_t* destination = &bytes[tensor * tensor_stride + expert * expert_stride];
        for (int64_t row = 0; row < rows; ++row) {
          std::memcpy(destination + row * row_stride, source + row * row_bytes, row_bytes);
        }
      }
    }
    return {rank, bytes};
  }
};

}  // namespace

void pack_in_place(const Rank& rank, void* codes, shunt_format format, int64_t experts, int64_t n, int64_t k,
                   int64_t expert_stride) {
  if (!is_packed(format)) return;
  const auto args = sized<shunt_pack_args>({.input = codes,
                                            .expert_stride = expert_stride,
                                            .output = codes,
                                            .n = n,
                                            .k = k,
                                            .num_experts = static_cast<int32_t>(experts),
                                            .format = format});
  REQUIRE_OK(shunt_weights_pack(rank.context(), &args, rank.stream()));
  rank.synchronize();
}

DeviceWeights::DeviceWeights(const Rank& rank, const std::vector<Tensor>& tensors, Packing packing) {
  if (tensors[0].empty()) return;
  if (packing == Packing::kFused || packing == Packing::kInterleaved) {
    upload(rank, tensors, packing);
  } else {
    for (const Tensor& tensor : tensors) upload(rank, {tensor}, packing);
  }
}

void DeviceWeights::upload(const Rank& rank, const std::vector<Tensor>& tensors, Packing packing) {
  const Projection& first = *tensors[0][0];
  const Encoded& shape = first.matrix;
  const int64_t count = std::ssize(tensors);
  // Packed rows are dense, so there a tensor counts as one row.
  const int64_t joined = is_packed(shape.format) ? shape.rows : 1;
  const Placement codes(count, shape.rows / joined, joined * shape.row_bytes(), packing, 16);
  const Placement scales(count, shape.scale_rows(), shape.scale_row_bytes(), packing, shape.scale_bytes());
  const Placement zero_points(count, shape.rows, shape.zero_points.empty() ? 0 : shape.blocks(), packing, 1);
  const Placement bias(count, 1, std::ssize(first.bias) * 4, packing, 12);
  const DeviceArray code_array = arrays_.emplace_back(
      codes.upload(rank, tensors, [](const Projection& p) -> const void* { return p.matrix.codes.data(); }));
  const DeviceArray scale_array = arrays_.emplace_back(
      scales.upload(rank, tensors, [](const Projection& p) -> const void* { return p.matrix.scales.data(); }));
  const DeviceArray zero_point_array = arrays_.emplace_back(zero_points.upload(
      rank, tensors, [](const Projection& p) -> const void* { return p.matrix.zero_points.data(); }));
  const DeviceArray bias_array = arrays_.emplace_back(
      bias.upload(rank, tensors, [](const Projection& p) -> const void* { return p.bias.data(); }));

  for (int64_t tensor = 0; tensor < count; ++tensor) {
    auto view = sized<shunt_weights>({.data = code_array.data() + tensor * codes.tensor_stride,
                                      .scales = scale_array.data() + tensor * scales.tensor_stride,
                                      .bias = bias_array.data<float>() + tensor * bias.tensor_stride / 4,
                                      .format = shape.format});
    view.zero_points = zero_point_array.data() + tensor * zero_points.tensor_stride;
    view.scale_dtype = shape.scale_dtype;
    if (packing != Packing::kDense) {
      view.row_stride = is_packed(shape.format) ? shape.width : codes.row_stride * 8 / code_type(shape.format).bits();
      view.expert_stride = codes.expert_stride * 8 / code_type(shape.format).bits();
      view.scale_row_stride = scales.row_stride / shape.scale_bytes();
      view.scale_expert_stride = scales.expert_stride / shape.scale_bytes();
      view.bias_expert_stride = bias.expert_stride / 4;
    }
    pack_in_place(rank, code_array.data() + tensor * codes.tensor_stride, shape.format, std::ssize(tensors[0]),
                  shape.rows, shape.width, view.expert_stride);
    if (stored_format(shape.format) == SHUNT_FORMAT_NVFP4) {
      std::vector<float> tensor_scales;
      for (const Projection* expert : tensors[tensor]) tensor_scales.push_back(expert->matrix.tensor_scale);
      view.tensor_scales = arrays_.emplace_back(rank, tensor_scales).data<float>();
    }
    views_.push_back(view);
  }
}

DeviceRouter::DeviceRouter(const Rank& rank, const Router& router, int64_t gap)
    : matrix_(rank, router.matrix, router.dtype, router.matrix.rows > 0 ? gap : 0),
      logit_bias_(rank, router.logit_bias),
      choice_bias_(rank, router.choice_bias),
      view_(sized<shunt_router>({.matrix = matrix_.data(),
                                 .row_stride = matrix_.stride(),
                                 .logit_bias = logit_bias_.data<float>(),
                                 .choice_bias = choice_bias_.data<float>(),
                                 .dtype = router.dtype})) {}

const shunt_router* DeviceRouter::view() const {
  return view_.matrix != nullptr || view_.choice_bias != nullptr ? &view_ : nullptr;
}

}  // namespace shunt::test
