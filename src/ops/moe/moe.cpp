#include "ops/moe/moe.h"

#include <array>

#include "ops/common/operands.h"
#include "ops/moe/roles.h"

namespace shunt {

// One execution, checked in full before anything is queued.
struct MoePlan::Call {
  Workspace workspace;
  int32_t num_tokens = 0;
  int32_t rows = 0;  // the most that this rank's experts can get
  Matrix output;     // of all this rank's tokens: the caller's, or the partial sums that are then scattered
  const float* route_weights = nullptr;
  LogitsParams logits;
  Dispatcher::Step dispatch;
  Experts::Matrices routed;
  Experts::Matrices shared;
  Experts::Configs configs;
  LinearOutput results;
  Combiner::Step combine;
};

MoePlan::MoePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_moe_desc& desc)
    : Plan(std::move(device), std::move(mesh)), layout_(desc, ranks()) {
  check_gemm_grid(layout_.routed.shape().gate_up_override, this->device().info(), "gate_up_config");
  check_gemm_grid(layout_.routed.shape().down_override, this->device().info(), "down_config");
  if (layout_.dispatcher.exchanges()) {
    token_buffer_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, layout_.token_spec(), layout_.settings());
    result_buffer_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, layout_.result_spec(), std::vector<Setting>{});
  } else if (ranks().num_ranks > 1) {
    agreement_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, MoeLayout::kAgreementSpec, layout_.settings());
  }
  if (layout_.scatters()) {
    scatter_ = std::make_unique<ReduceScatterPlan>(this->mesh()->device(), this->mesh(), layout_.scatter_desc());
  }
}

Experts::Configs MoePlan::configs(int64_t num_tokens) const {
  check_planned(num_tokens, layout_.desc.max_tokens, "num_tokens");
  const Dispatcher& dispatcher = layout_.dispatcher;
  return layout_.routed.configure(
      {.expected_rows = dispatcher.expected_rows(num_tokens),
       .most_rows_per_expert = dispatcher.exchanges() ? layout_.ranks.num_ranks * layout_.desc.max_tokens : num_tokens,
       .max_split_k = layout_.combiner.max_split_k(dispatcher.most_rows(num_tokens))},
      device().info());
}

MoePlan::Call MoePlan::prepare(const shunt_moe_args& args, const Workspace& workspace) const {
  const shunt_moe_desc& desc = layout_.desc;
  Call call{.workspace = workspace, .configs = configs(args.num_tokens)};
  OverlapCheck overlaps(workspace.checked(layout_.workspace.bytes()));
  call.num_tokens = static_cast<int32_t>(args.num_tokens);
  call.rows = layout_.dispatcher.local_slots() > 0 ? layout_.dispatcher.most_rows(args.num_tokens) : 0;
  call.dispatch.input = checked_matrix({args.input, args.input_stride, "input", "input_stride"}, args.num_tokens,
                                       desc.hidden, desc.dtype);

  const int64_t output_rows =
      scatter_ ? Partition(args.num_tokens, layout_.ranks.num_ranks).rank_units(layout_.ranks.rank) : args.num_tokens;
  call.output = checked_matrix({args.output, args.output_stride, "output", "output_stride"}, output_rows, desc.hidden,
                               desc.dtype);
  overlaps.writes("output", call.output, output_rows, desc.hidden);
  if (scatter_) {
    require(args.output_stride == 0 || args.output_stride == desc.hidden,
            "output_stride is {}; with SHUNT_TOKENS_REPLICATED_SCATTER the output must be dense", args.output_stride);
    call.output.data = layout_.partial_output.in(workspace);
  }

  const shunt_moe_weights weights = read_struct(args.weights, "weights");
  call.routed = layout_.routed.checked_matrices({weights.gate, "weights.gate"}, {weights.up, "weights.up"},
                                                {weights.down, "weights.down"}, overlaps);
  require(desc.shared_intermediate > 0 || weights.shared_gate == nullptr,
          "weights.shared_gate is set, but the plan's shared_intermediate is 0");
  if (layout_.has_shared()) {
    call.shared = layout_.shared.checked_matrices({weights.shared_gate, "weights.shared_gate"},
                                                  {weights.shared_up, "weights.shared_up"},
                                                  {weights.shared_down, "weights.shared_down"}, overlaps);
  }

  prepare_routing(args, weights.router, call, overlaps);
  if (layout_.combiner.reduces()) call.dispatch.weights = call.route_weights;
  call.dispatch.sort.offsets = layout_.offsets.in(workspace);
  call.dispatch.sort.tile_counters = layout_.tile_counters.in(workspace);
  call.dispatch.rows = layout_.routed.inputs(call.rows).at(layout_.rows.in(workspace));
  layout_.dispatcher.prepare(call.dispatch, args.expert_map, args.expert_load, workspace, token_buffer_.get(), faults(),
                             overlaps);
  prepare_combine(call);
  if (agreement_) agreement_->all_to_all();  // throws unless the ranks have connected
  return call;
}

