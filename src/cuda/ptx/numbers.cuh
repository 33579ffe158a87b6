// Items of eight elements, between memory and F32 registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>
#include <cstdint>

#include "core/formats/formats.h"
#include "core/formats/numbers.h"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {

struct Item {
  float values[kItemElements];

  // NaN elements are left out.
  SHUNT_DEVICE float largest_magnitude() const {
    float largest = 0.0F;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    return largest;
  }
};

// The maximum over each aligned run of kLanes lanes.
template <int kLanes>
SHUNT_DEVICE float max_over_lanes(float value) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

SHUNT_DEVICE float sum_over_warp(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// The sum over this lane and all lower ones.
SHUNT_DEVICE int prefix_sum_over_warp(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

template <shunt_dtype kDtype>
SHUNT_DEVICE uint32_t pack_pair(float low, float high) {
  uint32_t pair;
  if constexpr (kDtype == SHUNT_DTYPE_BF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <shunt_dtype kDtype>
SHUNT_DEVICE float2 unpack_pair(uint32_t pair) {
  if constexpr (kDtype == SHUNT_DTYPE_BF16) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  } else {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  }
}

// An item as memory holds it. Loading and widening are apart, so that many loads can be in flight.
template <shunt_dtype kDtype>
struct StoredItem {
  static constexpr int kBytes = kItemElements * bytes_of(kDtype);

  uint4 vectors[kBytes / kVectorBytes];

  SHUNT_DEVICE static StoredItem load(const std::byte* row, int item) {
    return reinterpret_cast<const StoredItem*>(row)[item];
  }

  SHUNT_DEVICE void store(std::byte* row, int item) const { reinterpret_cast<StoredItem*>(row)[item] = *this; }

  SHUNT_DEVICE static StoredItem round(const Item& item) {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      return std::bit_cast<StoredItem>(item);
    } else {
      const float* v = item.values;
      return {{{pack_pair<kDtype>(v[0], v[1]), pack_pair<kDtype>(v[2], v[3]), pack_pair<kDtype>(v[4], v[5]),
                pack_pair<kDtype>(v[6], v[7])}}};
    }
  }

  SHUNT_DEVICE Item widen() const {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      return std::bit_cast<Item>(*this);
    } else {
      const float2 a = unpack_pair<kDtype>(vectors[0].x);
      const float2 b = unpack_pair<kDtype>(vectors[0].y);
      const float2 c = unpack_pair<kDtype>(vectors[0].z);
      const float2 d = unpack_pair<kDtype>(vectors[0].w);
      return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
    }
  }
};

// Calls body.operator()<kDtype>() for a dtype that is known only at run time.
template <class Body>
SHUNT_DEVICE auto with_dtype(shunt_dtype dtype, const Body& body) {
  if (dtype == SHUNT_DTYPE_BF16) return body.template operator()<SHUNT_DTYPE_BF16>();
  if (dtype == SHUNT_DTYPE_F16) return body.template operator()<SHUNT_DTYPE_F16>();
  return body.template operator()<SHUNT_DTYPE_F32>();
}

// Likewise for a format.
template <shunt_format kFormat = 0, class Body>
SHUNT_DEVICE void with_format(Format format, const Body& body) {
  if constexpr (kFormat < kNumFormats) {
    if (format.id == kFormat) return body.template operator()<kFormat>();
    with_format<kFormat + 1>(format, body);
  }
}

SHUNT_DEVICE Item load_item(const std::byte* row, int item, shunt_dtype dtype) {
  return with_dtype(dtype, [&]<shunt_dtype kDtype> { return StoredItem<kDtype>::load(row, item).widen(); });
}

SHUNT_DEVICE void store_item(std::byte* row, int item, shunt_dtype dtype, const Item& value) {
  with_dtype(dtype, [&]<shunt_dtype kDtype> { StoredItem<kDtype>::round(value).store(row, item); });
}

SHUNT_DEVICE float load_element(const std::byte* row, int index, shunt_dtype dtype) {
  if (dtype == SHUNT_DTYPE_F32) return reinterpret_cast<const float*>(row)[index];
  const uint32_t bits = reinterpret_cast<const uint16_t*>(row)[index];
  return (dtype == SHUNT_DTYPE_BF16 ? unpack_pair<SHUNT_DTYPE_BF16>(bits) : unpack_pair<SHUNT_DTYPE_F16>(bits)).x;
}

SHUNT_DEVICE void store_element(std::byte* row, int index, shunt_dtype dtype, float value) {
  with_dtype(dtype, [&]<shunt_dtype kDtype> {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      reinterpret_cast<float*>(row)[index] = value;
    } else {
      reinterpret_cast<uint16_t*>(row)[index] = static_cast<uint16_t>(pack_pair<kDtype>(value, 0.0F));
    }
  });
}

// CUDA's own stand-in for the instruction goes through F64, which most cards are slow at.
SHUNT_DEVICE uint32_t to_e4m3(float2 pair, float multiplier) {
  if constexpr (!kTargetsSm90) return shunt::to_e4m3(pair.x * multiplier) | shunt::to_e4m3(pair.y * multiplier) << 8;
  return __nv_cvt_float2_to_fp8x2({pair.x * multiplier, pair.y * multiplier}, __NV_SATFINITE, __NV_E4M3);
}

SHUNT_DEVICE uint2 to_e4m3(const Item& item, float multiplier) {
  const auto pair = [&](int i) { return to_e4m3(float2{item.values[i], item.values[i + 1]}, multiplier); };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// Hopper has no E2M1 conversion. Times 2^-126, an E2M1 is the top of an F32 with the same exponent field; but that
// product would round once already, so the subnormal codes are rounded on their own.
SHUNT_DEVICE uint32_t to_e2m1(const Item& item, float multiplier) {
  uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < kItemElements; ++i) {
    const float scaled = item.values[i] * multiplier;
    const float magnitude = fminf(fabsf(scaled), 6.0F);
    const uint32_t bits = __float_as_uint(magnitude) - (126U << 23);
    const uint32_t code =
        magnitude < 1.0F ? __float2uint_rn(2.0F * magnitude) : (bits + (1U << 21) - 1 + (bits >> 22 & 1)) >> 22;
    codes |= (code | __float_as_uint(scaled) >> 31 << 3) << 4 * i;
  }
  return codes;
}

}  // namespace shunt::cuda
