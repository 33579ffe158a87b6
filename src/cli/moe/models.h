// The shapes of published models, for random layers, and the options that change a layer.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "capi.h"
#include "support/options.h"
#include "support/report.h"

namespace shunt::cli {

struct Model {
  std::string name;
  shunt_moe_desc desc{};  // with the format that the model is usually served in
  bool has_biases = false;
};

std::vector<std::string> model_names();

// `fallback` is the name that applies if the options give none.
Model choose_model(const Options& options, const std::string& fallback);
// A benchmark's defaults depend on the backend, so that on a CPU it finishes in seconds.
const char* bench_model_name(bool on_gpu);
std::vector<int64_t> bench_tokens(const Options& options, bool on_gpu);

shunt_moe_desc with_options(shunt_moe_desc desc, const Options& options);

// These give a layer's shape in words, the rest of what it computes, and both for JSON.
std::string describe(const shunt_moe_desc& desc);
std::string describe_weights(const shunt_moe_desc& desc);
std::string describe_features(const shunt_moe_desc& desc);
Fields layer_fields(const shunt_moe_desc& desc);

// The rows of the router, and so the logits of a token.
inline int num_choices(const shunt_moe_desc& desc) { return desc.num_experts + desc.num_identity_experts; }
inline bool has_gate(const shunt_moe_desc& desc) { return desc.activation != SHUNT_ACTIVATION_RELU2; }
inline shunt_format shared_format_of(const shunt_moe_desc& desc) {
  return desc.has_shared_format != 0 ? desc.shared_format : desc.format;
}

// The weights of some matrices, and their bytes with their scales.
struct WeightCount {
  int64_t elements = 0;
  int64_t bytes = 0;
};

WeightCount weights_of_an_expert(const shunt_moe_desc& desc);
// Those that every token passes through: the shared experts and the latent matrices.
WeightCount shared_weights(const shunt_moe_desc& desc);

}  // namespace shunt::cli
