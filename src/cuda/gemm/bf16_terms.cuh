// An F16 is the exact sum of two BF16 terms, and an F32 of three. So the BF16 tensor cores can multiply every dtype, by
// taking each product of two terms that can reach an F32's last place.
#pragma once

#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

constexpr int kMostBf16Terms = 3;

SHUNT_HD constexpr int count_bf16_terms(shunt_dtype dtype) {
  return dtype == SHUNT_DTYPE_F32 ? kMostBf16Terms : dtype == SHUNT_DTYPE_F16 ? 2 : 1;
}

// The last term of an operand that is worth multiplying by term `other` of the other operand.
SHUNT_HD constexpr int last_partner(shunt_dtype dtype, int other) {
  return smaller(count_bf16_terms(dtype), kMostBf16Terms - other) - 1;
}

// Gives the values cut off after a BF16's bits, and leaves the rest of them.
SHUNT_DEVICE uint4 take_bf16_term(Item& rest) {
  const auto pair = [&](int i) {
    return __byte_perm(__float_as_uint(rest.values[i]), __float_as_uint(rest.values[i + 1]), 0x7632);
  };
  const uint4 term{pair(0), pair(2), pair(4), pair(6)};
#pragma unroll
  for (float& value : rest.values) value -= __uint_as_float(__float_as_uint(value) & 0xFFFF0000);
  return term;
}

template <shunt_dtype kDtype>
struct Bf16Terms {
  uint4 terms[count_bf16_terms(kDtype)];

  SHUNT_DEVICE explicit Bf16Terms(const StoredItem<kDtype>& stored) {
    Item rest = stored.widen();
#pragma unroll
    for (uint4& term : terms) term = kDtype == SHUNT_DTYPE_BF16 ? stored.vectors[0] : take_bf16_term(rest);
  }
};

}  // namespace shunt::cuda
