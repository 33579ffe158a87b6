// Dispatch as a plan of its own.
#pragma once

#include <memory>

#include "ops/common/phases.h"
#include "ops/common/plan.h"
#include "ops/moe/dispatcher.h"

namespace shunt {

class DispatchPlan : public Plan {
 public:
  static constexpr const char* kOperation = "dispatch";

  static shunt_sizes query_sizes(const shunt_dispatch_desc& desc, const shunt_mesh_desc& ranks);

  DispatchPlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_dispatch_desc& desc);

  shunt_sizes sizes() const override {
    return {.workspace_bytes = layout_.bytes(), .peer_bytes = exchange_ ? exchange_->bytes() : 0};
  }
  const RoleSplit& roles() const { return dispatcher_.roles(); }
  TokenLimit& token_limit() override { return limit_; }
  void execute(const shunt_dispatch_args& args, const Workspace& workspace, Stream stream);

 private:
  shunt_dispatch_desc desc_;
  WorkspaceLayout layout_;
  Dispatcher dispatcher_;
  std::unique_ptr<TokenExchange> exchange_;  // null on one rank
  Phases phases_;
  TokenLimit limit_{desc_.max_tokens};
};

}  // namespace shunt