void MoePlan::prepare_routing(const shunt_moe_args& args, const shunt_router* router, Call& call,
                              OverlapCheck& overlaps) const {
  RouteParams& route = call.dispatch.route;
  if (args.ids != nullptr || args.route_weights != nullptr) {
    const int64_t choices = args.num_tokens * layout_.desc.top_k;
    route = {.num_tokens = call.num_tokens, .given_ids = checked_array(args.ids, choices, "ids")};
    call.route_weights = checked_array(args.route_weights, choices, "route_weights");
    overlaps.reads("route_weights", args.route_weights, choices);
    return;
  }
  const Router::Step step = layout_.router.prepare({.num_tokens = call.num_tokens,
                                                    .logits = args.logits,
                                                    .logits_stride = args.logits_stride,
                                                    .logits_dtype = args.logits_dtype,
                                                    .input = call.dispatch.input,
                                                    .router = router},
                                                   call.workspace, overlaps);
  call.logits = step.logits;
  route = step.route;
  call.route_weights = route.weights = layout_.route_weights.in(call.workspace);
}

void MoePlan::prepare_combine(Call& call) const {
  const Combiner& combiner = layout_.combiner;
  const Workspace& workspace = call.workspace;
  const int64_t hidden = layout_.desc.hidden;
  const int32_t split_k = call.configs.down.split_k;
  std::byte* shared_rows = layout_.has_shared() ? layout_.shared_results.in(workspace) : nullptr;
  call.combine =
      combiner.prepare({.num_tokens = call.num_tokens,
                        .num_rows = call.rows,
                        .rows = dense_matrix(layout_.rows.in(workspace), hidden, combiner.row_dtype(split_k)),
                        .split_k = split_k,
                        .routes = call.dispatch.route.routes,
                        .choice_rows = call.dispatch.sort.choice_rows,
                        .weights = call.route_weights,
                        .shared_rows = dense_matrix(shared_rows, hidden, SHUNT_DTYPE_BF16),
                        .output = call.output,
                        .buffer = result_buffer_.get(),
                        .token_buffer = token_buffer_.get()});
  call.results = combiner.gemm_output(call.combine, call.dispatch, workspace);
}

void MoePlan::execute(const shunt_moe_args& args, const Workspace& workspace, Stream stream) {
  check_mesh_alive();
  const Call call = prepare(args, workspace);
  if (call.num_tokens == 0 && !token_buffer_) return;

  const Queue queue(device(), stream);
  layout_.combiner.clear_sums(queue, call.combine);
  Router::compute_logits(queue, call.logits);
  layout_.dispatcher.send(queue, call.dispatch);
  if (layout_.has_shared() && call.num_tokens > 0) run_shared_experts(queue, call);  // while the tokens travel
  layout_.dispatcher.receive(queue, call.dispatch, token_buffer_.get());
  if (call.rows > 0) run_routed_experts(queue, call);
  Combiner::finish(queue, call.combine);
  if (scatter_) {
    const std::array<int64_t, 2> shape = {call.num_tokens, layout_.desc.hidden};
    scatter_->execute({.input = call.output.data, .output = args.output, .shape = shape.data()}, stream,
                      InputOwner::kPlan);
  }
}

void MoePlan::run_shared_experts(const Queue& queue, const Call& call) const {
  const Experts& shared = layout_.shared;
  const EncodedRows inputs = shared.inputs(call.num_tokens).at(layout_.shared_inputs.in(call.workspace));
  queue.push(EncodeParams{.input = call.dispatch.input,
                          .num_tokens = call.num_tokens,
                          .roles = unsplit_roles(shared.shape().hidden),
                          .rows = inputs});
  shared.run(queue, shared.configure({call.num_tokens, call.num_tokens}, device().info()),
             {Groups::dense(call.num_tokens), inputs}, call.shared, {.c = call.combine.shared_rows}, call.workspace);
}

void MoePlan::run_routed_experts(const Queue& queue, const Call& call) const {
  const Groups groups{.layout = GroupLayout::kRagged,
                      .num_groups = layout_.dispatcher.local_slots(),
                      .sizes = call.dispatch.sort.offsets,
                      .rows = call.rows,
                      .fault = faults().bad_input};
  layout_.routed.run(
      queue, call.configs,
      {groups, call.dispatch.rows, layout_.dispatcher.sorts_early(call.dispatch), call.dispatch.sort.tile_counters},
      call.routed, call.results, call.workspace);
}

}  // namespace shunt
