// Encodes TMA's tensor maps on the host.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/runtime.h"

namespace shunt::cuda {

// Extents and boxes go from the innermost dimension out; strides are those of the outer ones, in bytes.
template <size_t kDims>
CUtensorMap encode_map(CUtensorMapDataType type, const void* data, const std::array<int64_t, kDims>& extents,
                       const std::array<int64_t, kDims - 1>& strides, const std::array<int32_t, kDims>& box,
                       CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(driver_function("cuTensorMapEncodeTiled"));
  constexpr std::array<cuuint32_t, 3> kEveryElement = {1, 1, 1};
  // Fetching 256 bytes at a time costs an H200 up to a tenth of its HBM's rate.
  constexpr CUtensorMapL2promotion kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  check(encode(&map, type, kDims, const_cast<void*>(data), reinterpret_cast<const cuuint64_t*>(extents.data()),
               reinterpret_cast<const cuuint64_t*>(strides.data()), reinterpret_cast<const cuuint32_t*>(box.data()),
               kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, kPromotion,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "cuTensorMapEncodeTiled");
  return map;
}

}  // namespace shunt::cuda
