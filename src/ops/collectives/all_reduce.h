// Sums a group's tensors on every rank.
#pragma once

#include <memory>

#include "capi.h"
#include "ops/collectives/links.h"
#include "ops/common/plan.h"

namespace shunt {

// A small tensor goes whole to every member, and each adds all the terms. A large one is reduce-scattered into the
// output and all-gathered in place. Both ways add in rank order and round once, so they give the same bits.
class AllReducePlan : public Plan {
 public:
  static constexpr const char* kOperation = "all_reduce";

  static shunt_sizes query_sizes(const shunt_all_reduce_desc& desc, const shunt_mesh_desc& mesh);

  AllReducePlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh, const shunt_all_reduce_desc& desc);

  shunt_sizes sizes() const override { return links_.sizes(); }
  void execute(const shunt_all_reduce_args& args, Stream stream) const;

 private:
  void queue_in_two_hops(const shunt_all_reduce_args& args, Stream stream) const;

  shunt_all_reduce_desc desc_;
  Links links_;
};

}  // namespace shunt
