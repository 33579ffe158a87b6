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

// These give a layer's shape in words, and for JSON.
std::string describe(const shunt_moe_desc& desc);
Fields layer_fields(const shunt_moe_desc& desc);

// Returns the bytes of the three matrices of an expert that is `width` wide.
int64_t expert_bytes(const shunt_moe_desc& desc, int64_t width);

}  // namespace shunt::cli
