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
  Matrix shared_results;
};

MoePlan::MoePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_moe_desc& desc)
    : Plan(std::move(device), std::move(mesh)), layout_(desc, ranks()) {
  check_gemm_grid(layout_.routed.shape().gate_up_override, this->device().info(), "gate_up_config");
  check_gemm_grid(layout_.routed.shape().down_override, this->device().info(), "down_config");
  if (layout_.dispatcher.exchanges()) {
    token_buffer_ = std::make_unique<AllToAllBuffer>(
        this->mesh(), kOperation, layout_.dispatcher.buffer_spec(/*double_buffered=*/false), layout_.settings());
    result_buffer_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, layout_.return_spec(), std::vector<Setting>{});
  } else if (ranks().num_ranks > 1) {
    agreement_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, MoeLayout::kAgreementSpec, layout_.settings());
  }
  if (layout_.scatters()) {
    scatter_ = std::make_unique<ReduceScatterPlan>(this->mesh()->device(), this->mesh(), layout_.scatter_desc());
  }
}

Experts::Configs MoePlan::configs(int64_t num_tokens) const {
  check_range(num_tokens, 0, layout_.desc.max_tokens, "num_tokens");
  const Dispatcher& dispatcher = layout_.dispatcher;
  return layout_.routed.configure(
      {.expected_rows = dispatcher.expected_rows(num_tokens),
       .most_rows_per_expert = dispatcher.exchanges() ? layout_.ranks.num_ranks * layout_.desc.max_tokens : num_tokens,
       .max_split_k = layout_.max_split_k(dispatcher.most_rows(num_tokens))},
      device().info());
}

// Both exchanges of a step count on the tokens' signals, so that a failure in either silences both.
AllToAll MoePlan::result_all_to_all() const {
  AllToAll all_to_all = result_buffer_->all_to_all();
  all_to_all.signals = token_buffer_->all_to_all().signals;
  return all_to_all;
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
  prepare_results(call);
  call.dispatch.rows = layout_.routed.inputs(call.rows).at(layout_.rows.in(workspace));
  layout_.dispatcher.prepare(call.dispatch, args.expert_map, args.expert_load, workspace, token_buffer_.get(), faults(),
                             overlaps);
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

// The second GEMM writes its rows where combine wants them: in place on one rank, at their tokens' ranks among several;
// or, reducing, it weighs them and adds them to their tokens' sums.
void MoePlan::prepare_results(Call& call) const {
  const Workspace& workspace = call.workspace;
  const int32_t split_k = call.configs.down.split_k;
  SortParams& sort = call.dispatch.sort;
  sort.offsets = layout_.offsets.in(workspace);
  sort.tile_counters = layout_.tile_counters.in(workspace);
  call.results.c = dense_matrix(layout_.rows.in(workspace), layout_.desc.hidden, layout_.result_dtype(split_k));
  if (layout_.has_shared()) {
    call.shared_results = dense_matrix(layout_.shared_results.in(workspace), layout_.desc.hidden, SHUNT_DTYPE_BF16);
  }
  if (result_buffer_) {
    sort.results = {.all_to_all = result_all_to_all(),
                    .token_stride = layout_.returned_token_bytes(),
                    .choice_stride = layout_.reduces() ? 0 : call.results.c.stride_bytes};
  } else if (layout_.reduces()) {
    sort.results = {.local = call.output.data, .token_stride = call.output.stride_bytes};
    call.shared_results = call.output;
    // Shared experts' results would start the sums.
    if (!layout_.has_shared())
      call.dispatch.clear = {call.output, call.num_tokens, static_cast<int32_t>(layout_.desc.hidden)};
  } else {
    call.results.part_rows = call.rows;
    return;
  }
  call.results.row_addresses = sort.row_addresses = layout_.row_addresses.in(workspace);
  if (layout_.reduces()) {
    call.results.reduce = true;
    call.results.row_weights = sort.row_weights = layout_.row_weights.in(workspace);
    call.dispatch.weights = call.route_weights;
  }
}

void MoePlan::execute(const shunt_moe_args& args, const Workspace& workspace, Stream stream) {
  check_mesh_alive();
  const Call call = prepare(args, workspace);
  if (call.num_tokens == 0 && !token_buffer_) return;

  const Queue queue(device(), stream);
  if (layout_.reduces() && result_buffer_) clear_sums(queue, call);
  Router::compute_logits(queue, call.logits);
  layout_.dispatcher.send(queue, call.dispatch);
  if (layout_.has_shared() && call.num_tokens > 0) run_shared_experts(queue, call);  // while the tokens travel
  layout_.dispatcher.receive(queue, call.dispatch, token_buffer_.get());
  if (call.rows > 0) run_routed_experts(queue, call);
  combine(queue, call);
  if (scatter_) {
    const std::array<int64_t, 2> shape = {call.num_tokens, layout_.desc.hidden};
    scatter_->execute({.input = call.output.data, .output = args.output, .shape = shape.data()}, stream,
                      InputOwner::kPlan);
  }
}

// Peers add to this rank's sums only after they have its tokens, which are published after this.
void MoePlan::clear_sums(const Queue& queue, const Call& call) const {
  if (result_buffer_->is_over_nccl()) {
    queue.fill(result_buffer_->send_buffer(), 0, layout_.ranks.num_ranks * layout_.return_spec().segment_bytes);
  } else if (call.num_tokens > 0) {
    const auto hidden = static_cast<int32_t>(layout_.desc.hidden);
    queue.push(
        ClearParams{dense_matrix(result_all_to_all().incoming, hidden, layout_.desc.dtype), call.num_tokens, hidden});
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
             {Groups::dense(call.num_tokens), inputs}, call.shared, {.c = call.shared_results}, call.workspace);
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

void MoePlan::combine(const Queue& queue, const Call& call) const {
  if (result_buffer_) {
    queue.signal(result_buffer_->is_over_nccl() ? *result_buffer_ : *token_buffer_, /*publish=*/true, /*await=*/true);
  }
  if (call.num_tokens == 0 || (layout_.reduces() && !result_buffer_)) return;
  SumParams sum{.num_tokens = call.num_tokens,
                .hidden = static_cast<int32_t>(layout_.desc.hidden),
                .top_k = layout_.desc.top_k,
                .parts = call.configs.down.split_k,
                .part_rows = call.rows,
                .pick_limit = call.rows,
                .picks = call.dispatch.sort.choice_rows,
                .weights = call.route_weights,
                .rows = call.results.c,
                .extra = call.shared_results,
                .output = call.output,
                .early_terms = !result_buffer_ && call.rows > 0};  // the GEMMs ran between the sort and this
  if (result_buffer_) {
    sum.source = layout_.reduces() ? SumParams::Source::kAccumulated : SumParams::Source::kReturned;
    sum.parts = layout_.reduces() && result_buffer_->is_over_nccl() ? layout_.ranks.num_ranks : 1;
    sum.all_to_all = result_all_to_all();
    sum.slots = layout_.dispatcher.slots();
    sum.pick_limit = static_cast<int32_t>(sum.slots.axis_size());
    sum.picks = call.dispatch.route.routes;
  }
  queue.push(sum);
}

}  // namespace shunt
