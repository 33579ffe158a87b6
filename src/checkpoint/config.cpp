#include "checkpoint/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>

#include "checkpoint/files.h"
#include "checkpoint/json.h"
#include "checkpoint/safetensors.h"
#include "core/formats/formats.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kMaxLayers = 65536;
constexpr std::array kExpertCountKeys = {"num_experts", "num_local_experts", "n_routed_experts"};

struct Defaults {
  std::string_view model_type;
  Family family;
  const char* intermediate_key;
  int layers, hidden, intermediate, experts, top_k;
};

constexpr std::array<Defaults, 7> kDefaults = {{
    {"qwen3_moe", Family::kQwen3Moe, "moe_intermediate_size", 24, 2048, 768, 128, 8},
    {"olmoe", Family::kOlmoe, "intermediate_size", 16, 2048, 2048, 64, 8},
    {"mixtral", Family::kMixtral, "intermediate_size", 32, 4096, 14336, 8, 2},
    {"granitemoe", Family::kGraniteMoe, "intermediate_size", 32, 4096, 11008, 8, 2},
    {"deepseek_v3", Family::kDeepSeekV3, "moe_intermediate_size", 61, 7168, 2048, 256, 8},
    {"kimi_k2", Family::kDeepSeekV3, "moe_intermediate_size", 61, 7168, 2048, 256, 8},
    {"gpt_oss", Family::kGptOss, "intermediate_size", 36, 2880, 2880, 128, 4},
}};

// The keys of a config. One that is absent takes its default; one that is null, Python's None, switches its feature
// off.
class Keys {
 public:
  explicit Keys(const std::string& path) : path_(path), root_(Json::parse(MappedFile(path).bytes(), path)) {}

  const std::string& path() const { return path_; }
  const Json& root() const { return root_; }

  std::optional<Json> given(const char* key) const {
    std::optional<Json> value = root_.find(key);
    return value && !value->is_null() ? value : std::nullopt;
  }
  int32_t size(const char* key, int32_t fallback, int64_t high) const {
    const std::optional<Json> value = root_.find(key);
    return value ? static_cast<int32_t>(value->integer(1, high)) : fallback;
  }
  int32_t count(const char* key, int32_t fallback, int64_t high) const {
    const std::optional<Json> value = root_.find(key);
    if (!value) return fallback;
    return value->is_null() ? 0 : static_cast<int32_t>(value->integer(0, high));
  }
  bool flag(const char* key, bool fallback) const {
    const std::optional<Json> value = root_.find(key);
    return value ? !value->is_null() && value->boolean() : fallback;
  }
  float factor(const char* key, float fallback) const {
    const std::optional<Json> value = root_.find(key);
    const double number = value ? value->number() : fallback;
    if (number < 1e-30 || number > 1e30) damaged(path_, "{} is {}; it must be from 1e-30 to 1e30", key, number);
    return static_cast<float>(number);
  }
  void require_word(const char* key, std::string_view word) const {
    const std::optional<Json> value = given(key);
    if (value && value->string() != word)
      unsupported(path_, "{} is \"{}\"; only {} is supported", key, value->string(), word);
  }

 private:
  std::string path_;
  Json root_;
};

const Defaults& defaults_of(const Keys& keys, const std::string& model_type) {
  std::string known;
  for (const Defaults& defaults : kDefaults) {
    if (defaults.model_type == model_type) return defaults;
    known.append(known.empty() ? "" : ", ").append(defaults.model_type);
  }
  bool mentions_experts = false;
  keys.root().for_each_member([&](std::string_view key, const Json& /*value*/) {
    mentions_experts |= key.find("expert") != std::string::npos || key == "text_config" || key == "ffn_config";
  });
  unsupported(keys.path(), "model_type is \"{}\", {}; the supported types are {}", model_type,
              mentions_experts ? "which is not supported" : "a dense model with no experts", known);
}

int32_t read_num_experts(const Keys& keys, int32_t fallback) {
  const char* first = nullptr;
  int32_t experts = fallback;
  for (const char* key : kExpertCountKeys) {
    if (!keys.given(key)) continue;
    const int32_t count = keys.count(key, 0, SHUNT_MAX_EXPERTS);
    if (count == 0) unsupported(keys.path(), "{} is 0, so this is a dense model", key);
    if (first != nullptr && count != experts)
      damaged(keys.path(), "{} is {}, but {} is {}", first, experts, key, count);
    first = key;
    experts = count;
  }
  return experts;
}

shunt_activation read_activation(const Keys& keys) {
  const std::optional<Json> value = keys.given("hidden_act");
  const std::string_view name = value ? value->string() : "silu";
  if (name == "silu" || name == "swish") return SHUNT_ACTIVATION_SWIGLU;
  if (name == "gelu") return SHUNT_ACTIVATION_GEGLU;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return SHUNT_ACTIVATION_GEGLU_TANH;
  unsupported(keys.path(), "hidden_act is \"{}\"; it must be silu, swish, gelu, gelu_new or gelu_pytorch_tanh", name);
}

