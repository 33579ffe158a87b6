#include "ops/moe/chain.h"

#include <algorithm>
#include <utility>

namespace shunt {

Chain::Chain(const MoeLayout& layout, const MoeCall& call, const shunt_context_info& device)
    : layout_(layout),
      call_(call),
      rows_(layout.dispatcher.local_slots() > 0 ? layout.dispatcher.most_rows(call.num_tokens) : 0),
      dispatch_(call.dispatch) {
  const Combiner& combiner = layout.combiner;
  const Workspace& workspace = call.workspace;
  const int64_t width = routed_width(layout.desc);
  const Experts::Configs configs = layout.routed_configs(call.num_tokens, device);
  const int32_t split_k = configs.down.split_k;
  Experts::Input input = place_rows();

  std::byte* shared_rows = layout.sums_shared() ? layout.shared_results.in(workspace) : nullptr;
  combine_ = combiner.prepare({.num_tokens = call.num_tokens,
                               .num_rows = rows_,
                               .rows = dense_matrix(layout.rows.in(workspace), width, combiner.row_dtype(split_k)),
                               .split_k = split_k,
                               .routes = dispatch_.route.routes,
                               .choice_rows = dispatch_.sort.choice_rows,
                               .weights = call.route_weights,
                               .shared_rows = dense_matrix(shared_rows, width, SHUNT_DTYPE_BF16),
                               .input = dispatch_.input,
                               .identity_weights = dispatch_.route.identity_weights,
                               .output = call.output,
                               .overwrites_input = call.overwrites_input && call.output.data == call.result.data,
                               .round = dispatch_.round});
  const LinearOutput results = combiner.gemm_output(combine_, dispatch_, workspace);
  if (layout.desc.weighting == SHUNT_WEIGHTING_INPUT) input.row_weights = dispatch_.sort.row_weights;
  routed_ = layout.routed.launches(configs, input, call.routed, results, workspace);
  if (layout.sums_shared() && call.num_tokens > 0) add_shared(device);
  if (combiner.stores_rows_here() && split_k == 1 && rows_ > 0) {
    routed_.hand_over(*input.signals, count_free_rows(results.c));
  }
}

// The results take the place of the first GEMM's inputs. Those of a finished group must stop short of what the later
// groups still read, which is the copies of their own rows, or all that they gather from.
int32_t Chain::count_free_rows(const Matrix& results) const {
  const int64_t gain = results.stride_bytes - (routed_.gate_up.gathers() ? 0 : dispatch_.rows.stride_bytes);
  return gain <= 0 ? rows_ : static_cast<int32_t>(std::min<int64_t>(inputs_offset_ / gain, rows_));
}

bool Chain::shares_tokens() const {
  return layout_.sums_shared() && call_.shares_input() &&
         layout_.shared.shape().format.activations().id == layout_.routed.shape().format.activations().id;
}

// The first GEMM either gathers its rows from the tokens, or reads a copy of its token for each choice. Gathering
// slows every tile a little, so the copy pays where experts are wide and each row is read by many tiles. Tiles
// that dequantise to BF16 have more time to spare.
Experts::Input Chain::place_rows() {
  const Format format = layout_.routed.shape().format;
  const int64_t widest_gathering = format.code_bits() == 4 && !format.activations().has_scales() ? 2560 : 1536;
  const Dispatcher& dispatcher = layout_.dispatcher;
  const Workspace& workspace = call_.workspace;
  const PackedRows rows = layout_.routed.inputs(rows_);
  const PackedRows tokens = layout_.routed.inputs(call_.num_tokens);
  const bool reads_input = call_.input_serves_as(tokens.format);

  WorkspaceLayout gathering;
  const auto sources = gathering.add<int32_t>(rows_);
  const bool needs_tokens = !dispatcher.exchanges() && !reads_input && !shares_tokens();
  const auto own_tokens = gathering.add<std::byte>(needs_tokens ? tokens.bytes() : 0);
  const bool gathers = layout_.desc.intermediate <= widest_gathering && dispatcher.can_gather(dispatch_) &&
                       std::cmp_less_equal(gathering.bytes(), layout_.rows_bytes);

  // The inputs lie as far on as they can within the rows that the results will take. See count_free_rows.
  const int64_t bytes = gathers ? static_cast<int64_t>(gathering.bytes()) : rows.bytes();
  const int64_t result_bytes = rows_ * rows.width * bytes_of(SHUNT_DTYPE_BF16);
  inputs_offset_ = std::max<int64_t>(std::min(result_bytes, layout_.rows_bytes) - bytes, 0) & -kWorkspaceAlignment;
  const Workspace room{layout_.rows.in(workspace) + inputs_offset_, static_cast<size_t>(bytes)};
  if (reads_input) {
    tokens_ = {.data = dispatch_.input.data, .stride_bytes = dispatch_.input.stride_bytes};
  } else if (shares_tokens()) {
    std::byte* data = layout_.shared.input_room(workspace);
    tokens_ = dispatch_.tokens = gathers ? tokens.by_row_at(data) : tokens.at(data);
  } else if (gathers && needs_tokens) {
    tokens_ = dispatch_.tokens = tokens.by_row_at(own_tokens.in(room));
  }
  if (!gathers) dispatch_.rows = rows.at(static_cast<std::byte*>(room.data));
  dispatch_.sort.offsets = layout_.offsets.in(workspace);
  dispatch_.sort.gemm_signals = layout_.gemm_signals.in(workspace);
  return {.groups = {.layout = GroupLayout::kRagged,
                     .num_groups = dispatcher.local_slots(),
                     .sizes = dispatch_.sort.offsets,
                     .rows = rows_,
                     .fault = dispatch_.route.map.fault},
          .rows = gathers ? dispatcher.gather(dispatch_, tokens_, sources.in(room)) : dispatch_.rows,
          .sources = dispatch_.sort.row_sources,
          .sizes_come_early = dispatcher.sorts_early(dispatch_),
          .signals = dispatch_.sort.gemm_signals};
}

// As a group of the routed launches, the shared experts cost only their tiles. Among ranks they run alone, under the
// two exchanges, once they have the tiles to fill the GPU.
void Chain::add_shared(const shunt_context_info& device) {
  const bool exchanges = layout_.combiner.exchanges();
  const SharedExperts::Step& shared =
      shared_.emplace(layout_.shared.prepare({.num_tokens = call_.num_tokens,
                                              .input = call_.shared_input,
                                              .encoded = shares_tokens() ? tokens_ : EncodedRows{},
                                              .score_weights = call_.shared_score,
                                              .output = combine_.shared_output},
                                             call_.shared, call_.workspace, device));
  const GemmConfig& alone = shared.gemms.gate_up.config;
  const bool fills_gpu =
      ceil_div(call_.num_tokens, alone.tile_m) * int64_t{ceil_div(layout_.shared.shape().intermediate, alone.tile_n)} >=
      alone.grid;
  // A gathering GEMM takes only rows whose scales are dense.
  const EncodedRows& rows = shared.input.rows;
  const bool can_gather = rows.scale_block_bytes == rows.format.scale_bytes();
  const bool can_join = layout_.can_join_shared() && (can_gather || !routed_.gate_up.gathers()) && rows_ > 0 &&
                        routed_.down.config.split_k == 1 &&
                        combine_.shared_output.c.dtype == routed_.down.linear.c.dtype;
  shared_runs_alone_ = !can_join || (exchanges && fills_gpu);
  if (!shared_runs_alone_) routed_.absorb(shared.gemms);
  // The preparation is then a launch between the sort and the first GEMM.
  if (!exchanges && shared.has_preparation()) routed_.gate_up.early_weights = true;
}

void Chain::run(const Queue& queue) const {
  Combiner::clear_sums(queue, combine_);
  if (call_.router_norm.num_rows > 0) queue.push(call_.router_norm);
  if (call_.logits.num_tokens > 0) queue.push(call_.logits);
  layout_.dispatcher.send(queue, dispatch_);
  const Experts::Launches* alone = shared_ && shared_runs_alone_ ? &shared_->gemms : nullptr;
  if (shared_) shared_->prepare(queue);
  if (alone != nullptr) queue.push(alone->gate_up);
  layout_.dispatcher.receive(queue, dispatch_);
  if (rows_ > 0) queue.push(routed_.gate_up);
  if (combine_.output_start.num_tokens > 0) queue.push(combine_.output_start);
  if (rows_ > 0) queue.push(routed_.down);
  if (alone == nullptr) return Combiner::finish(queue, combine_);
  const bool exchanges = layout_.combiner.exchanges();
  if (exchanges) Combiner::finish(queue, combine_, /*sends=*/true, /*receives=*/false);
  queue.push(alone->down);
  Combiner::finish(queue, combine_, /*sends=*/!exchanges, /*receives=*/true);
}

}  // namespace shunt
