#include "ops/moe/moe.h"

#include <array>
#include <optional>
#include <utility>

#include "ops/common/operands.h"

namespace shunt {

// The launches of one execution that is not decoded in one.
struct MoePlan::Chain {
  int32_t rows = 0;  // the most that this rank's experts can get
  Dispatcher::Step dispatch;
  EncodedRows tokens;  // this rank's, in the activations' format, if any GEMM reads them so
  Experts::Launches routed;
  std::optional<Experts::Launches> shared;  // unless they are a group of the routed experts' launches
  Combiner::Step combine;
};

MoePlan::MoePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_moe_desc& desc)
    : Plan(std::move(device), std::move(mesh)), layout_(desc, ranks()), decoder_(layout_, shared_device()) {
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

// The shared experts' rows are never split, and they are mostly a group of the same launch.
Experts::Configs MoePlan::configs(int64_t num_tokens) const {
  check_planned(num_tokens, layout_.desc.max_tokens, "num_tokens");
  const Dispatcher& dispatcher = layout_.dispatcher;
  return layout_.routed.configure(
      {.expected_rows = dispatcher.expected_rows(num_tokens),
       .most_rows_per_expert = dispatcher.exchanges() ? layout_.ranks.num_ranks * layout_.desc.max_tokens : num_tokens,
       .max_split_k = layout_.has_shared() ? 1 : layout_.combiner.max_split_k(dispatcher.most_rows(num_tokens))},
      device().info());
}

MoeCall MoePlan::check(const shunt_moe_args& args, const Workspace& workspace) const {
  const shunt_moe_desc& desc = layout_.desc;
  check_planned(args.num_tokens, desc.max_tokens, "num_tokens");
  MoeCall call{.workspace = workspace};
  OverlapCheck overlaps(workspace.checked(layout_.workspace.bytes()));
  call.num_tokens = static_cast<int32_t>(args.num_tokens);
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

  check_routing(args, weights.router, call, overlaps);
  if (layout_.combiner.reduces()) call.dispatch.weights = call.route_weights;
  layout_.dispatcher.prepare(call.dispatch, args.expert_map, args.expert_load, workspace, token_buffer_.get(), faults(),
                             overlaps);
  if (agreement_) agreement_->all_to_all();  // throws unless the ranks have connected
  return call;
}

void MoePlan::check_routing(const shunt_moe_args& args, const shunt_router* router, MoeCall& call,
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
  call.logits.is_batch_invariant = layout_.desc.batch_invariant != 0;
  route = step.route;
  call.route_weights = route.weights = layout_.route_weights.in(call.workspace);
}

// The first GEMM either gathers its rows from the tokens, or reads a copy of its token for each choice. Gathering
// slows every tile a little, so the copy pays where experts are wide and each row is read by many tiles.
Experts::Input MoePlan::place_rows(const MoeCall& call, Chain& chain) const {
  constexpr int64_t kWidestGathering = 1536;
  const Dispatcher& dispatcher = layout_.dispatcher;
  const PackedRows rows = layout_.routed.inputs(chain.rows);
  const PackedRows tokens = layout_.routed.inputs(call.num_tokens);
  const bool reads_input = call.input_serves_as(tokens.format);

  WorkspaceLayout gathering;
  const auto sources = gathering.add<int32_t>(chain.rows);
  const auto scales = gathering.add<std::byte>(rows.scale_bytes());
  const bool needs_tokens = !dispatcher.exchanges() && !reads_input && !layout_.has_shared();
  const auto own_tokens = gathering.add<std::byte>(needs_tokens ? tokens.bytes() : 0);
  const bool gathers = layout_.desc.intermediate <= kWidestGathering && dispatcher.can_gather(chain.dispatch) &&
                       std::cmp_less_equal(gathering.bytes(), layout_.rows_bytes);

  const Workspace room{layout_.rows.in(call.workspace), gathering.bytes()};
  if (reads_input) {
    chain.tokens = {.data = call.dispatch.input.data, .stride_bytes = call.dispatch.input.stride_bytes};
  } else if (layout_.has_shared()) {
    chain.tokens = chain.dispatch.tokens = tokens.at(layout_.shared_inputs.in(call.workspace));
  } else if (gathers && needs_tokens) {
    chain.tokens = chain.dispatch.tokens = tokens.at(own_tokens.in(room));
  }
  chain.dispatch.rows = gathers ? rows.scales_at(scales.in(room)) : rows.at(layout_.rows.in(call.workspace));
  chain.dispatch.sort.offsets = layout_.offsets.in(call.workspace);
  chain.dispatch.sort.tile_counters = layout_.tile_counters.in(call.workspace);
  return {.groups = {.layout = GroupLayout::kRagged,
                     .num_groups = dispatcher.local_slots(),
                     .sizes = chain.dispatch.sort.offsets,
                     .rows = chain.rows,
                     .fault = faults().bad_input},
          .rows = gathers ? dispatcher.gather(chain.dispatch, chain.tokens, sources.in(room)) : chain.dispatch.rows,
          .sources = chain.dispatch.sort.row_sources,
          .sizes_come_early = dispatcher.sorts_early(chain.dispatch),
          .tile_counters = chain.dispatch.sort.tile_counters};
}

MoePlan::Chain MoePlan::plan_chain(const MoeCall& call) const {
  const Combiner& combiner = layout_.combiner;
  const Workspace& workspace = call.workspace;
  const int64_t hidden = layout_.desc.hidden;
  const Experts::Configs configs = this->configs(call.num_tokens);
  const int32_t split_k = configs.down.split_k;
  Chain chain{.rows = layout_.dispatcher.local_slots() > 0 ? layout_.dispatcher.most_rows(call.num_tokens) : 0,
              .dispatch = call.dispatch};
  const Experts::Input input = place_rows(call, chain);

  std::byte* shared_rows = layout_.has_shared() ? layout_.shared_results.in(workspace) : nullptr;
  chain.combine =
      combiner.prepare({.num_tokens = call.num_tokens,
                        .num_rows = chain.rows,
                        .rows = dense_matrix(layout_.rows.in(workspace), hidden, combiner.row_dtype(split_k)),
                        .split_k = split_k,
                        .routes = chain.dispatch.route.routes,
                        .choice_rows = chain.dispatch.sort.choice_rows,
                        .weights = call.route_weights,
                        .shared_rows = dense_matrix(shared_rows, hidden, SHUNT_DTYPE_BF16),
                        .output = call.output,
                        .buffer = result_buffer_.get(),
                        .token_buffer = token_buffer_.get()});
  const LinearOutput results = combiner.gemm_output(chain.combine, chain.dispatch, workspace);
  chain.routed = layout_.routed.launches(configs, input, call.routed, results, workspace);
  if (!layout_.has_shared() || call.num_tokens == 0) return chain;

  // As a group of the routed launches, the shared experts cost only their tiles. Among ranks they run alone, under the
  // two exchanges, once they have the tiles to fill the GPU.
  const Experts& shared = layout_.shared;
  const Experts::Configs alone = shared.configure({call.num_tokens, call.num_tokens}, device().info());
  chain.shared = shared.launches(alone, {Groups::dense(call.num_tokens), chain.tokens}, call.shared,
                                 chain.combine.shared_output, workspace);
  const bool fills_gpu = ceil_div(call.num_tokens, alone.gate_up.tile_m) *
                             int64_t{ceil_div(shared.shape().intermediate, alone.gate_up.tile_n)} >=
                         alone.gate_up.grid;
  const bool can_join = chain.rows > 0 && split_k == 1 && chain.combine.shared_output.c.dtype == results.c.dtype;
  if (can_join && !(combiner.exchanges() && fills_gpu)) {
    chain.routed.absorb(*chain.shared);
    chain.shared.reset();
  }
  return chain;
}

void MoePlan::run(const Queue& queue, const MoeCall& call, const Chain& chain) const {
  layout_.combiner.clear_sums(queue, chain.combine);
  if (call.logits.num_tokens > 0) queue.push(call.logits);
  layout_.dispatcher.send(queue, chain.dispatch);
  if (chain.shared) queue.push(chain.shared->gate_up);
  layout_.dispatcher.receive(queue, chain.dispatch, token_buffer_.get());
  if (chain.rows > 0) {
    queue.push(chain.routed.gate_up);
    queue.push(chain.routed.down);
  }
  if (!chain.shared) return Combiner::finish(queue, chain.combine);
  if (layout_.combiner.exchanges()) Combiner::finish(queue, chain.combine, /*sends=*/true, /*receives=*/false);
  queue.push(chain.shared->down);
  Combiner::finish(queue, chain.combine, /*sends=*/!layout_.combiner.exchanges(), /*receives=*/true);
}

void MoePlan::execute(const shunt_moe_args& args, const Workspace& workspace, Stream stream) {
  check_mesh_alive();
  const MoeCall call = check(args, workspace);
  if (call.num_tokens == 0 && !token_buffer_) return;

  const Queue queue(device(), stream);
  if (call.num_tokens > 0 && call.num_tokens <= decoder_.max_tokens()) {
    decoder_.run(queue, call);
  } else {
    run(queue, call, plan_chain(call));
  }
  if (scatter_) {
    const std::array<int64_t, 2> shape = {call.num_tokens, layout_.desc.hidden};
    scatter_->execute({.input = call.output.data, .output = args.output, .shape = shape.data()}, stream,
                      InputOwner::kPlan);
  }
}

}  // namespace shunt
