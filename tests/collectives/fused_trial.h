// A GEMM fused with reduce-scatter on random operands, compared with the F64 sum of the ranks' products.
#pragma once

#include "collectives/trial.h"
#include "operands/rows.h"
#include "operands/weights.h"

namespace shunt::test {

struct FusedCase {
  std::string name;
  std::vector<int64_t> rows;  // that the rounds take in turn
  int64_t n = 264;
  int64_t k = 128;     // of rank 0
  int64_t k_step = 0;  // more for each later rank
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_dtype c_dtype = SHUNT_DTYPE_BF16;
  shunt_cluster_axis cluster_axis = SHUNT_CLUSTER_AXIS_NONE;
  Where where = Where::kDevice;  // of the output
  bool has_bias = false;
  shunt_gemm_config config = {};
  int rounds = 3;
};

class FusedTrial : public Trial {
 public:
  FusedTrial(const Rank& rank, const FusedCase& param);

  const Plan& plan() const override { return plan_; }
  void prepare(int round) override;
  shunt_status try_queue() const override;
  void queue_overwrite() const override { overwrite(rank_, a_.view().data, rows() * k_of(rank_.index())); }
  void check() const override;

 private:
  int64_t rows() const { return param_.rows[round_ % param_.rows.size()]; }
  int64_t k_of(int rank) const { return param_.k + rank * param_.k_step; }
  int64_t first_row(int member) const { return part_start(rows(), group_.size(), member); }
  Encoded a_of(int rank) const;
  Projection b_of(int rank) const;

  const Rank& rank_;
  FusedCase param_;
  Group group_;
  shunt_gemm_config config_;
  Plan plan_;
  DeviceRows a_;
  DeviceWeights b_;
  Arena output_;
  int round_ = 0;
};

inline TrialCase trial(const FusedCase& param) { return trial_of<FusedTrial>(param); }

}  // namespace shunt::test
