// Seeded random tensors that cost little at any size: each is a stretch of a small pool that repeats. A device fills
// one by copying its pool, and the host can work out any part of any rank's without holding it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/numbers.h"
#include "ranks/rank.h"

namespace shunt::cli {

// A new seed, or a place in a pool, for each `label`.
uint64_t derive(uint64_t seed, uint64_t label);

Floats normal_values(int64_t count, float deviation, uint64_t seed);

// Matrices [n, k] in a format, told apart by a number: an expert's, or a rank's.
class RandomWeights {
 public:
  RandomWeights(shunt_format format, int64_t n, int64_t k, uint64_t seed, bool has_bias = false);

  // Stacks the `ids` matrices in the rank's memory, which `memory` comes to own.
  shunt_weights upload(const Rank& rank, std::span<const int32_t> ids, std::vector<Array>& memory) const;
  // The plain product of matrix `id` and a vector [k], plus the bias.
  Floats times(int id, std::span<const float> vector) const;

 private:
  int64_t start(int id, const Floats& pool) const;
  Floats bias(int id) const;

  Encoding encoding_;
  int64_t n_;
  int64_t k_;
  uint64_t seed_;
  bool has_bias_;
  int64_t block_rows_;  // that share a scale
  float tensor_scale_ = 1;
  Bytes codes_;
  Bytes scales_;
  Floats code_values_;
  Floats scale_values_;
};

// Endless sequences of values in a dtype, one for each `id`. Ranges count elements.
class RandomValues {
 public:
  RandomValues(shunt_dtype dtype, uint64_t seed);

  void fill(const Rank& rank, const Array& array, int id, int64_t first = 0) const;
  Bytes bytes(int id, Range range) const;
  Floats values(int id, Range range) const { return widen(bytes(id, range), dtype_); }

 private:
  int64_t start(int id, int64_t first) const;

  shunt_dtype dtype_;
  Bytes pool_;
};

// The A operand of a GEMM whose weights have `weight_format`: FP8 with FP8, and otherwise BF16.
class RandomActivations {
 public:
  RandomActivations() = default;
  RandomActivations(const Rank& rank, shunt_format weight_format, int64_t rows, int64_t k, uint64_t seed);

  const shunt_rows* rows() const { return &rows_; }
  // What the device holds.
  Floats row(const Rank& rank, int64_t index) const;

 private:
  Encoding encoding_;
  int64_t k_ = 0;
  Array codes_;
  Array scales_;
  shunt_rows rows_{};
};

}  // namespace shunt::cli