void check_quantization(const Keys& keys, Family family) {
  const std::optional<Json> quantization = keys.given("quantization_config");
  if (!quantization) return;
  const std::optional<Json> named = quantization->find("quant_method");
  const std::string_view method = named ? named->string() : "missing";
  if (method != (family == Family::kGptOss ? "mxfp4" : "fp8")) {
    unsupported(keys.path(),
                "unsupported quantisation: quant_method is {}; gpt_oss may be mxfp4, and the other families fp8",
                method);
  }
  const std::optional<Json> block = quantization->find("weight_block_size");
  if (method != "fp8" || !block) return;
  const Shape shape = block->is_null() ? Shape{} : block->integers(0, SHUNT_MAX_WIDTH);
  if (shape != Shape{kFp8Block, kFp8Block}) {
    unsupported(keys.path(), "unsupported quantisation: weight_block_size is {}; FP8 needs [128, 128]",
                to_string(shape));
  }
}

void read_qwen3_layers(const Keys& keys, std::vector<bool>& is_moe_layer) {
  const int step = keys.size("decoder_sparse_step", 1, kMaxLayers);
  for (size_t layer = 0; layer < is_moe_layer.size(); ++layer) is_moe_layer[layer] = (layer + 1) % step == 0;
  if (const std::optional<Json> dense = keys.given("mlp_only_layers")) {
    for (const int64_t layer : dense->integers(0, kMaxLayers)) {
      if (layer < std::ssize(is_moe_layer)) is_moe_layer[layer] = false;
    }
  }
}

void read_deepseek(const Keys& keys, ModelConfig& config) {
  const int first = keys.count("first_k_dense_replace", 3, kMaxLayers);
  const int step = keys.size("moe_layer_freq", 1, kMaxLayers);
  for (int layer = 0; layer < config.num_layers(); ++layer) {
    config.is_moe_layer[layer] = layer >= first && layer % step == 0;
  }

  keys.require_word("scoring_func", "sigmoid");
  keys.require_word("topk_method", "noaux_tc");
  shunt_moe_desc& moe = config.moe;
  moe.scoring = SHUNT_SCORING_SIGMOID;
  moe.renormalize = keys.flag("norm_topk_prob", true) ? 1 : 0;
  moe.routed_scale = keys.factor("routed_scaling_factor", 2.5F);
  moe.shared_intermediate = moe.intermediate * keys.count("n_shared_experts", 1, SHUNT_MAX_WIDTH / moe.intermediate);

  const int groups = keys.count("n_group", 8, SHUNT_MAX_EXPERTS);
  if (groups <= 1) return;
  moe.num_groups = groups;
  moe.top_groups = keys.size("topk_group", 4, SHUNT_MAX_EXPERTS);
  if (moe.num_experts % groups != 0 || moe.top_groups > groups ||
      moe.top_groups * (moe.num_experts / groups) < moe.top_k) {
    damaged(keys.path(), "n_group is {} and topk_group {}, which cannot choose {} of {} experts", groups,
            moe.top_groups, moe.top_k, moe.num_experts);
  }
}

void read_gpt_oss(const Keys& keys, shunt_moe_desc& moe) {
  constexpr float kAlpha = 1.702F;
  const float alpha = keys.factor("swiglu_alpha", kAlpha);
  if (std::abs(alpha - kAlpha) > 1e-6F) unsupported(keys.path(), "swiglu_alpha is {}; it must be {}", alpha, kAlpha);
  moe.activation_limit = keys.factor("swiglu_limit", 7.0F);
}

}  // namespace

int ModelConfig::first_moe_layer() const {
  return static_cast<int>(std::find(is_moe_layer.begin(), is_moe_layer.end(), true) - is_moe_layer.begin());
}

void ModelConfig::check_moe_layer(int layer) const {
  require(layer >= 0 && layer < num_layers(), "layer is {}, but {} has layers 0 to {}", layer, path, num_layers() - 1);
  require(is_moe_layer[layer], "layer is {}, which {} makes a dense layer; the first with experts is {}", layer, path,
          first_moe_layer());
}

ModelConfig read_config(const std::string& path) {
  const Keys keys(path);
  ModelConfig config{.path = path, .model_type = std::string(keys.root().at("model_type").string())};
  const Defaults& defaults = defaults_of(keys, config.model_type);
  config.family = defaults.family;
  config.is_moe_layer.assign(keys.size("num_hidden_layers", defaults.layers, kMaxLayers), true);
  check_quantization(keys, config.family);

  shunt_moe_desc& moe = config.moe;
  moe.hidden = keys.size("hidden_size", defaults.hidden, SHUNT_MAX_WIDTH);
  moe.intermediate = keys.size(defaults.intermediate_key, defaults.intermediate, SHUNT_MAX_WIDTH);
  moe.num_experts = read_num_experts(keys, defaults.experts);
  moe.top_k = keys.size("num_experts_per_tok", defaults.top_k, SHUNT_MAX_TOP_K);
  if (moe.top_k > moe.num_experts) {
    damaged(path, "num_experts_per_tok is {}, but there are only {} experts", moe.top_k, moe.num_experts);
  }
  moe.activation = config.family == Family::kGptOss ? SHUNT_ACTIVATION_GPT_OSS : read_activation(keys);
  moe.renormalize = 1;

  switch (config.family) {
    case Family::kQwen3Moe: read_qwen3_layers(keys, config.is_moe_layer); [[fallthrough]];
    case Family::kOlmoe: moe.renormalize = keys.flag("norm_topk_prob", false) ? 1 : 0; break;
    case Family::kDeepSeekV3: read_deepseek(keys, config); break;
    case Family::kGptOss: read_gpt_oss(keys, moe); break;
    case Family::kMixtral:
    case Family::kGraniteMoe: break;
  }
  if (config.first_moe_layer() == config.num_layers()) unsupported(path, "makes every layer dense");
  return config;
}

}  // namespace shunt::checkpoint
