#include "ops/moe/moe_layout.h"

#include <algorithm>

#include "ops/collectives/reduce_scatter.h"

namespace shunt {
namespace {

Combiner::Shape combiner_shape(const shunt_moe_desc& desc, const Dispatcher& dispatcher) {
  return {.max_tokens = desc.max_tokens,
          .hidden = routed_width(desc),
          .top_k = desc.top_k,
          .slots = dispatcher.slots(),
          .row_dtype = SHUNT_DTYPE_BF16,
          .output_dtype = desc.dtype,
          .reduces = desc.combine == SHUNT_COMBINE_REDUCE,
          .exchanges = dispatcher.exchanges(),
          .weighs_inputs = desc.weighting == SHUNT_WEIGHTING_INPUT,
          .gemm_rows = dispatcher.local_capacity()};
}

}  // namespace

MoeLayout::MoeLayout(const shunt_moe_desc& given, const shunt_mesh_desc& mesh)
    : desc(checked_moe_desc(given)),
      ranks(ranks_of(desc, mesh)),
      extents{desc.max_tokens, routed_width(desc)},
      dispatcher(dispatch_desc_of(desc), ranks, desc.token_mode != SHUNT_TOKENS_SHARDED, workspace),
      router(route_desc_of(desc), workspace),
      combiner(combiner_shape(desc, dispatcher), workspace) {
  const Format format{desc.format};
  const int32_t capacity = dispatcher.local_capacity();
  constexpr SplitLimit kWholeSums{1, "the activation needs whole sums"};
  Experts::Shape shape{
      .format = format,
      .count = dispatcher.local_slots(),
      .hidden = routed_width(desc),
      .intermediate = static_cast<int32_t>(desc.intermediate),
      .capacity = capacity,
      .activation = activation_of(desc, desc.activation_limit),
      .gate_up_override = checked_gemm_override(given.gate_up_config, format, kWholeSums, "gate_up_config"),
      .down_override =
          checked_gemm_override(given.down_config, format, combiner.split_limit(dispatcher.capacity()), "down_config")};
  // A caller who fixes the parts of K is promised the same bits in every batch, from the logits on.
  shape.is_batch_invariant = desc.batch_invariant != 0 || shape.down_override.split_k != 0;
  routed = Experts(shape, workspace);
  lay_out_shared(shape.is_batch_invariant);
  if (has_latent()) lay_out_latent(shape.is_batch_invariant);

  route_weights = workspace.add<float>(desc.max_tokens * desc.top_k);
  identity_weights = workspace.add<float>(desc.num_identity_experts > 0 ? desc.max_tokens : 0);
  router_rows = workspace.add<float>(desc.has_router_norm != 0 ? desc.max_tokens * desc.hidden : 0);
  offsets = workspace.add<int32_t>(dispatcher.local_slots() + 1);
  gemm_signals = workspace.add<GemmSignals>(1);
  rows_bytes = std::max(routed.inputs(capacity).bytes(), combiner.row_storage_bytes(shape.down_override.split_k));
  rows = workspace.add<std::byte>(rows_bytes);
  sums = workspace.add<std::byte>(scatters() || has_latent() ? extents[0] * extents[1] * bytes_of(desc.dtype) : 0);
}

// When latent sums are scattered, nothing of the full width is. So each rank runs the shared experts for its tokens.
void MoeLayout::lay_out_shared(bool is_batch_invariant) {
  if (desc.shared_intermediate == 0 || !(adds_common_terms() || (has_latent() && scatters_output()))) return;
  shared = SharedExperts({.format = {desc.shared_format},
                          .count = 1,
                          .hidden = static_cast<int32_t>(desc.hidden),
                          .intermediate = static_cast<int32_t>(desc.shared_intermediate),
                          .capacity = static_cast<int32_t>(desc.max_tokens),
                          .activation = activation_of(desc, desc.shared_limit),
                          .is_batch_invariant = is_batch_invariant},
                         desc.has_shared_score != 0, workspace);
  shared_results =
      workspace.add<std::byte>(sums_shared() ? desc.max_tokens * desc.hidden * bytes_of(SHUNT_DTYPE_BF16) : 0);
}

void MoeLayout::lay_out_latent(bool is_batch_invariant) {
  const Format format{desc.shared_format};
  const auto hidden = static_cast<int32_t>(desc.hidden);
  const auto latent = static_cast<int32_t>(desc.latent);
  const auto max_tokens = static_cast<int32_t>(desc.max_tokens);
  const int32_t finished = scatters() ? ceil_div(max_tokens, ranks.num_ranks) : max_tokens;
  latent_in = Projection({format, latent, hidden, max_tokens, is_batch_invariant}, workspace);
  latent_out = Projection({format, hidden, latent, finished, is_batch_invariant}, workspace);
  latent_rows = workspace.add<std::byte>(desc.max_tokens * latent * bytes_of(SHUNT_DTYPE_BF16));
  own_latent_sums = workspace.add<std::byte>(scatters() ? int64_t{finished} * latent * bytes_of(desc.dtype) : 0);
}

// The shared experts' rows are never split, and they are mostly a group of the same launch.
Experts::Configs MoeLayout::routed_configs(int64_t num_tokens, const shunt_context_info& device) const {
  const int64_t slots = dispatcher.slots().axis_size();
  const int64_t targets =
      (desc.skips_unmapped != 0 ? std::max<int64_t>(slots, desc.num_experts) : slots) + desc.num_identity_experts;
  return routed.configure(
      {.expected_rows = ceil_div(dispatcher.expected_rows(num_tokens) * slots, targets),
       .most_rows_per_expert = dispatcher.exchanges() ? ranks.num_ranks * desc.max_tokens : num_tokens,
       .max_split_k = can_join_shared() ? 1 : combiner.max_split_k(dispatcher.most_rows(num_tokens))},
      device);
}

ExchangeSpec MoeLayout::exchange_spec() const {
  ExchangeSpec spec = combiner.exchange_spec();
  spec.tokens = dispatcher.exchange_spec().tokens;
  return spec;
}

shunt_reduce_scatter_desc MoeLayout::scatter_desc() const {
  return {.struct_size = sizeof(shunt_reduce_scatter_desc),
          .shape = extents.data(),
          .num_dims = 2,
          .has_dim = 1,
          .dtype = desc.dtype};
}

// The dispatch's come last, since its `hidden` and its `format` follow from others.
std::vector<Setting> MoeLayout::settings() const {
  const RoutingRule& rule = router.rule();
  const std::vector<Setting> of_dispatch = dispatcher.settings();
  std::vector<Setting> all = settings_of(desc);
  all.insert(all.end(), {{"scoring", rule.scoring, &kScoringNames},
                         {"renormalize", rule.renormalize ? 1 : 0},
                         {"num_groups", rule.num_groups},
                         {"top_groups", rule.top_groups},
                         {"group_ranking", rule.group_ranking, &kGroupRankingNames},
                         Setting::of_float("routed_scale", rule.routed_scale)});
  all.insert(all.end(), of_dispatch.begin(), of_dispatch.end());
  return all;
}

shunt_sizes MoeLayout::sizes(const shunt_mesh_desc& mesh) const {
  size_t peer_bytes = scatters() ? ReduceScatterPlan::query_sizes(scatter_desc(), mesh).peer_bytes : 0;
  if (dispatcher.exchanges()) peer_bytes = TokenExchange::bytes(exchange_spec(), mesh);
  return {.workspace_bytes = workspace.bytes(), .peer_bytes = peer_bytes};
}

}  // namespace shunt
