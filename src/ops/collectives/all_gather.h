// Concatenates a group's tensors on every rank.
#pragma once

#include <memory>

#include "capi.h"
#include "ops/collectives/all_gather_geometry.h"
#include "ops/collectives/links.h"
#include "ops/common/plan.h"

namespace shunt {

// Queues an all-gather of checked tensors.
void queue_all_gather(const Links& links, const Placement& placement, const void* input, void* output, bool is_in_place,
                      Stream stream);

class AllGatherPlan : public Plan {
 public:
  static constexpr const char* kOperation = "all_gather";

  static shunt_sizes query_sizes(const shunt_all_gather_desc& desc, const shunt_mesh_desc& mesh);

  AllGatherPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh, const shunt_all_gather_desc& desc);

  shunt_sizes sizes() const override { return links_.sizes(); }
  shunt_all_gather_schedule schedule() const;
  void execute(const shunt_all_gather_args& args, Stream stream) const;

 private:
  // Returns whether the input lies in its place in the output.
  bool check_tensors(const shunt_all_gather_args& args, const Placement& placement) const;
  int64_t bytes_on_first_link(int64_t shard_bytes) const;

  AllGatherGeometry geometry_;
  Links links_;
};

}  // namespace shunt
