// Combine as a plan of its own.
#pragma once

#include <memory>

#include "ops/common/phases.h"
#include "ops/common/plan.h"
#include "ops/common/token_limit.h"
#include "ops/moe/combiner.h"

namespace shunt {

class CombinePlan : public Plan {
 public:
  static constexpr const char* kOperation = "combine";

  static shunt_sizes query_sizes(const shunt_combine_desc& desc, const shunt_mesh_desc& ranks);

  CombinePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_combine_desc& desc);

  shunt_sizes sizes() const override { return query_sizes(desc_, ranks()); }
  void limit_tokens(int64_t tokens) override { limit_.set(tokens, desc_.max_tokens, {buffer_.get()}); }
  void execute(const shunt_combine_args& args, Stream stream);

 private:
  shunt_combine_desc desc_;
  int32_t capacity_;
  Combiner combiner_;
  std::unique_ptr<AllToAllBuffer> buffer_;  // null on one rank
  Phases phases_;
  TokenLimit limit_;
};

}  // namespace shunt
