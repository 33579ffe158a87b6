// Seeded random tensors that cost little at any size. Each is a slice of a small pool of values that repeats endlessly.
// So a device fills a tensor by copying the pool, and the host can reproduce any part of any rank's tensor.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/check.h"
#include "ranks/rank.h"

namespace shunt::cli {

// Mixes `label` into `seed`, which gives an independent seed for each label.
uint64_t derive(uint64_t seed, uint64_t label);

// Draws normal values with mean 0. F32 holds each of them exactly.
Table normal_values(int64_t rows, int64_t columns, float deviation, uint64_t seed);

// A family of matrices [n, k] in one format. The `id` of a matrix is its expert or its rank.
class RandomWeights {
 public:
  RandomWeights(shunt_format format, int64_t n, int64_t k, uint64_t seed, bool has_bias = false);

  // Stacks the matrices `ids` in the rank's memory. The allocations are appended to `memory`, which must outlive them.
  shunt_weights upload(const Rank& rank, std::span<const int32_t> ids, std::vector<Array>& memory) const;
  // Gives the reference the same bytes as upload() gives the device.
  test::Projection projection(int id) const;
  // Returns a * matrix^T + bias, in F64.
  Table multiply(const Table& a, int id) const;

 private:
  int64_t first_code_byte(int id) const;
  int64_t first_scale_byte(int id) const;
  std::vector<float> bias(int id) const;

  Format format_;
  int64_t n_;
  int64_t k_;
  uint64_t seed_;
  bool has_bias_;
  float tensor_scale_ = 1;
  Bytes codes_;  // this and scales_ are the pools
  Bytes scales_;
};

// Endless sequences of values in a dtype, one for each `id`. `first` and ranges count elements.
class RandomValues {
 public:
  RandomValues(shunt_dtype dtype, uint64_t seed);

  void fill(const Rank& rank, const Array& array, int id, int64_t first = 0) const;
  Bytes bytes(int id, Range range) const;
  // Adds the sequences `ids` as the collectives must: in F32 and in order, rounding each host's sum and then the sum of
  // those. `hosts` has the host of each.
  Bytes sum(std::span<const int> ids, std::span<const int> hosts, Range range) const;
  Table row(int id, Range range) const { return decode(bytes(id, range), range.count, dtype_); }

 private:
  int64_t first_byte(int id, int64_t first) const;

  shunt_dtype dtype_;
  Bytes pool_;
};

// The A operand [rows, k] of a GEMM whose weights have `weight_format`.
class RandomActivations {
 public:
  RandomActivations(const Rank& rank, shunt_format weight_format, int64_t rows, int64_t k, uint64_t seed);

  const shunt_rows* rows() const { return &rows_; }
  // Downloads and decodes the rows `indices`.
  Table read(const Rank& rank, const std::vector<int64_t>& indices) const;

 private:
  Format format_;
  int64_t k_;
  Array codes_;
  Array scales_;
  shunt_rows rows_{};
};

}  // namespace shunt::cli
