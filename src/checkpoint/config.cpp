#include "checkpoint/config.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "checkpoint/config_keys.h"
#include "checkpoint/files.h"
#include "checkpoint/quantization.h"
#include "checkpoint/unread_keys.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kMaxLayers = 65536;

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
  if (family != families().end()) {
    if (family->unsupported_feature.empty()) return *family;
    unsupported(root.path(), "model_type is \"{}\", which is not supported: its MoE block needs {}", model_type,
                family->unsupported_feature);
  }
  std::string supported;
  for (const Family& each : families()) {
    if (each.unsupported_feature.empty()) supported.append(supported.empty() ? "" : ", ").append(each.model_type);
  }
  bool mentions_experts = false;
  root.for_each_member([&](std::string_view key, const Json& /*value*/) {
    mentions_experts |= key.find("expert") != std::string::npos || key == "text_config" || key == "ffn_config";
  });
  unsupported(root.path(), "model_type is \"{}\", {}; the supported types are {}", model_type,
              mentions_experts ? "which is not supported" : "a dense model with no experts", supported);
}

// Returns whether version 1.0 knew the folder's quantisation.
bool check_quantization(const std::string& folder, std::initializer_list<Json> objects) {
  bool is_lenient = true;
  for (const Json& object : objects) {
    const std::optional<Json> quantization = object.find("quantization_config");
    if (quantization && !quantization->is_null()) is_lenient &= check_quantization_config(*quantization);
  }
  const std::string modelopt = folder + "/hf_quant_config.json";
  if (!exists(modelopt)) return is_lenient;
  check_modelopt_file(read_json(modelopt));
  return false;
}

// The first of several names for one number. Refuses a config in which they differ.
std::optional<Json> any_of(ConfigKeys& keys, std::initializer_list<const char*> names) {
  std::optional<Json> first;
  for (const char* name : names) {
    const std::optional<Json> value = keys.given(name);
    if (value && first && value->number() != first->number()) {
      damaged(keys.path(), "{} is {}, but {} is {}", first->name(), first->shown(), value->name(), value->shown());
    }
    if (!first) first = value;
  }
  return first;
}

