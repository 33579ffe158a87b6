// The routing that the route plan and the layer share.
#pragma once

#include "core/moe/route.h"
#include "ops/common/overlap_check.h"
#include "ops/common/queue.h"
#include "ops/common/workspace.h"

namespace shunt {

class Router {
 public:
  // The logits, or else the tokens to compute them from.
  struct Arguments {
    int32_t num_tokens = 0;
    const void* logits = nullptr;
    int64_t logits_stride = 0;
    shunt_dtype logits_dtype = SHUNT_DTYPE_BF16;
    Matrix input;
    shunt_router router{};
  };

  struct Step {
    LogitsParams logits;  // has no tokens if the logits were given
    RouteParams route;    // with no outputs yet
  };

  Router(const shunt_route_desc& desc, WorkspaceLayout& layout);

  const RoutingRule& rule() const { return rule_; }
  Step prepare(const Arguments& arguments, const Workspace& workspace, OverlapCheck& overlaps) const;

 private:
  RoutingRule rule_;
  int32_t hidden_;
  Place<float> logits_;
};

// Checks the number of experts and of choices, and that a batch's choices can be counted in 32 bits.
void check_choices(int64_t max_tokens, int32_t num_experts, int32_t top_k, int32_t num_ranks);

}  // namespace shunt
