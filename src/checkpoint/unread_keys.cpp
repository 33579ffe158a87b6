#include "checkpoint/unread_keys.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

// Keys that switch on a feature unless they are null, false, 0 or empty.
constexpr auto kFeatureKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"moe_router_logit_softcapping", "a soft cap on the router's logits"},
    {"moe_apply_router_weight_on_input", "the route weight applied to an expert's input"},
    {"zero_expert_num", "identity experts"},
    {"moe_latent_size", "latent experts"},
    {"routed_expert_hidden_size", "latent experts"},
    {"num_hash_layers", "experts chosen by token id"},
    {"swiglu_limit", "an activation limit"},
    {"swiglu_limits", "an activation limit for each layer"},
    {"expert_swiglu_limit_list", "an activation limit for each layer"},
    {"swiglu_limits_shared", "an activation limit for the shared experts"},
    {"share_expert_swiglu_limit_list", "an activation limit for the shared experts"},
    {"up_proj_norm", "a norm on the up product"},
    {"mlp_gate_softcap", "a soft cap on the gate's product"},
    {"mlp_up_softcap", "a soft cap on the up product"},
});

// A key speaks of the block if one of its words is among the first list, and none is among the second. Those mark keys
// of training, of precision, of a library's choice of kernels, and of the attention's sparse selection.
constexpr auto kBlockWords = std::to_array<std::string_view>(
    {"expert", "experts", "moe", "route", "routed", "router", "routing", "scoring", "swiglu", "topk"});
constexpr auto kHarmlessWords = std::to_array<std::string_view>(
    {"loss", "jitter", "dtype", "fp32", "implementation", "index", "indexer", "candidate"});

// These leave inference alone, or restate a size that the tensors' shapes are checked against.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>(
    {"output_router_logits", "moe_capacity", "moe_norm_min", "topk_group", "shared_moe_mode", "expert_hidden_dim",
     "moe_intermediate_size", "n_shared_experts", "num_shared_experts", "shared_expert_intermediate_size",
     "moe_shared_expert_intermediate_size", "moe_shared_expert_overlap", "use_moe", "moe_every_n_layer"});

bool has_word(std::string_view key, std::span<const std::string_view> words) {
  const std::string padded = text("_{}_", key);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return padded.find(text("_{}_", word)) != std::string::npos; });
}

// Whether a key agrees with what the family fixes. Empty for a key that states no such thing.
std::optional<bool> agrees(std::string_view key, const Json& value, const ModelConfig& config) {
  const shunt_moe_desc& moe = config.common;
  if (value.is_null()) return true;
  if (key == "norm_topk_prob" || key == "route_norm") return value.boolean() == (moe.renormalize != 0);
  if (key == "moe_router_use_sigmoid") return value.boolean() == (moe.scoring == SHUNT_SCORING_SIGMOID);
  if (key == "score_function" || key == "moe_router_activation" || key == "moe_router_activation_func") {
    return value.string() == scoring_word(moe.scoring);
  }
  if (key == "moe_router_enable_expert_bias") return value.boolean() == config.has_choice_bias;
  if (key == "use_grouped_topk") return value.boolean() || moe.num_groups <= 1;
  if (key == "limit_after_act") return value.boolean() == (moe.activation == SHUNT_ACTIVATION_SWIGLU_CAPPED);
  if (key == "routed_scaling_factor") {
    return static_cast<float>(value.number()) == (moe.routed_scale != 0 ? moe.routed_scale : 1);
  }
  if (key == "n_group") return value.integer(0, SHUNT_MAX_EXPERTS) <= 1;
  if (key == "moe_gate") return value.string() == "topk";
  return std::nullopt;
}

}  // namespace

void check_unread_keys(const ConfigKeys& keys, const ModelConfig& config) {
  keys.for_each_unread([&](std::string_view key, const Json& value) {
    for (const auto& [feature_key, feature] : kFeatureKeys) {
      if (key != feature_key || value.is_falsy()) continue;
      unsupported(keys.path(), "{} is {}, which asks for {}; that is not supported for {}", value.name(), value.shown(),
                  feature, config.model_type);
    }
    if (config.is_lenient) return;

    if (const std::optional<bool> is_agreed = agrees(key, value, config)) {
      if (*is_agreed) return;
      unsupported(keys.path(), "{} is {}, which is not how {} routes", value.name(), value.shown(), config.model_type);
    }
    if (!value.is_falsy() && has_word(key, kBlockWords) && !has_word(key, kHarmlessWords) &&
        std::ranges::find(kHarmlessKeys, key) == kHarmlessKeys.end()) {
      unsupported(keys.path(), "{} is {}; this key is not known for {}, and may change the MoE block", value.name(),
                  value.shown(), config.model_type);
    }
  });
}

}  // namespace shunt::checkpoint
