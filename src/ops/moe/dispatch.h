// Dispatch as a plan of its own.
#pragma once

#include <memory>

#include "ops/common/phases.h"
#include "ops/common/plan.h"
#include "ops/common/token_limit.h"
#include "ops/moe/dispatcher.h"

namespace shunt {

class DispatchPlan : public Plan {
 public:
  static constexpr const char* kOperation = "dispatch";

  static shunt_sizes query_sizes(const shunt_dispatch_desc& desc, const shunt_mesh_desc& ranks);

  DispatchPlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_dispatch_desc& desc);

  shunt_sizes sizes() const override { return query_sizes(desc_, ranks()); }
  const RoleSplit& roles() const { return dispatcher_.roles(); }
  void limit_tokens(int64_t tokens) override { limit_.set(tokens, desc_.max_tokens, {buffer_.get()}); }
  void execute(const shunt_dispatch_args& args, const Workspace& workspace, Stream stream);

 private:
  shunt_dispatch_desc desc_;
  WorkspaceLayout layout_;
  Dispatcher dispatcher_;
  std::unique_ptr<AllToAllBuffer> buffer_;  // null on one rank
  Phases phases_;
  TokenLimit limit_;
};

}  // namespace shunt
