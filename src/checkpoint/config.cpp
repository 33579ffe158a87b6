#include "checkpoint/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>

#include "checkpoint/config_keys.h"
#include "checkpoint/files.h"
#include "checkpoint/unread_keys.h"

namespace shunt::checkpoint {
namespace {

constexpr auto kActivations = std::to_array<std::pair<std::string_view, shunt_activation>>({
    {"silu", SHUNT_ACTIVATION_SWIGLU},
    {"swish", SHUNT_ACTIVATION_SWIGLU},
    {"gelu", SHUNT_ACTIVATION_GEGLU},
    {"gelu_new", SHUNT_ACTIVATION_GEGLU_TANH},
    {"gelu_pytorch_tanh", SHUNT_ACTIVATION_GEGLU_TANH},
    {"situ", SHUNT_ACTIVATION_SITU},
});

Json read_json(const std::string& path) { return Json::parse(MappedFile(path).bytes(), path); }

// A multimodal model's language model may be saved alone, with "_text" after its type.
bool is_of(const Family& family, const Json& root) {
  const std::string_view type = root.at("model_type").string();
  if (type == family.model_type || type == text("{}_text", family.model_type)) return true;
  if (type.empty() || type != family.wrapper) return false;
  const std::optional<Json> inner = root.find("text_config");
  return inner && is_of(family, *inner);
}

const Family& family_of(const Json& root, const std::string& model_type) {
  const auto family = std::ranges::find_if(families(), [&](const Family& each) { return is_of(each, root); });
  if (family != families().end()) return *family;
  std::string supported;
  for (const Family& each : families()) supported.append(supported.empty() ? "" : ", ").append(each.model_type);
  bool mentions_experts = false;
  root.for_each_member([&](std::string_view key, const Json& /*value*/) {
    mentions_experts |= key.find("expert") != std::string::npos || key == "text_config" || key == "ffn_config";
  });
  unsupported(root.path(), "model_type is \"{}\", {}; the supported types are {}", model_type,
              mentions_experts ? "which is not supported" : "a dense model with no experts", supported);
}

Quantization read_quantization(const std::string& folder, const Json& root, const Json& language_model) {
  Quantization quantization;
  for (const Json& object : {root, language_model}) {
    const std::optional<Json> declared = object.find("quantization_config");
    if (declared && !declared->is_null()) quantization.read_config(*declared);
  }
  const std::string modelopt = folder + "/hf_quant_config.json";
  if (exists(modelopt)) quantization.read_modelopt_file(read_json(modelopt));
  return quantization;
}

void read_sizes(ConfigKeys& keys, const Family& family, shunt_moe_desc& moe) {
  moe.hidden = keys.size({"hidden_size", family.sizes.hidden}, SHUNT_MAX_WIDTH);
  moe.intermediate = keys.size({family.intermediate_key, family.sizes.intermediate}, SHUNT_MAX_WIDTH);
  moe.shared_intermediate = moe.intermediate * keys.count(family.shared_experts, SHUNT_MAX_WIDTH / moe.intermediate) +
                            keys.count(family.shared_width, SHUNT_MAX_WIDTH);
  moe.latent = keys.count(family.latent, SHUNT_MAX_WIDTH);

  const auto experts = keys.any_of({"num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"});
  moe.num_experts = experts ? static_cast<int32_t>(experts->integer(0, SHUNT_MAX_EXPERTS)) : family.sizes.experts;
  if (moe.num_experts == 0) unsupported(keys.path(), "{} is 0, so this is a dense model", experts->name());

  const std::optional<Json> top_k =
      keys.any_of({"num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_k", "moe_top_k", "moe_topk"});
  moe.top_k = top_k ? static_cast<int32_t>(top_k->integer(1, SHUNT_MAX_TOP_K)) : family.sizes.top_k;
  if (moe.top_k == 0) damaged(keys.path(), "num_experts_per_tok is missing");
  if (moe.top_k > moe.num_experts) {
    damaged(keys.path(), "{} is {}, but there are only {} experts", top_k ? top_k->name() : "num_experts_per_tok",
            moe.top_k, moe.num_experts);
  }
}

void require_word(ConfigKeys& keys, const char* key, std::string_view word) {
  const std::optional<Json> value = keys.given(key);
  if (value && value->string() != word) {
    unsupported(keys.path(), "{} is {}; only {} is supported for this model_type", value->name(), value->shown(), word);
  }
}

// Returns whether the method lets groups limit the choice.
bool read_method(ConfigKeys& keys, const Routing& routing) {
  const std::optional<Json> method = keys.given("topk_method");
  const bool ranks_by_best = routing.group_ranking == SHUNT_GROUP_RANKING_BEST;
  if (ranks_by_best && method && method->string() == "group_limited_greedy") return true;
  require_word(keys, "topk_method", routing.has_choice_bias.value ? "noaux_tc" : "greedy");
  return !ranks_by_best;
}

void read_groups(ConfigKeys& keys, const Routing& routing, shunt_moe_desc& moe) {
  const int groups = keys.count(routing.groups, SHUNT_MAX_EXPERTS);
  if (!read_method(keys, routing) || groups <= 1) return;
  moe.num_groups = groups;
  moe.top_groups = keys.size(routing.top_groups, SHUNT_MAX_EXPERTS);
  moe.group_ranking = routing.group_ranking;
  if (moe.num_experts % groups != 0 || moe.top_groups > groups ||
      moe.top_groups * (moe.num_experts / groups) < moe.top_k) {
    damaged(keys.path(), "{} is {} and {} {}, which cannot choose {} of {} experts", routing.groups.key, groups,
            routing.top_groups.key, moe.top_groups, moe.top_k, moe.num_experts);
  }
}

void read_routing(ConfigKeys& keys, const Routing& routing, ModelConfig& config) {
  require_word(keys, "scoring_func", scoring_word(routing.scoring));
  config.has_choice_bias = keys.flag(routing.has_choice_bias);
  shunt_moe_desc& moe = config.common;
  moe.scoring = routing.scoring;
  moe.renormalize = keys.flag(routing.renormalize) ? 1 : 0;
  if (routing.scale.key != nullptr) moe.routed_scale = keys.factor(routing.scale, 1.0F);
  moe.weighting = routing.weighting;
  moe.num_identity_experts = keys.count(routing.identity_experts, SHUNT_MAX_EXPERTS - moe.num_experts);
  if (routing.identity_experts.key != nullptr) require_word(keys, "zero_expert_type", "identity");
  read_groups(keys, routing, moe);
}

void read_gpt_oss_activation(ConfigKeys& keys, ModelConfig& config) {
  // transformers saves this activation under the name silu.
  const std::optional<Json> name = keys.given("hidden_act");
  if (!config.is_lenient && name && name->string() != "silu") require_word(keys, "hidden_act", "swigluoai");
  constexpr float kAlpha = 1.702F;
  const float alpha = keys.factor({"swiglu_alpha", kAlpha});
  if (std::abs(alpha - kAlpha) > 1e-6F) unsupported(keys.path(), "swiglu_alpha is {}; it must be {}", alpha, kAlpha);
  config.common.activation = SHUNT_ACTIVATION_GPT_OSS;
  config.common.activation_limit = keys.factor(config.family->activation.limit);  // it cannot do without one
}

shunt_activation named_activation(ConfigKeys& keys, const Activation& activation) {
  // A family's experts have a gate matrix or lack one, whatever the config names.
  const std::string_view usual = activation.name.value;
  if (usual == "relu2" || activation.is_capped) {
    require_word(keys, activation.name.key, usual);
    return activation.is_capped ? SHUNT_ACTIVATION_SWIGLU_CAPPED : SHUNT_ACTIVATION_RELU2;
  }
  const std::optional<Json> value = keys.given(activation.name.key);
  for (const auto& [name, id] : kActivations) {
    if (name == (value ? value->string() : usual)) return id;
  }
  unsupported(keys.path(), "{} is {}; it must be silu, swish, gelu, gelu_new, gelu_pytorch_tanh or situ", value->name(),
              value->shown());
}

// In such a list, 0 and null are no limit.
std::vector<float> read_limits(ConfigKeys& keys, const char* key, int num_layers) {
  const std::optional<Json> list = keys.given(key);
  if (!list || list->is_falsy()) return {};
  std::vector<float> limits;
  for (const Json& entry : list->elements()) limits.push_back(entry.is_falsy() ? 0 : positive_factor(entry));
  if (std::ssize(limits) < num_layers) {
    damaged(keys.path(), "{} has {} entries, but there are {} layers", list->name(), limits.size(), num_layers);
  }
  return limits;
}

void read_activation(ConfigKeys& keys, const Activation& activation, ModelConfig& config) {
  if (activation.is_gpt_oss) return read_gpt_oss_activation(keys, config);
  shunt_moe_desc& moe = config.common;
  moe.activation = named_activation(keys, activation);
  moe.activation_limit = keys.factor(activation.limit, 0.0F);
  config.limits = read_limits(keys, activation.limit_list, config.num_layers());
  config.shared_limits = read_limits(keys, activation.shared_limit_list, config.num_layers());
  if (moe.activation == SHUNT_ACTIVATION_SITU) {
    moe.gate_bound = positive_factor(keys.required("activation_situ_beta"));
    moe.up_bound = positive_factor(keys.required("activation_situ_linear_beta"));
  }
}

void read_norms(ConfigKeys& keys, const Family& family, shunt_moe_desc& moe) {
  moe.has_router_norm = family.routing.has_norm ? 1 : 0;
  moe.has_latent_norm = keys.flag(family.has_latent_norm) && moe.latent > 0 ? 1 : 0;
  if (moe.has_router_norm != 0 || moe.has_latent_norm != 0) moe.norm_epsilon = keys.factor(family.norm_epsilon);
}

}  // namespace

int ModelConfig::first_moe_layer() const {
  const auto first = std::ranges::find_if(layers, [](LayerKind kind) { return kind != LayerKind::kDense; });
  return static_cast<int>(first - layers.begin());
}

shunt_moe_desc ModelConfig::describe(int layer) const {
  shunt_moe_desc moe = common;
  if (layer >= num_layers()) {
    moe.num_experts = prediction_experts;
    moe.top_k = prediction_top_k;
  }
  const auto limit_in = [&](const std::vector<float>& list, float otherwise) {
    return layer >= 0 && layer < std::ssize(list) ? list[layer] : otherwise;
  };
  moe.activation_limit = limit_in(limits, common.activation_limit);
  const float shared_limit =
      limit_in(shared_limits, family->activation.limits_shared_experts ? common.activation_limit : 0);
  if (moe.shared_intermediate > 0 && shared_limit != moe.activation_limit) {
    moe.has_shared_limit = 1;
    moe.shared_limit = shared_limit;
  }
  return moe;
}

ModelConfig read_config(const std::string& folder) {
  const Json root = read_json(folder + "/config.json");
  ModelConfig config{.path = root.path(), .model_type = std::string(root.at("model_type").string())};
  const Family& family = family_of(root, config.model_type);
  config.family = &family;

  const std::optional<Json> nested = family.is_lenient ? std::nullopt : root.find("text_config");
  const Json& language_model = nested && !nested->is_null() ? *nested : root;
  config.quantization = read_quantization(folder, root, language_model);
  config.is_lenient = config.quantization.is_of_version_1 && family.is_lenient;

  ConfigKeys keys(language_model);
  if (!keys.flag(family.has_experts)) {
    unsupported(config.path, "{} is not true, so this is a dense model", family.has_experts.key);
  }
  config.layers = read_layer_kinds(keys, family);
  if (config.first_moe_layer() == config.num_layers()) unsupported(config.path, "makes every layer dense");
  shunt_moe_desc& moe = config.common;
  read_sizes(keys, family, moe);
  read_routing(keys, family.routing, config);
  read_activation(keys, family.activation, config);
  read_norms(keys, family, moe);
  moe.has_shared_score = family.has_shared_score && moe.shared_intermediate > 0 ? 1 : 0;
  config.prediction_experts = keys.size({family.prediction_experts_key, moe.num_experts}, SHUNT_MAX_EXPERTS);
  config.prediction_top_k = keys.size({family.prediction_top_k_key, moe.top_k}, SHUNT_MAX_TOP_K);
  check_unread_keys(keys, config);
  return config;
}

}  // namespace shunt::checkpoint
