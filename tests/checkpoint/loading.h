// Opening, loading and running checkpoints through the C API.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/folder.h"
#include "support/ranks.h"

namespace shunt::test {

using Checkpoint = Handle<shunt_checkpoint, shunt_checkpoint_destroy>;
using LoadedLayer = Handle<shunt_layer, shunt_layer_destroy>;

// Of the samples, by the activations' format: tests/data/checkpoints/README.md.
constexpr double kBf16Tolerance = 0.02;
constexpr double kFp8Tolerance = 0.15;

struct Sample {
  std::string name;
  double tolerance = kBf16Tolerance;
};

std::vector<Sample> samples();

Checkpoint open_checkpoint(const std::string& folder);
shunt_moe_desc describe(const std::string& folder, int layer = 0);
LoadedLayer load_layer(const Rank& rank, const Checkpoint& checkpoint, shunt_layer_desc desc = {});
const shunt_moe_weights& weights_of(const LoadedLayer& layer);
// The status of the first of open, describe and load that fails.
shunt_status try_loading(const std::string& folder, int layer = 0);

// "input" or "expected".
SavedTensor sample_tensor(const std::string& sample, const std::string& file);

// The result of layer 0 for BF16 tokens, which the ranks share out.
Table run_checkpoint(shunt_backend backend, const std::string& folder, const Table& tokens, int num_ranks = 1,
                     std::optional<shunt_format> format = {});

// Each token's |got - expected| / |expected|, in Euclidean norms, must be below the tolerance.
testing::AssertionResult tokens_are_close(const Table& got, const Table& expected, double tolerance);

}  // namespace shunt::test
