// Opening, loading and running checkpoints through the C API.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/folder.h"
#include "support/ranks.h"

namespace shunt::test {

using Checkpoint = Handle<shunt_checkpoint, shunt_checkpoint_destroy>;
using LoadedLayer = Handle<shunt_layer, shunt_layer_destroy>;

// The samples' tolerances, by the activations' format. See tests/data/checkpoints/README.md.
constexpr double kBf16Tolerance = 0.02;
constexpr double kFp8Tolerance = 0.15;

struct Sample {
  std::string name;
  double tolerance = kBf16Tolerance;
};

// These hold one checkpoint of each way to lay out a layer's tensors, for the tests that rewrite each of them.
std::vector<Sample> samples();
// The other folders of tests/data/checkpoints: more families in BF16, and more quantised storages.
std::vector<Sample> family_samples();
std::vector<Sample> storage_samples();

Checkpoint open_checkpoint(const std::string& folder);
int first_moe_layer(const std::string& folder);
shunt_moe_desc describe(const std::string& folder, int layer = 0);
LoadedLayer load_layer(const Rank& rank, const Checkpoint& checkpoint, shunt_layer_desc desc = {});
const shunt_moe_weights& weights_of(const LoadedLayer& layer);
Bytes download(const Rank& rank, const void* source, size_t offset, size_t bytes);
// The status of loading on the CPU, with no description asked for. A `struct_size` of 0 is today's.
shunt_status try_load_alone(const std::string& folder, shunt_layer_desc desc = {});
// The status of the first of open, describe and load that fails.
shunt_status try_loading(const std::string& folder, int layer = 0);

// "input" or "expected".
SavedTensor sample_tensor(const std::string& sample, const std::string& file);

// What a layer reads of each token. Only some routers read the last two, which are otherwise empty.
struct Tokens {
  Table states;
  Table router_states;
  std::vector<int32_t> ids;

  Tokens slice(int64_t first, int64_t count) const;
};

Tokens sample_tokens(const std::string& sample);

struct RunOptions {
  int ranks = 1;
  std::optional<shunt_format> format;  // of all the experts
  std::optional<int> layer;            // by default the first with experts
};

// The result of a layer for BF16 tokens, which the ranks share out.
Table run_checkpoint(shunt_backend backend, const std::string& folder, const Tokens& tokens,
                     const RunOptions& options = {});
// The result of `folder` on the CPU, for the first tokens of the sample's input.
Table result_of(const std::string& sample, const std::string& folder, std::optional<int> layer = {});
// A copy of the sample must give the same bits after `change`. `inside` is where the model then lies within the folder.
void expect_same(const std::string& sample, const std::function<void(const Folder&)>& change,
                 const std::string& inside = ".");
void expect_same_tensors(const std::string& sample, const std::function<void(SavedTensors&)>& change);

// Each token's |got - expected| / |expected|, in Euclidean norms, must be below the tolerance.
testing::AssertionResult tokens_are_close(const Table& got, const Table& expected, double tolerance);

}  // namespace shunt::test
