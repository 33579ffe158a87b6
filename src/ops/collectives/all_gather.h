// Concatenates a group's tensors on every rank.
#pragma once

#include <memory>

#include "capi.h"
#include "ops/collectives/all_gather_geometry.h"
#include "ops/collectives/links.h"
#include "ops/common/plan.h"

namespace shunt {

class AllGatherPlan : public Plan {
 public:
  static constexpr const char* kOperation = "all_gather";

  static shunt_sizes query_sizes(const shunt_all_gather_desc& desc, const shunt_mesh_desc& mesh);

  AllGatherPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh, const shunt_all_gather_desc& desc);

  shunt_sizes sizes() const override { return links_.sizes(); }
  shunt_all_gather_schedule schedule() const;
  void execute(const shunt_all_gather_args& args, Stream stream) const;

 private:
  void check_tensors(const shunt_all_gather_args& args, const Placement& placement) const;
  void choose_path(AllGatherParams& params, const Placement& placement) const;
  void queue_over_nccl(AllGatherParams params, const Placement& placement, Stream stream) const;
  void queue_by_shards(AllGatherParams params, const Placement& placement, Stream stream) const;
  void list_step(nccl::Messages& messages, const AllGatherParams& params, const Placement& placement, int step) const;
  int64_t bytes_on_first_link(int64_t shard_bytes) const;

  AllGatherGeometry geometry_;
  Links links_;
};

}  // namespace shunt
