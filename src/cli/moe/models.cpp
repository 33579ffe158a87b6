#include "moe/models.h"

#include <algorithm>
#include <array>

#include "support/errors.h"
#include "support/library.h"

namespace shunt::cli {
namespace {

struct Preset {
  const char* name;
  int64_t hidden;
  int64_t intermediate;
  int experts;
  int top_k;
  shunt_format format = SHUNT_FORMAT_FP8;
  shunt_activation activation = SHUNT_ACTIVATION_SWIGLU;
};

constexpr std::array<Preset, 6> kPresets = {{
    {"tiny", 512, 256, 16, 4, SHUNT_FORMAT_BF16},
    {"qwen3-30b", 2048, 768, 128, 8},
    {"qwen3-235b", 4096, 1536, 128, 8},
    {"mixtral", 4096, 14336, 8, 2},
    {"deepseek-v3", 7168, 2048, 256, 8},
    {"gpt-oss-120b", 2880, 2880, 128, 4, SHUNT_FORMAT_MXFP4, SHUNT_ACTIVATION_GPT_OSS},
}};

// Kimi-K3's, for a layer that the options give its activation.
constexpr float kSituGateBound = 4;
constexpr float kSituUpBound = 25;

void add_matrices(WeightCount& count, int matrices, shunt_format format, int64_t n, int64_t k) {
  if (n == 0 || k == 0) return;
  const MatrixBytes bytes(format, n, k);
  count.elements += matrices * n * k;
  count.bytes += matrices * static_cast<int64_t>(bytes.codes + bytes.scales);
}

WeightCount mlp_weights(const shunt_moe_desc& desc, shunt_format format, int64_t input_width, int64_t width) {
  WeightCount count;
  add_matrices(count, has_gate(desc) ? 2 : 1, format, width, input_width);
  add_matrices(count, 1, format, input_width, width);
  return count;
}

void set_formats(shunt_moe_desc& desc, const Options& options) {
  const std::optional<shunt_format> shared = options.layer.shared_format;
  if (shared && desc.shared_intermediate == 0 && desc.latent == 0) {
    fail<UsageError>("--shared-format is given, but the layer has no shared experts");
  }
  const shunt_format shared_format = shared.value_or(options.format.value_or(shared_format_of(desc)));
  desc.format = options.format.value_or(desc.format);
  desc.has_shared_format = shared_format != desc.format ? 1 : 0;
  desc.shared_format = shared_format != desc.format ? shared_format : 0;
}

void set_limit(shunt_moe_desc& desc, float limit) {
  desc.activation_limit = limit;
  desc.has_shared_limit = 0;
  desc.shared_limit = 0;
}

void set_activation(shunt_moe_desc& desc, shunt_activation activation) {
  desc.activation = activation;
  desc.gate_bound = activation == SHUNT_ACTIVATION_SITU ? kSituGateBound : 0;
  desc.up_bound = activation == SHUNT_ACTIVATION_SITU ? kSituUpBound : 0;
  set_limit(desc, 0);
}

template <class T>
T given_or(T given, T otherwise) {
  return given != 0 ? given : otherwise;
}

}  // namespace

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  names.reserve(kPresets.size());
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  return names;
}

Model choose_model(const Options& options, const std::string& fallback) {
  const ModelOptions& given = options.model;
  const std::string name = given.name.empty() ? fallback : given.name;
  const Preset& preset =
      *std::ranges::find(kPresets, name, [](const Preset& known) { return std::string(known.name); });
  const int experts = given_or(given.experts, preset.experts);
  const auto desc = sized<shunt_moe_desc>({.hidden = given_or(given.hidden, preset.hidden),
                                           .intermediate = given_or(given.intermediate, preset.intermediate),
                                           .shared_intermediate = given.shared_intermediate,
                                           .num_experts = experts,
                                           .top_k = given_or(given.top_k, std::min(preset.top_k, experts)),
                                           .format = preset.format,
                                           .activation = preset.activation,
                                           .renormalize = 1});
  if (desc.top_k > experts) fail<UsageError>("--top-k is {}, but there are only {} experts", desc.top_k, experts);
  const bool is_custom = desc.hidden != preset.hidden || desc.intermediate != preset.intermediate ||
                         experts != preset.experts || desc.top_k != preset.top_k || desc.shared_intermediate != 0;
  return {is_custom ? "custom" : name, with_options(desc, options), preset.activation == SHUNT_ACTIVATION_GPT_OSS};
}

