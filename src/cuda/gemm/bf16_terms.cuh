// An F16 is the exact sum of two BF16 terms, and an F32 of three. So the BF16 tensor cores can multiply every dtype, by
// taking each product of two terms that can reach an F32's last place.
#pragma once

#include "cuda/ptx/pairs.cuh"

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

// Adds one mma's products of a quad's four items. The tensor cores truncate as they add, so these are summed alone,
// smallest terms first, and then added in F32.
template <shunt_dtype kInput, shunt_dtype kMatrix>
SHUNT_DEVICE void add_term_products(float4& sums, const Bf16Terms<kInput>& token, const Bf16Terms<kMatrix>& upper,
                                    const Bf16Terms<kMatrix>& lower) {
  float step[4] = {};
#pragma unroll
  for (int a = count_bf16_terms(kInput) - 1; a >= 0; --a) {
#pragma unroll
    for (int b = last_partner(kMatrix, a); b >= 0; --b) {
      const uint4 &t = token.terms[a], &u = upper.terms[b], &l = lower.terms[b];
      multiply_fragments(step, {u.x, l.x, u.y, l.y}, {t.x, t.y});
      multiply_fragments(step, {u.z, l.z, u.w, l.w}, {t.z, t.w});
    }
  }
  sums = {sums.x + step[0], sums.y + step[1], sums.z + step[2], sums.w + step[3]};
}

}  // namespace shunt::cuda
