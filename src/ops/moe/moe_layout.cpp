#include "ops/moe/moe_layout.h"

#include <algorithm>
#include <cmath>

#include "ops/collectives/reduce_scatter.h"
#include "ops/common/operands.h"

namespace shunt {
namespace {

shunt_moe_desc checked(shunt_moe_desc desc) {
  const int multiple = checked_format(desc.format, "format").width_multiple();
  checked_width(desc.hidden, multiple, "hidden");
  checked_width(desc.intermediate, multiple, "intermediate");
  checked_width(desc.shared_intermediate, multiple, "shared_intermediate", 0);
  check_enum(desc.activation, kActivationNames, "activation");
  require(desc.activation_limit >= 0, "activation_limit is {}; it must be 0 or more", desc.activation_limit);
  check_enum(desc.combine, kCombineModeNames, "combine");
  check_enum(desc.token_mode, kTokenModeNames, "token_mode");
  require(desc.batch_invariant == 0 || desc.combine == SHUNT_COMBINE_ORDERED,
          "batch_invariant is set, but SHUNT_COMBINE_REDUCE adds in arrival order; it needs SHUNT_COMBINE_ORDERED");
  desc.gate_up_config = desc.down_config = nullptr;
  return desc;
}

shunt_dispatch_desc dispatch_desc(const shunt_moe_desc& desc) {
  return {.max_tokens = desc.max_tokens,
          .hidden = desc.hidden,
          .receive_capacity = desc.receive_capacity,
          .num_experts = desc.num_experts,
          .top_k = desc.top_k,
          .num_slots = desc.num_slots,
          .max_replicas = desc.max_replicas,
          .dtype = desc.dtype,
          .format = Format{desc.format}.activations().id,
          .role_split = desc.role_split,
          .block_size = desc.block_size,
          .n_trips = desc.n_trips};
}

shunt_route_desc route_desc(const shunt_moe_desc& desc) {
  return {.max_tokens = desc.max_tokens,
          .hidden = desc.hidden,
          .num_experts = desc.num_experts,
          .top_k = desc.top_k,
          .dtype = desc.dtype,
          .scoring = desc.scoring,
          .renormalize = desc.renormalize,
          .num_groups = desc.num_groups,
          .top_groups = desc.top_groups,
          .routed_scale = desc.routed_scale};
}

Combiner::Shape combiner_shape(const shunt_moe_desc& desc, const Dispatcher& dispatcher) {
  return {.max_tokens = desc.max_tokens,
          .hidden = static_cast<int32_t>(desc.hidden),
          .top_k = desc.top_k,
          .slots = dispatcher.slots(),
          .row_dtype = SHUNT_DTYPE_BF16,
          .output_dtype = desc.dtype,
          .reduces = desc.combine == SHUNT_COMBINE_REDUCE,
          .exchanges = dispatcher.exchanges(),
          .gemm_rows = dispatcher.local_capacity()};
}

Activation activation_of(const shunt_moe_desc& desc) {
  constexpr float kGptOssLimit = 7.0F;
  const float usual = desc.activation == SHUNT_ACTIVATION_GPT_OSS ? kGptOssLimit : INFINITY;
  return {desc.activation, desc.activation_limit != 0 ? desc.activation_limit : usual};
}

}  // namespace

MoeLayout::MoeLayout(const shunt_moe_desc& given, const shunt_mesh_desc& mesh)
    : desc(checked(given)),
      ranks(mesh),
      extents{desc.max_tokens, desc.hidden},
      dispatcher(dispatch_desc(desc), ranks, desc.token_mode != SHUNT_TOKENS_SHARDED, workspace),
      router(route_desc(desc), workspace),
      combiner(combiner_shape(desc, dispatcher), workspace) {
  const Format format{desc.format};
  const auto hidden = static_cast<int32_t>(desc.hidden);
  const int32_t capacity = dispatcher.local_capacity();
  constexpr SplitLimit kWholeSums{1, "the activation needs whole sums"};
  Experts::Shape shape{
      .format = format,
      .count = dispatcher.local_slots(),
      .hidden = hidden,
      .intermediate = static_cast<int32_t>(desc.intermediate),
      .capacity = capacity,
      .activation = activation_of(desc),
      .gate_up_override = checked_gemm_override(given.gate_up_config, format, kWholeSums, "gate_up_config"),
      .down_override =
          checked_gemm_override(given.down_config, format, combiner.split_limit(dispatcher.capacity()), "down_config")};
  // A caller who fixes the parts of K is promised the same bits in every batch, from the logits on.
  shape.is_batch_invariant = desc.batch_invariant != 0 || shape.down_override.split_k != 0;
  routed = Experts(shape, workspace);
  if (desc.shared_intermediate > 0 && (desc.token_mode == SHUNT_TOKENS_SHARDED || ranks.rank == 0)) {
    shared = Experts({.format = format,
                      .count = 1,
                      .hidden = hidden,
                      .intermediate = static_cast<int32_t>(desc.shared_intermediate),
                      .capacity = static_cast<int32_t>(desc.max_tokens),
                      .activation = activation_of(desc),
                      .is_batch_invariant = shape.is_batch_invariant},
                     workspace);
    shared_inputs = workspace.add<std::byte>(shared.inputs(desc.max_tokens).bytes());
    shared_results = workspace.add<std::byte>(desc.max_tokens * hidden * bytes_of(SHUNT_DTYPE_BF16));
  }

  route_weights = workspace.add<float>(desc.max_tokens * desc.top_k);
  offsets = workspace.add<int32_t>(dispatcher.local_slots() + 1);
  tile_counters = workspace.add<uint32_t>(2);
  rows_bytes = std::max(routed.inputs(capacity).bytes(), combiner.row_storage_bytes(shape.down_override.split_k));
  rows = workspace.add<std::byte>(rows_bytes);
  partial_output = workspace.add<std::byte>(scatters() ? desc.max_tokens * hidden * bytes_of(desc.dtype) : 0);
}

shunt_reduce_scatter_desc MoeLayout::scatter_desc() const {
  return {.struct_size = sizeof(shunt_reduce_scatter_desc),
          .shape = extents.data(),
          .num_dims = 2,
          .has_dim = 1,
          .dtype = desc.dtype};
}

std::vector<Setting> MoeLayout::settings() const {
  const RoutingRule& rule = router.rule();
  std::vector<Setting> all = dispatcher.settings();
  all.insert(all.end(), {{"token_mode", desc.token_mode, &kTokenModeNames},
                         {"the weights' format", desc.format, &kFormatNames},
                         {"dtype", desc.dtype, &kDtypeNames},
                         {"combine", desc.combine, &kCombineModeNames},
                         {"batch_invariant", desc.batch_invariant != 0 ? 1 : 0},
                         {"intermediate", desc.intermediate},
                         {"shared_intermediate", desc.shared_intermediate},
                         {"activation", desc.activation, &kActivationNames},
                         Setting::of_float("activation_limit", activation_of(desc).limit),
                         {"scoring", rule.scoring, &kScoringNames},
                         {"renormalize", rule.renormalize ? 1 : 0},
                         {"num_groups", rule.num_groups},
                         {"top_groups", rule.top_groups},
                         Setting::of_float("routed_scale", rule.routed_scale)});
  return all;
}

shunt_sizes MoeLayout::sizes(const shunt_mesh_desc& mesh) const {
  size_t peer_bytes = scatters() ? ReduceScatterPlan::query_sizes(scatter_desc(), mesh).peer_bytes : 0;
  if (mesh.num_ranks > 1 && !dispatcher.exchanges()) peer_bytes += AllToAllBuffer::bytes(kAgreementSpec, mesh);
  if (dispatcher.exchanges()) {
    peer_bytes = AllToAllBuffer::bytes(token_spec(), mesh) + AllToAllBuffer::bytes(result_spec(), mesh);
  }
  return {.workspace_bytes = workspace.bytes(), .peer_bytes = peer_bytes};
}

}  // namespace shunt