const char* bench_model_name(bool on_gpu) { return on_gpu ? "qwen3-30b" : "tiny"; }

std::vector<int64_t> bench_tokens(const Options& options, bool on_gpu) {
  if (!options.tokens.empty()) return options.tokens;
  return on_gpu ? std::vector<int64_t>{1, 16, 128, 1024, 8192} : std::vector<int64_t>{1, 16, 128};
}

shunt_moe_desc with_options(shunt_moe_desc desc, const Options& options) {
  const LayerOptions& layer = options.layer;
  desc.dtype = options.dtype.value_or(desc.dtype);
  set_formats(desc, options);
  if (layer.activation && layer.activation != desc.activation) set_activation(desc, *layer.activation);
  if (layer.activation_limit) set_limit(desc, *layer.activation_limit);
  desc.combine = layer.combine;
  desc.token_mode = layer.token_mode;
  desc.role_split = layer.role_split;
  return desc;
}

std::string describe(const shunt_moe_desc& desc) {
  std::string words =
      text("hidden {}, {} experts of width {}, top {}", desc.hidden, desc.num_experts, desc.intermediate, desc.top_k);
  if (desc.shared_intermediate > 0) words += text(", shared width {}", desc.shared_intermediate);
  if (desc.latent > 0) words += text(", latent width {}", desc.latent);
  if (desc.num_identity_experts > 0) words += text(", {} identity experts", desc.num_identity_experts);
  return words;
}

std::string describe_weights(const shunt_moe_desc& desc) {
  const std::string shared = desc.has_shared_format != 0 ? text(" (shared {})", Format(desc.shared_format).name) : "";
  return text("{} weights{}", Format(desc.format).name, shared);
}

std::string describe_features(const shunt_moe_desc& desc) {
  std::string words = kActivationNames[desc.activation];
  const auto add = [&](bool is_there, const std::string& feature) { words += is_there ? ", " + feature : ""; };
  add(desc.activation_limit != 0, text("limit {}", desc.activation_limit));
  add(desc.has_shared_limit != 0,
      desc.shared_limit != 0 ? text("shared limit {}", desc.shared_limit) : "no shared limit");
  add(true, text("{} scores", kScoringNames[desc.scoring]));
  add(desc.num_groups > 1, text("{} of {} groups", desc.top_groups, desc.num_groups));
  add(desc.weighting == SHUNT_WEIGHTING_INPUT, "weighted inputs");
  add(desc.has_shared_score != 0, "shared gate");
  add(desc.has_router_norm != 0, "router norm");
  add(desc.has_latent_norm != 0, "latent norm");
  return words;
}

Fields layer_fields(const shunt_moe_desc& desc) {
  return {{"hidden", desc.hidden},
          {"intermediate", desc.intermediate},
          {"shared_intermediate", desc.shared_intermediate},
          {"latent", desc.latent},
          {"num_experts", desc.num_experts},
          {"num_identity_experts", desc.num_identity_experts},
          {"top_k", desc.top_k},
          {"format", Format(desc.format).name},
          {"shared_format", Format(shared_format_of(desc)).name},
          {"activation", kActivationNames[desc.activation]},
          {"features", describe_features(desc)}};
}

WeightCount weights_of_an_expert(const shunt_moe_desc& desc) {
  return mlp_weights(desc, desc.format, desc.latent > 0 ? desc.latent : desc.hidden, desc.intermediate);
}

WeightCount shared_weights(const shunt_moe_desc& desc) {
  const shunt_format format = shared_format_of(desc);
  WeightCount count = mlp_weights(desc, format, desc.hidden, desc.shared_intermediate);
  add_matrices(count, 1, format, desc.latent, desc.hidden);
  add_matrices(count, 1, format, desc.hidden, desc.latent);
  return count;
}

}  // namespace shunt::cli
