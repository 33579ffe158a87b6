// A reduce-scatter or an all-reduce of random values, compared bit for bit with their F32 sum in rank order.
#pragma once

#include <optional>

#include "collectives/trial.h"

namespace shunt::test {

struct ScatterCase {
  std::string name;
  Shape shape;
  std::optional<int> dim;  // none is flat
  shunt_dtype dtype = SHUNT_DTYPE_BF16;
  int64_t granularity = 0;
  shunt_cluster_axis cluster_axis = SHUNT_CLUSTER_AXIS_NONE;
  Where where = Where::kDevice;  // of the input
  size_t skew = 0;
  std::vector<Shape> call_shapes;  // that the rounds take in turn; none is the plan's
  std::vector<double> constants;   // in place of random values: every element of each member
  bool is_all_reduce = false;      // then every member's part is the whole
  bool in_place = false;
  Where output = Where::kDevice;
  int rounds = 3;
};

shunt_reduce_scatter_desc desc_of(const ScatterCase& param);

class ScatterTrial : public Trial {
 public:
  ScatterTrial(const Rank& rank, const ScatterCase& param);

  const Plan& plan() const override { return plan_; }
  void prepare(int round) override;
  shunt_status try_queue() const override;
  void queue_overwrite() const override;
  void check() const override;

  const Arena& input() const { return input_; }
  const Arena& output() const { return output_; }
  Bytes input_of(int member) const;
  // The sum for a member's part, dense.
  Bytes expected(int member) const;

 private:
  const Shape& shape() const;
  size_t own_offset() const;
  uint32_t code(int member, int64_t index) const;

  const Rank& rank_;
  ScatterCase param_;
  Group group_;
  Plan plan_;
  Arena input_;
  Arena output_;
  int round_ = 0;
};

inline TrialCase trial(const ScatterCase& param) { return trial_of<ScatterTrial>(param); }

}  // namespace shunt::test
