#include "ops/moe/moe_desc.h"

#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"

namespace shunt {
namespace {

// So that no field is set and ignored.
void check_needs(bool is_set, std::string_view name, bool is_met, std::string_view need) {
  require(!is_set || is_met, "{} is set, but it needs {}", name, need);
}

float checked_limit(float limit, shunt_activation activation, std::string_view name) {
  constexpr float kGptOssLimit = 7.0F;
  require(limit >= 0, "{} is {}; it must be 0 or more", name, limit);
  if (limit != 0) return limit;
  return activation == SHUNT_ACTIVATION_GPT_OSS ? kGptOssLimit : INFINITY;
}

void check_bound(float bound, shunt_activation activation, std::string_view name) {
  const bool is_situ = activation == SHUNT_ACTIVATION_SITU;
  check_needs(bound != 0, name, is_situ, "SHUNT_ACTIVATION_SITU");
  require(!is_situ || (bound > 0 && std::isnormal(bound) && std::isnormal(1 / bound)),
          "{} is {}; SHUNT_ACTIVATION_SITU needs a positive, finite one", name, bound);
}

void check_activations(shunt_moe_desc& desc) {
  check_enum(desc.activation, kActivationNames, "activation");
  check_bound(desc.gate_bound, desc.activation, "gate_bound");
  check_bound(desc.up_bound, desc.activation, "up_bound");
  desc.activation_limit = checked_limit(desc.activation_limit, desc.activation, "activation_limit");
  check_needs(desc.shared_limit != 0, "shared_limit", desc.has_shared_limit != 0, "has_shared_limit");
  desc.shared_limit = desc.has_shared_limit != 0 ? checked_limit(desc.shared_limit, desc.activation, "shared_limit")
                                                 : desc.activation_limit;
}

// The latent projections have the shared experts' format.
void check_widths(shunt_moe_desc& desc) {
  const int routed = checked_format(desc.format, "format").width_multiple();
  check_needs(desc.shared_format != 0, "shared_format", desc.has_shared_format != 0, "has_shared_format");
  if (desc.has_shared_format == 0) desc.shared_format = desc.format;
  const int shared = checked_format(desc.shared_format, "shared_format").width_multiple();
  checked_width(desc.hidden, desc.latent != 0 ? shared : std::max(routed, shared), "hidden");
  checked_width(desc.intermediate, routed, "intermediate");
  checked_width(desc.shared_intermediate, shared, "shared_intermediate", 0);
  checked_width(desc.latent, std::max(routed, shared), "latent", 0);

  const bool has_shared = desc.shared_intermediate > 0;
  check_needs(desc.has_shared_format != 0, "has_shared_format", has_shared || desc.latent > 0,
              "shared_intermediate or latent");
  check_needs(desc.has_shared_limit != 0, "has_shared_limit", has_shared, "shared_intermediate");
  check_needs(desc.has_shared_score != 0, "has_shared_score", has_shared, "shared_intermediate");
}

void check_norms(const shunt_moe_desc& desc) {
  check_needs(desc.has_latent_norm != 0, "has_latent_norm", desc.latent > 0, "latent");
  require(desc.norm_epsilon >= 0 && std::isfinite(desc.norm_epsilon),
          "norm_epsilon is {}; it must be finite, and 0 or more", desc.norm_epsilon);
  check_needs(desc.norm_epsilon != 0, "norm_epsilon", desc.has_router_norm != 0 || desc.has_latent_norm != 0,
              "has_router_norm or has_latent_norm");
}

void check_ids(const shunt_moe_desc& desc) {
  check_range(desc.num_experts, 1, SHUNT_MAX_EXPERTS, "num_experts");
  check_range(desc.num_identity_experts, 0, SHUNT_MAX_EXPERTS - desc.num_experts, "num_identity_experts",
              "with num_experts they must not exceed SHUNT_MAX_EXPERTS");
  check_needs(desc.absent_id != 0, "absent_id", desc.has_absent_id != 0, "has_absent_id");
  if (desc.has_absent_id != 0) {
    check_range(desc.absent_id, desc.num_experts + desc.num_identity_experts, INT32_MAX, "absent_id",
                "the lower ids name experts");
  }
  check_needs(desc.skips_unmapped != 0, "skips_unmapped", desc.max_replicas != 0, "max_replicas, for an expert_map");
}

void check_partial_sum(const shunt_moe_desc& desc) {
  check_range(desc.partial_num_ranks, 0, SHUNT_MAX_RANKS, "partial_num_ranks");
  check_range(desc.partial_rank, 0, std::max(desc.partial_num_ranks, 1) - 1, "partial_rank",
              "it is one of partial_num_ranks");
  if (desc.partial_num_ranks <= 1) return;
  require(desc.token_mode == SHUNT_TOKENS_REPLICATED,
          "partial_num_ranks is {}, but token_mode is {}; only SHUNT_TOKENS_REPLICATED needs no exchange",
          desc.partial_num_ranks, kTokenModeNames.of(desc.token_mode));
  require(desc.has_latent_norm == 0,
          "partial_num_ranks is {}, but has_latent_norm is set; the norm takes the sum of all ranks, and so a mesh",
          desc.partial_num_ranks);
}

}  // namespace

shunt_moe_desc checked_moe_desc(shunt_moe_desc desc) {
  check_widths(desc);
  check_activations(desc);
  check_norms(desc);
  check_ids(desc);
  check_enum(desc.weighting, kWeightingNames, "weighting");
  check_enum(desc.combine, kCombineModeNames, "combine");
  check_enum(desc.token_mode, kTokenModeNames, "token_mode");
  check_partial_sum(desc);
  require(desc.batch_invariant == 0 || desc.combine == SHUNT_COMBINE_ORDERED,
          "batch_invariant is set, but SHUNT_COMBINE_REDUCE adds in arrival order; it needs SHUNT_COMBINE_ORDERED");
  desc.gate_up_config = desc.down_config = nullptr;
  return desc;
}

shunt_mesh_desc ranks_of(const shunt_moe_desc& desc, const shunt_mesh_desc& mesh) {
  if (desc.partial_num_ranks <= 1) return mesh;
  require(mesh.num_ranks == 1, "partial_num_ranks is {}, but it stands in for a mesh, and there is one of {} ranks",
          desc.partial_num_ranks, mesh.num_ranks);
  shunt_mesh_desc ranks = mesh;
  ranks.rank = desc.partial_rank;
  ranks.num_ranks = desc.partial_num_ranks;
  return ranks;
}

Activation activation_of(const shunt_moe_desc& desc, float limit) {
  return {desc.activation, limit, SoftBound::at(desc.gate_bound), SoftBound::at(desc.up_bound)};
}

shunt_route_desc route_desc_of(const shunt_moe_desc& desc) {
  return {.max_tokens = desc.max_tokens,
          .hidden = desc.hidden,
          .num_experts = desc.num_experts + desc.num_identity_experts,
          .top_k = desc.top_k,
          .dtype = desc.dtype,
          .scoring = desc.scoring,
          .renormalize = desc.renormalize,
          .num_groups = desc.num_groups,
          .top_groups = desc.top_groups,
          .routed_scale = desc.routed_scale,
          .group_ranking = desc.group_ranking};
}

shunt_dispatch_desc dispatch_desc_of(const shunt_moe_desc& desc) {
  return {.max_tokens = desc.max_tokens,
          .hidden = routed_width(desc),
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

// An engine's marks are left out: they concern only the ids and the map that each rank passes itself.
std::vector<Setting> settings_of(const shunt_moe_desc& desc) {
  const auto flag = [](const char* name, int32_t value) { return Setting{name, value != 0 ? 1 : 0}; };
  return {{"latent", desc.latent},
          {"hidden", desc.hidden},
          {"token_mode", desc.token_mode, &kTokenModeNames},
          {"the weights' format", desc.format, &kFormatNames},
          {"dtype", desc.dtype, &kDtypeNames},
          {"combine", desc.combine, &kCombineModeNames},
          flag("batch_invariant", desc.batch_invariant),
          {"intermediate", desc.intermediate},
          {"shared_intermediate", desc.shared_intermediate},
          {"activation", desc.activation, &kActivationNames},
          Setting::of_float("activation_limit", desc.activation_limit),
          Setting::of_float("gate_bound", desc.gate_bound),
          Setting::of_float("up_bound", desc.up_bound),
          {"weighting", desc.weighting, &kWeightingNames},
          {"num_identity_experts", desc.num_identity_experts},
          {"shared_format", desc.shared_format, &kFormatNames},
          Setting::of_float("shared_limit", desc.shared_limit),
          flag("has_shared_score", desc.has_shared_score),
          flag("has_router_norm", desc.has_router_norm),
          flag("has_latent_norm", desc.has_latent_norm),
          Setting::of_float("norm_epsilon", desc.norm_epsilon)};
}

}  // namespace shunt
