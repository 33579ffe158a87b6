// Combine as a plan of its own.
#pragma once

#include <memory>

#include "ops/common/phases.h"
#include "ops/common/plan.h"
#include "ops/moe/combiner.h"

namespace shunt {

class CombinePlan : public Plan {
 public:
  static constexpr const char* kOperation = "combine";

  static shunt_sizes query_sizes(const shunt_combine_desc& desc, const shunt_mesh_desc& ranks);

  CombinePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_combine_desc& desc);

  shunt_sizes sizes() const override { return {.peer_bytes = exchange_ ? exchange_->bytes() : 0}; }
  TokenLimit& token_limit() override { return limit_; }
  void execute(const shunt_combine_args& args, Stream stream);

 private:
  shunt_combine_desc desc_;
  int32_t capacity_;
  Combiner combiner_;
  std::unique_ptr<TokenExchange> exchange_;  // null on one rank
  Phases phases_;
  TokenLimit limit_{desc_.max_tokens};
};

}  // namespace shunt
