// An all-gather of random bytes, compared with their concatenation. Gaps between strided elements must stay dirty.
#pragma once

#include "collectives/trial.h"

namespace shunt::test {

struct GatherCase {
  std::string name;
  Shape shape;  // of a shard
  int dim = 0;
  int element_bytes = 2;
  Shape lengths;  // of each member along `dim`, in place of the shape's
  shunt_cluster_axis cluster_axis = SHUNT_CLUSTER_AXIS_NONE;
  shunt_topology topology = SHUNT_TOPOLOGY_AUTO;
  int num_links = 0;
  int num_workers = 0;
  int num_buffers = 0;
  Where input = Where::kDevice;
  Where output = Where::kDevice;
  Shape strides;
  size_t skew = 0;
  std::vector<Shape> call_lengths;  // that the rounds take in turn; none is the plan's
  std::vector<uint32_t> words;      // repeated, in place of random bytes
  bool in_place = false;
  int rounds = 3;
};

constexpr shunt_topology kTopologies[] = {SHUNT_TOPOLOGY_RING, SHUNT_TOPOLOGY_LINEAR, SHUNT_TOPOLOGY_DIRECT};

class GatherTrial : public Trial {
 public:
  GatherTrial(const Rank& rank, const GatherCase& param);

  const Plan& plan() const override { return plan_; }
  void prepare(int round) override;
  shunt_status try_queue() const override;
  void queue_overwrite() const override { overwrite(rank_, input_.data(), input_.capacity()); }
  void check() const override;

  const Arena& input() const { return input_; }
  const Arena& output() const { return output_; }
  shunt_all_gather_schedule schedule() const;
  Bytes expected() const;

 private:
  Shape shape_with(int64_t length) const;
  Shape strides_of(const Shape& lengths) const;
  size_t output_bytes(const Shape& lengths) const;
  const Shape& lengths() const;
  size_t own_offset() const;
  Bytes input_of(int member) const;

  const Rank& rank_;
  GatherCase param_;
  Group group_;
  size_t dim_;
  Shape planned_lengths_;
  Shape own_shape_;
  shunt_memory_config memory_config_;
  Plan plan_;
  Arena input_;
  Arena output_;
  int round_ = 0;
};

inline TrialCase trial(const GatherCase& param) { return trial_of<GatherTrial>(param); }

}  // namespace shunt::test
