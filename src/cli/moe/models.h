// The shapes of published models, for random layers, and the options that change a layer.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "capi.h"
#include "support/options.h"

namespace shunt::cli {

struct Model {
  std::string name;
  shunt_moe_desc desc{};  // with the format that the model is usually served in
  bool has_biases = false;
};

std::vector<std::string> model_names();

// `fallback` is the name that applies if the options give none.
Model choose_model(const Options& options, const std::string& fallback);
// A benchmark's defaults suit the backend: on a CPU they finish in seconds.
Model bench_model(const Options& options, bool on_gpu);
std::vector<int64_t> bench_tokens(const Options& options, bool on_gpu);

shunt_moe_desc with_options(shunt_moe_desc desc, const Options& options);
std::string describe(const shunt_moe_desc& desc);

}  // namespace shunt::cli
