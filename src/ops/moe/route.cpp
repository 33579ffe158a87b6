#include "ops/moe/route.h"

#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"

namespace shunt {

shunt_sizes RoutePlan::query_sizes(const shunt_route_desc& desc) {
  WorkspaceLayout layout;
  const Router router(desc, layout);
  return {.workspace_bytes = layout.bytes()};
}

RoutePlan::RoutePlan(std::shared_ptr<Device> device, const shunt_route_desc& desc)
    : Plan(std::move(device), nullptr), desc_(desc), router_(desc, layout_) {}

void RoutePlan::execute(const shunt_route_args& args, const Workspace& workspace, Stream stream) const {
  check_planned(args.num_tokens, desc_.max_tokens, "num_tokens");
  OverlapCheck overlaps(workspace.checked(layout_.bytes()));
  const int64_t input_rows = args.logits == nullptr ? args.num_tokens : 0;
  const int64_t choices = args.num_tokens * desc_.top_k;
  require(args.logits != nullptr || args.input != nullptr || args.num_tokens == 0, "logits is null, and so is input");
  const Matrix input =
      checked_matrix({args.input, args.input_stride, "input", "input_stride"}, input_rows, desc_.hidden, desc_.dtype);
  const shunt_router router = read_optional_struct(args.router, "router");
  require(router.id_table == nullptr, "router.id_table is set, but only the layer takes the token_ids that it needs");
  Router::Step step = router_.prepare({.num_tokens = static_cast<int32_t>(args.num_tokens),
                                       .logits = args.logits,
                                       .logits_stride = args.logits_stride,
                                       .logits_dtype = args.logits_dtype,
                                       .input = input,
                                       .router = router},
                                      workspace, overlaps);
  step.route.ids = checked_array(args.ids, choices, "ids");
  step.route.weights = checked_array(args.weights, choices, "weights");
  overlaps.writes("ids", args.ids, choices)
      .writes("weights", args.weights, choices)
      .reads("input", input, input_rows, desc_.hidden);
  if (args.num_tokens == 0) return;

  const Queue queue(device(), stream);
  if (step.logits.num_tokens > 0) queue.push(step.logits);
  queue.push(step.route);
}

}  // namespace shunt