void read_sizes(ConfigKeys& keys, const Family& family, shunt_moe_desc& moe) {
  moe.hidden = keys.size({"hidden_size", family.sizes.hidden}, SHUNT_MAX_WIDTH);
  moe.intermediate = keys.size({family.intermediate_key, family.sizes.intermediate}, SHUNT_MAX_WIDTH);
  moe.shared_intermediate = moe.intermediate * keys.count(family.shared_experts, SHUNT_MAX_WIDTH / moe.intermediate) +
                            keys.count(family.shared_width, SHUNT_MAX_WIDTH);

  const auto experts = any_of(keys, {"num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"});
  moe.num_experts = experts ? static_cast<int32_t>(experts->integer(0, SHUNT_MAX_EXPERTS)) : family.sizes.experts;
  if (moe.num_experts == 0) unsupported(keys.path(), "{} is 0, so this is a dense model", experts->name());

  const std::optional<Json> top_k = any_of(keys, {"num_experts_per_tok", "moe_k"});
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

void read_routing(ConfigKeys& keys, const Routing& routing, ModelConfig& config) {
  const bool is_sigmoid = routing.scoring == SHUNT_SCORING_SIGMOID;
  require_word(keys, "scoring_func", is_sigmoid ? "sigmoid" : "softmax");
  const std::optional<Json> method = keys.given("topk_method");
  if (method && method->string() == "group_limited_greedy") {
    unsupported(keys.path(), "{} is {}; ranking groups by their best score is not supported", method->name(),
                method->shown());
  }
  require_word(keys, "topk_method", routing.has_choice_bias.value ? "noaux_tc" : "greedy");

  config.has_choice_bias = keys.flag(routing.has_choice_bias);
  shunt_moe_desc& moe = config.moe;
  moe.scoring = routing.scoring;
  moe.renormalize = keys.flag(routing.renormalize) ? 1 : 0;
  if (routing.scale.key != nullptr) moe.routed_scale = keys.factor(routing.scale, 1.0F);

  const int groups = keys.count(routing.groups, SHUNT_MAX_EXPERTS);
  if (groups <= 1) return;
  moe.num_groups = groups;
  moe.top_groups = keys.size(routing.top_groups, SHUNT_MAX_EXPERTS);
  if (moe.num_experts % groups != 0 || moe.top_groups > groups ||
      moe.top_groups * (moe.num_experts / groups) < moe.top_k) {
    damaged(keys.path(), "{} is {} and {} {}, which cannot choose {} of {} experts", routing.groups.key, groups,
            routing.top_groups.key, moe.top_groups, moe.top_k, moe.num_experts);
  }
}

shunt_activation named_activation(ConfigKeys& keys) {
  const std::optional<Json> value = keys.given("hidden_act");
  const std::string_view name = value ? value->string() : "silu";
  if (name == "silu" || name == "swish") return SHUNT_ACTIVATION_SWIGLU;
  if (name == "gelu") return SHUNT_ACTIVATION_GEGLU;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return SHUNT_ACTIVATION_GEGLU_TANH;
  unsupported(keys.path(), "{} is \"{}\"; it must be silu, swish, gelu, gelu_new or gelu_pytorch_tanh", value->name(),
              name);
}

void read_activation(ConfigKeys& keys, ModelConfig& config) {
  shunt_moe_desc& moe = config.moe;
  if (!config.family->has_gpt_oss_activation) {
    moe.activation = named_activation(keys);
    moe.activation_limit = keys.factor(config.family->activation_limit, 0.0F);
    return;
  }
  // transformers saves this activation under the name silu.
  const std::optional<Json> name = keys.given("hidden_act");
  if (!config.is_lenient && name && name->string() != "silu") require_word(keys, "hidden_act", "swigluoai");
  constexpr float kAlpha = 1.702F;
  const float alpha = keys.factor({"swiglu_alpha", kAlpha});
  if (std::abs(alpha - kAlpha) > 1e-6F) unsupported(keys.path(), "swiglu_alpha is {}; it must be {}", alpha, kAlpha);
  moe.activation = SHUNT_ACTIVATION_GPT_OSS;
  moe.activation_limit = keys.factor(config.family->activation_limit);  // this activation cannot do without one
}

// `list` has an entry for each layer, and may go on with the prediction layers.
void read_layer_list(const Json& list, std::vector<bool>& is_moe_layer) {
  const std::vector<Json> entries = list.elements();
  if (entries.size() < is_moe_layer.size()) {
    damaged(list.path(), "{} has {} entries, but there are {} layers", list.name(), entries.size(),
            is_moe_layer.size());
  }
  for (size_t layer = 0; layer < is_moe_layer.size(); ++layer) {
    const Json& entry = entries[layer];
    if (entry.is_string() && entry.string() != "sparse" && entry.string() != "dense") {
      unsupported(list.path(), "{} is {}; it must be sparse or dense", entry.name(), entry.shown());
    }
    is_moe_layer[layer] = entry.is_string() ? entry.string() == "sparse" : entry.boolean();
  }
}

// A list of all layers overrides the rules that say the same thing in short.
std::vector<bool> read_moe_layers(ConfigKeys& keys, const Family& family) {
  std::vector<bool> is_moe_layer(keys.size({"num_hidden_layers", family.sizes.layers}, kMaxLayers));
  const auto number = [](const std::optional<Json>& value, int64_t low, int64_t fallback) {
    return value ? value->integer(low, kMaxLayers) : fallback;
  };
  const int64_t first = keys.count(family.leading_dense_layers, kMaxLayers);
  const int64_t last = number(keys.given("moe_layer_end_index"), -1, -1);  // -1 is the model's last
  const int64_t step = number(any_of(keys, {"decoder_sparse_step", "moe_layer_interval"}), 1, 1);
  const std::optional<Json> frequency = keys.given("moe_layer_freq");
  const bool is_listed = frequency && frequency->is_list();
  const int64_t period = is_listed ? 1 : number(frequency, 1, 1);
  for (int64_t layer = 0; layer < std::ssize(is_moe_layer); ++layer) {
    is_moe_layer[layer] =
        layer >= first && (last < 0 || layer <= last) && (layer + 1) % step == 0 && layer % period == 0;
  }
  if (const std::optional<Json> dense = keys.given("mlp_only_layers")) {
    for (const int64_t layer : dense->integers(0, kMaxLayers)) {
      if (layer < std::ssize(is_moe_layer)) is_moe_layer[layer] = false;
    }
  }
  if (is_listed) read_layer_list(*frequency, is_moe_layer);
  if (const std::optional<Json> types = keys.given("mlp_layer_types")) read_layer_list(*types, is_moe_layer);
  return is_moe_layer;
}

}  // namespace

int ModelConfig::first_moe_layer() const {
  return static_cast<int>(std::find(is_moe_layer.begin(), is_moe_layer.end(), true) - is_moe_layer.begin());
}

ModelConfig read_config(const std::string& folder) {
  const Json root = read_json(folder + "/config.json");
  ModelConfig config{.path = root.path(), .model_type = std::string(root.at("model_type").string())};
  const Family& family = family_of(root, config.model_type);
  config.family = &family;

  const std::optional<Json> nested = family.is_lenient ? std::nullopt : root.find("text_config");
  const Json& language_model = nested && !nested->is_null() ? *nested : root;
  config.is_lenient = check_quantization(folder, {root, language_model}) && family.is_lenient;

  ConfigKeys keys(language_model);
  config.is_moe_layer = read_moe_layers(keys, family);
  read_sizes(keys, family, config.moe);
  read_routing(keys, family.routing, config);
  read_activation(keys, config);
  check_unread_keys(keys, config);
  if (config.first_moe_layer() == config.num_layers()) unsupported(config.path, "makes every layer dense");
  return config;
}

}  // namespace shunt::checkpoint
