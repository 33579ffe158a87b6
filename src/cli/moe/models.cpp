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
  desc.format = options.format.value_or(desc.format);
  if (layer.activation && layer.activation != desc.activation) {
    desc.activation = *layer.activation;
    desc.activation_limit = 0;
  }
  desc.activation_limit = layer.activation_limit.value_or(desc.activation_limit);
  desc.combine = layer.combine;
  desc.token_mode = layer.token_mode;
  desc.role_split = layer.role_split;
  return desc;
}

std::string describe(const shunt_moe_desc& desc) {
  const std::string shared = desc.shared_intermediate > 0 ? text(", shared width {}", desc.shared_intermediate) : "";
  return text("hidden {}, {} experts of width {}, top {}{}", desc.hidden, desc.num_experts, desc.intermediate,
              desc.top_k, shared);
}

Fields layer_fields(const shunt_moe_desc& desc) {
  return {{"hidden", desc.hidden},
          {"intermediate", desc.intermediate},
          {"shared_intermediate", desc.shared_intermediate},
          {"num_experts", desc.num_experts},
          {"top_k", desc.top_k},
          {"format", Format(desc.format).name},
          {"activation", kActivationNames[desc.activation]}};
}

int64_t expert_bytes(const shunt_moe_desc& desc, int64_t width) {
  if (width == 0) return 0;
  const MatrixBytes gate(desc.format, width, desc.hidden);
  const MatrixBytes down(desc.format, desc.hidden, width);
  return static_cast<int64_t>(2 * (gate.codes + gate.scales) + down.codes + down.scales);
}

}  // namespace shunt::cli
