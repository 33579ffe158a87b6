// The whole layer. A decoding batch is one launch; a larger one is a chain: route, dispatch, two GEMMs, combine.
#pragma once

#include <memory>

#include "ops/collectives/reduce_scatter.h"
#include "ops/common/plan.h"
#include "ops/moe/decoder.h"
#include "ops/moe/moe_layout.h"

namespace shunt {

class MoePlan : public Plan {
 public:
  static constexpr const char* kOperation = "moe";

  static shunt_sizes query_sizes(const shunt_moe_desc& desc, const shunt_mesh_desc& ranks) {
    return MoeLayout(desc, ranks).sizes(ranks);
  }

  MoePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_moe_desc& desc);

  shunt_sizes sizes() const override;
  TokenLimit& token_limit() override { return limit_; }
  const RoleSplit& roles() const { return layout_.dispatcher.roles(); }
  Experts::Configs configs(int64_t num_tokens) const;
  void execute(const shunt_moe_args& args, const Workspace& workspace, Stream stream);

 private:
  void run(const MoeCall& call, Stream stream);
  void run_experts(const Queue& queue, const MoeCall& call);
  void scatter_sums(const MoeCall& call, std::byte* destination, Stream stream) const;

  MoeLayout layout_;
  Decoder decoder_;
  std::unique_ptr<TokenExchange> exchange_;  // null unless ranks exchange tokens
  // Replicated ranks send no tokens, but their partial sums add up only if their settings agree. So they make an empty
  // window, for connecting to compare them.
  std::unique_ptr<Window> agreement_;
  std::unique_ptr<ReduceScatterPlan> scatter_;
  TokenLimit limit_{layout_.desc.max_tokens};
};

}  // namespace shunt
