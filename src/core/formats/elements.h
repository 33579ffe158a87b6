// Single elements of the arrays whose type a caller chooses at run time: biases, routing weights and ids.
#pragma once

#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"
#include "core/formats/numbers.h"

namespace shunt {

// For BF16 and F16. It has no branch, so that several loads can be in flight.
SHUNT_HD float load_narrow_real(const void* array, shunt_dtype dtype, int64_t index) {
  const uint16_t code = static_cast<const uint16_t*>(array)[index];
#ifdef __CUDA_ARCH__
  float half;
  asm("cvt.f32.f16 %0, %1;" : "=f"(half) : "h"(code));
  return dtype == SHUNT_DTYPE_BF16 ? __uint_as_float(uint32_t{code} << 16) : half;
#else
  return dtype == SHUNT_DTYPE_BF16 ? from_bf16(code) : from_f16(code);
#endif
}

SHUNT_HD float load_real(const void* array, shunt_dtype dtype, int64_t index) {
  return dtype == SHUNT_DTYPE_F32 ? static_cast<const float*>(array)[index] : load_narrow_real(array, dtype, index);
}

SHUNT_HD constexpr int index_bytes(shunt_index_type type) { return type == SHUNT_INDEX_I64 ? 8 : 4; }

// U32 reads as I32, which gives it a -1 and leaves its other large values out of range.
SHUNT_HD int64_t load_index(const void* array, shunt_index_type type, int64_t index) {
  return type == SHUNT_INDEX_I64 ? static_cast<const int64_t*>(array)[index]
                                 : static_cast<const int32_t*>(array)[index];
}

}  // namespace shunt
