// A ragged or masked GEMM on random operands, which checks all of C.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operands/rows.h"
#include "operands/weights.h"

namespace shunt::test {

struct GemmCase {
  std::string name;
  std::vector<int32_t> sizes;  // rows of each group
  int64_t n = 128;
  int64_t k = 128;
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_dtype c_dtype = SHUNT_DTYPE_BF16;
  shunt_gemm_layout layout = SHUNT_GEMM_LAYOUT_RAGGED;
  shunt_epilogue epilogue = SHUNT_EPILOGUE_STORE;
  bool has_bias = false;
  RowsLayout a_layout = RowsLayout::kDense;
  Packing packing = Packing::kDense;
  int64_t c_gap = 0;
  int32_t first_row = 0;   // ragged: of group 0
  int32_t spare_rows = 5;  // after the last group; masked: after the largest
  int64_t expected_rows = 0;
  std::optional<Int4Storage> int4;  // in place of what random_encoded gives the format
  shunt_gemm_config config = {};
};

class GroupedGemm {
 public:
  GroupedGemm(const Rank& rank, const GemmCase& param);

  const Plan& plan() const { return plan_; }
  const shunt_gemm_config& config() const { return config_; }

  // Sets the sizes on the device, and C: NaN where it is to be stored, and finite elsewhere. The rows of A that belong
  // to no group are dirty.
  void prepare(const std::vector<int32_t>& sizes);
  // Replaces the offsets or counts alone.
  void overwrite_sizes(const std::vector<int32_t>& raw) const { sizes_.write(raw); }
  void execute() const;
  void check() const;

 private:
  int64_t total_rows() const;

  GemmCase param_;
  const Rank& rank_;
  Random random_;
  shunt_gemm_desc desc_;
  Plan plan_;
  shunt_gemm_config config_;
  std::vector<Projection> experts_;
  DeviceRows a_;
  DeviceWeights b_;
  DeviceMatrix c_;
  DeviceArray sizes_;
  DeviceArray workspace_;
  Estimate expected_;
  std::string description_;
};

// C in F32 of a ragged GEMM whose groups all have the same weights.
Table multiply_groups(shunt_backend backend, const Encoded& rows, const Projection& weights,
                      const std::vector<int32_t>& offsets, RowsLayout layout = RowsLayout::kDense);

Accumulation accumulation_of(shunt_backend backend, const shunt_gemm_desc& desc, const shunt_gemm_config& config);
std::string describe(const shunt_gemm_config& config);

}  // namespace shunt::test
