// Matrix products in F64, and how far F32 accumulation may stray from them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "reference/encoded.h"

namespace shunt::test {

// One expert's matrix [N, K], and its bias [N] if it has one.
struct Projection {
  Encoded matrix;
  std::vector<float> bias;
};

// Its outputs have about the deviation of its inputs.
Projection random_projection(Random& random, shunt_format format, int64_t n, int64_t k, bool has_bias);

struct Estimate {
  Table value;
  Table tolerance;
};

// Values with the variances of their errors, which are taken to be independent.
struct Noisy {
  Table value;
  Table variance;
};

// a * b^T + bias, where each INT4 weight is first rounded to BF16, unless it is W4A8.
Noisy multiply(const Noisy& a, const Projection& b);

struct Accumulation {
  bool on_fp8_tensor_cores = false;
  shunt_dtype dtype = SHUNT_DTYPE_F32;
  int adders = 0;  // parts of K that are each rounded and added into C; 0 stores C
};

// `c` is read only if there are adders.
Estimate expected_gemm(const Table& a, const Projection& b, const Table& c, const Accumulation& accumulation);
// a * b^T + bias, summed in F32 and not rounded further.
Estimate expected_logits(const Table& a, const Table& b, const std::vector<float>& bias);

// Shares the indices below `count` among the cores.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace shunt::test
