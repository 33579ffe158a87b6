#include "ops/moe/dispatch.h"

#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"
#include "ops/moe/roles.h"

namespace shunt {

shunt_sizes DispatchPlan::query_sizes(const shunt_dispatch_desc& desc, const shunt_mesh_desc& ranks) {
  WorkspaceLayout layout;
  const Dispatcher dispatcher(desc, ranks, /*replicated=*/false, layout);
  return {.workspace_bytes = layout.bytes(),
          .peer_bytes = dispatcher.exchanges() ? TokenExchange::bytes(dispatcher.exchange_spec(), ranks) : 0};
}

DispatchPlan::DispatchPlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_dispatch_desc& desc)
    : Plan(std::move(device), std::move(mesh)), desc_(desc), dispatcher_(desc, ranks(), /*replicated=*/false, layout_) {
  check_roles_fit(dispatcher_.roles(), {desc.format}, this->device().info());
  if (!dispatcher_.exchanges()) return;
  exchange_ =
      std::make_unique<TokenExchange>(this->mesh(), kOperation, dispatcher_.exchange_spec(), dispatcher_.settings());
}

void DispatchPlan::execute(const shunt_dispatch_args& args, const Workspace& workspace, Stream stream) {
  check_mesh_alive();
  check_planned(args.num_tokens, desc_.max_tokens, "num_tokens");
  limit_.check(args.num_tokens, device(), stream);
  OverlapCheck overlaps(workspace.checked(layout_.bytes()));
  const int64_t choices = args.num_tokens * desc_.top_k;
  const int64_t num_offsets = dispatcher_.local_slots() + 1;
  const int64_t rows = dispatcher_.local_slots() > 0 ? dispatcher_.most_rows(args.num_tokens) : 0;
  require(args.rows != nullptr || !Format{desc_.format}.has_tensor_scale() || args.num_tokens == 0,
          "rows is null, but the tokens are encoded with its tensor_scale, even on a rank that receives none");

  Dispatcher::Step step{.round = exchange_ ? exchange_->round(limit_) : Round{},
                        .input = checked_matrix({args.input, args.input_stride, "input", "input_stride"},
                                                args.num_tokens, desc_.hidden, desc_.dtype),
                        .route = {.num_tokens = static_cast<int32_t>(args.num_tokens),
                                  .given_ids = checked_array(args.ids, choices, "ids"),
                                  .id_rows = {.stride = desc_.top_k}},
                        .sort = {.offsets = checked_array(args.offsets, num_offsets, "offsets"),
                                 .origins = checked_array(args.origins, rows, "origins")},
                        .rows = checked_rows(args.rows, rows, desc_.hidden, {desc_.format}, "rows")};
  // What combine needs to find a choice's result: among ranks its slot, and on one rank its row.
  (exchange_ ? step.route.routes : step.sort.choice_rows) = checked_array(args.routes, choices, "routes");
  overlaps.reads("input", step.input, args.num_tokens, desc_.hidden).reads("ids", args.ids, choices);
  dispatcher_.prepare(step, args.expert_map, args.expert_load, workspace, faults(), overlaps);
  overlaps.writes("rows", step.rows, rows, desc_.hidden)
      .writes("offsets", args.offsets, num_offsets)
      .writes("origins", args.origins, 3 * rows)
      .writes("routes", args.routes, choices);
  phases_.take_turn(args.phase);

  const Queue queue(device(), stream);
  if (Phases::sends(args.phase)) dispatcher_.send(queue, step);
  if (!Phases::receives(args.phase)) return;
  dispatcher_.receive(queue, step);
  // The buffer is then free for the next call.
  if (step.round.spans_hosts()) exchange_->signal(queue, /*publish=*/true, /*await=*/true);
}

}  // namespace shunt
