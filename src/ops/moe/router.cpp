#include "ops/moe/router.h"

#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"

namespace shunt {
namespace {

RoutingRule checked_rule(const shunt_route_desc& desc) {
  check_choices(desc.max_tokens, desc.num_experts, desc.top_k, 1);
  check_enum(desc.scoring, kScoringNames, "scoring");
  check_enum(desc.group_ranking, kGroupRankingNames, "group_ranking");
  check_range(desc.num_groups, 0, desc.num_experts, "num_groups", "each group needs one of the num_experts");
  const int32_t num_groups = std::max(desc.num_groups, 1);
  require(desc.num_experts % num_groups == 0, "num_groups is {}; it must divide num_experts, {}", num_groups,
          desc.num_experts);
  check_range(desc.top_groups, 0, num_groups, "top_groups", "they are chosen from num_groups");
  require(std::isfinite(desc.routed_scale), "routed_scale is {}; it must be finite", desc.routed_scale);
  return {.num_experts = desc.num_experts,
          .top_k = desc.top_k,
          .scoring = desc.scoring,
          .num_groups = num_groups,
          .top_groups = desc.top_groups != 0 ? desc.top_groups : num_groups,
          .group_ranking = desc.group_ranking,
          .renormalize = desc.renormalize != 0,
          .routed_scale = desc.routed_scale != 0 ? desc.routed_scale : 1.0F};
}

}  // namespace

void check_choices(int64_t max_tokens, int32_t num_experts, int32_t top_k, int32_t num_ranks) {
  check_range(num_experts, 1, SHUNT_MAX_EXPERTS, "num_experts");
  check_range(top_k, 1, SHUNT_MAX_TOP_K, "top_k");
  check_range(max_tokens, 1, SHUNT_MAX_TOKENS, "max_tokens");
  check_range(max_tokens, 1, SHUNT_MAX_ROWS / num_ranks / top_k, "max_tokens",
              "max_tokens * top_k, summed over the ranks, must not exceed SHUNT_MAX_ROWS");
}

Router::Router(const shunt_route_desc& desc, WorkspaceLayout& layout)
    : rule_(checked_rule(desc)),
      hidden_(checked_width(desc.hidden, kItemElements, "hidden", 0)),
      logits_(layout.add<float>(hidden_ > 0 ? desc.max_tokens * desc.num_experts : 0)) {
  checked_dtype(desc.dtype, "dtype");
  const int32_t candidates = desc.num_experts / rule_.num_groups * rule_.top_groups;
  require(desc.top_k <= candidates, "top_k is {}, but num_experts and top_groups leave only {} to choose from",
          desc.top_k, candidates);
}

Router::Step Router::prepare(const Arguments& arguments, const Workspace& workspace, OverlapCheck& overlaps) const {
  const shunt_router& router = arguments.router;
  const auto checked_row = [&](const float* data, shunt_dtype dtype, std::string_view name) {
    check_aligned(data, bytes_of(dtype), name);
    const Matrix row = dense_matrix(const_cast<float*>(data), rule_.num_experts, dtype);
    overlaps.reads(name, row, 1, rule_.num_experts);
    return row;
  };
  const Matrix logit_bias = checked_row(
      router.logit_bias, checked_real_type(router.logit_bias_type, "router.logit_bias_type"), "router.logit_bias");
  const Matrix choice_bias = checked_row(
      router.choice_bias, checked_real_type(router.choice_bias_type, "router.choice_bias_type"), "router.choice_bias");
  checked_row(router.expert_scales, SHUNT_DTYPE_F32, "router.expert_scales");
  const shunt_dtype logits_dtype = checked_dtype(arguments.logits_dtype, "logits_dtype");
  Step step{.route = {.rule = rule_,
                      .num_tokens = arguments.num_tokens,
                      .choice_bias = router.choice_bias,
                      .choice_bias_dtype = choice_bias.dtype,
                      .expert_scales = router.expert_scales}};
  if (arguments.num_tokens == 0) return step;
  if (arguments.logits != nullptr) {
    step.route.logits = checked_matrix({arguments.logits, arguments.logits_stride, "logits", "logits_stride"},
                                       arguments.num_tokens, rule_.num_experts, logits_dtype, bytes_of(logits_dtype));
    overlaps.reads("logits", step.route.logits, arguments.num_tokens, rule_.num_experts);
    return step;
  }
  require(router.matrix != nullptr, "there is nothing to route by: logits is null, and so is router.matrix");
  require(hidden_ > 0, "logits is null, but the plan's hidden is 0, so it cannot use router.matrix");
  step.route.logits = dense_matrix(logits_.in(workspace), rule_.num_experts, SHUNT_DTYPE_F32);
  step.logits = {.input = arguments.input,
                 .matrix = checked_matrix({router.matrix, router.row_stride, "router.matrix", "router.row_stride"},
                                          rule_.num_experts, hidden_, checked_dtype(router.dtype, "router.dtype")),
                 .logits = step.route.logits,
                 .num_tokens = arguments.num_tokens,
                 .num_experts = rule_.num_experts,
                 .hidden = hidden_};
  overlaps.reads("router.matrix", step.logits.matrix, rule_.num_experts, hidden_);
  if (logit_bias.dtype == SHUNT_DTYPE_F32) {
    step.logits.bias = router.logit_bias;
  } else {
    step.route.logit_bias = logit_bias;
  }
  return step;
}

}  // namespace shunt
