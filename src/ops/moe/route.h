// Routing as a plan of its own.
#pragma once

#include "ops/common/plan.h"
#include "ops/moe/router.h"

namespace shunt {

class RoutePlan : public Plan {
 public:
  static constexpr const char* kOperation = "route";

  static shunt_sizes query_sizes(const shunt_route_desc& desc);

  RoutePlan(std::shared_ptr<Device> device, const shunt_route_desc& desc);

  shunt_sizes sizes() const override { return {.workspace_bytes = layout_.bytes()}; }
  void execute(const shunt_route_args& args, const Workspace& workspace, Stream stream) const;

 private:
  shunt_route_desc desc_;
  WorkspaceLayout layout_;
  Router router_;
};

}  // namespace shunt
