#include "checkpoint/loading.h"

#include <cmath>
#include <deque>

#include "support/compare.h"
#include "support/device_array.h"

namespace shunt::test {

std::vector<Sample> samples() {
  return {{"qwen3_moe"},  {"qwen3_moe_fp8", kFp8Tolerance},
          {"olmoe"},      {"mixtral"},
          {"granitemoe"}, {"deepseek_v3"},
          {"gpt_oss"},    {"gpt_oss_mxfp4"}};
}

std::vector<Sample> family_samples() {
  return {{"deepseek_v32"},  {"ernie4_5_moe"},     {"glm4_moe"},      {"glm4_moe_lite"}, {"glm5_next"},
          {"glm_moe_dsa"},   {"granitemoehybrid"}, {"hy_v3"},         {"laguna"},        {"lfm2_moe"},
          {"mimo_v2_flash"}, {"minimax_m2"},       {"minimax_m3_vl"}, {"mistral4"},      {"qwen3_vl_moe"}};
}

std::vector<Sample> storage_samples() {
  return {{"glm_moe_dsa_fp8", kFp8Tolerance},
          {"minimax_m2_fp8", kFp8Tolerance},
          {"minimax_m3_vl_mxfp8"},
          {"qwen3_moe_ct_fp8_block", kFp8Tolerance},
          {"qwen3_moe_ct_fp8_tensor", kFp8Tolerance},
          {"qwen3_moe_ct_mxfp4"},
          {"qwen3_moe_ct_nvfp4"},
          {"qwen3_moe_modelopt_fp8", kFp8Tolerance},
          {"qwen3_moe_modelopt_nvfp4"}};
}

Checkpoint open_checkpoint(const std::string& folder) {
  shunt_checkpoint* checkpoint = nullptr;
  REQUIRE_OK(shunt_checkpoint_open(folder.c_str(), &checkpoint));
  return Checkpoint(checkpoint);
}

int first_moe_layer(const std::string& folder) {
  auto info = sized<shunt_checkpoint_info>();
  REQUIRE_OK(shunt_checkpoint_get_info(open_checkpoint(folder).get(), &info));
  return info.first_moe_layer;
}

shunt_moe_desc describe(const std::string& folder, int layer) {
  auto desc = sized<shunt_moe_desc>();
  REQUIRE_OK(shunt_checkpoint_describe(open_checkpoint(folder).get(), layer, &desc));
  return desc;
}

LoadedLayer load_layer(const Rank& rank, const Checkpoint& checkpoint, shunt_layer_desc desc) {
  desc = sized(desc);
  shunt_layer* layer = nullptr;
  REQUIRE_OK(shunt_layer_load(rank.context(), checkpoint.get(), &desc, &layer));
  return LoadedLayer(layer);
}

const shunt_moe_weights& weights_of(const LoadedLayer& layer) {
  const shunt_moe_weights* weights = nullptr;
  REQUIRE_OK(shunt_layer_get_weights(layer.get(), &weights));
  return *weights;
}

Bytes download(const Rank& rank, const void* source, size_t offset, size_t bytes) {
  Bytes values(bytes);
  if (bytes > 0) rank.copy(values.data(), static_cast<const uint8_t*>(source) + offset, bytes);
  rank.synchronize();
  return values;
}

shunt_status try_loading(const std::string& folder, int layer) {
  shunt_checkpoint* opened = nullptr;
  if (const shunt_status status = shunt_checkpoint_open(folder.c_str(), &opened)) return status;
  const Checkpoint checkpoint(opened);
  auto moe = sized<shunt_moe_desc>();
  const shunt_status described = shunt_checkpoint_describe(opened, layer, &moe);

  const Rank rank(SHUNT_BACKEND_CPU);
  const auto desc = sized<shunt_layer_desc>({.layer = layer});
  shunt_layer* loaded = nullptr;
  const shunt_status status = shunt_layer_load(rank.context(), opened, &desc, &loaded);
  shunt_layer_destroy(loaded);
  EXPECT_EQ(described, status) << "describing and loading disagree";
  return status;
}

SavedTensor sample_tensor(const std::string& sample, const std::string& file) {
  return read_tensors(sample_folder(sample) + "/" + file + ".safetensors").at("hidden_states");
}

Table run_checkpoint(shunt_backend backend, const std::string& folder, const Table& tokens, int num_ranks,
                     std::optional<shunt_format> format, std::optional<int> layer) {
  if (!layer) layer = first_moe_layer(folder);
  const Checkpoint checkpoint = open_checkpoint(folder);
  shunt_moe_desc desc = describe(folder, *layer);
  desc.max_tokens = tokens.rows;
  desc.format = format.value_or(desc.format);

  struct Part {
    LoadedLayer layer;
    Table tokens;
    DeviceMatrix input;
    DeviceMatrix output;
    DeviceArray workspace;
  };
  const Ranks ranks(backend, num_ranks);
  std::deque<Part> parts;
  std::deque<Plan> plans;
  for (const Rank& rank : ranks) {
    const int64_t first = tokens.rows * rank.index() / num_ranks;
    const Table own = tokens.slice(first, tokens.rows * (rank.index() + 1) / num_ranks - first);
    const shunt_layer_desc load{.layer = *layer,
                                .rank = rank.index(),
                                .num_ranks = num_ranks,
                                .has_format = format ? 1 : 0,
                                .format = format.value_or(0)};
    parts.push_back({load_layer(rank, checkpoint, load), own, DeviceMatrix(rank, own, desc.dtype),
                     DeviceMatrix(rank, own.rows, own.columns, desc.dtype),
                     DeviceArray(rank, plans.emplace_back(rank, shunt_moe_plan, desc).sizes().workspace_bytes)});
  }
  ranks.connect();
  on_threads(num_ranks, [&](int index) {
    const Part& part = parts[index];
    const auto args = sized<shunt_moe_args>({.num_tokens = part.tokens.rows,
                                             .input = part.input.data(),
                                             .output = part.output.data(),
                                             .weights = &weights_of(part.layer)});
    REQUIRE_OK(shunt_moe_execute(plans[index].get(), &args, part.workspace.data(), part.workspace.size(),
                                 ranks[index].stream()));
    REQUIRE_OK(plans[index].finish());
  });
  Table output(0, tokens.columns);
  for (const Part& part : parts) output.append(part.output.read());
  return output;
}

Table result_of(const std::string& sample, const std::string& folder, std::optional<int> layer) {
  return run_checkpoint(SHUNT_BACKEND_CPU, folder, sample_tensor(sample, "input").table().slice(0, 12), 2, {}, layer);
}

void expect_same(const std::string& sample, const std::function<void(const Folder&)>& change,
                 const std::string& inside) {
  const Folder folder(sample);
  change(folder);
  EXPECT_TRUE(is_equal(result_of(sample, folder.path(inside)), result_of(sample, sample_folder(sample)))) << sample;
}

testing::AssertionResult tokens_are_close(const Table& got, const Table& expected, double tolerance) {
  if (got.rows != expected.rows || got.columns != expected.columns) {
    return testing::AssertionFailure() << "the result is " << got.rows << " x " << got.columns;
  }
  for (int64_t token = 0; token < got.rows; ++token) {
    double error = 0;
    double norm = 0;
    for (int64_t column = 0; column < got.columns; ++column) {
      error = std::hypot(error, got[token][column] - expected[token][column]);
      norm = std::hypot(norm, expected[token][column]);
    }
    if (error < tolerance * norm) continue;
    return testing::AssertionFailure() << "token " << token << " is off by " << error / norm
                                       << " of its norm, and starts with " << got[token][0] << " for "
                                       << expected[token][0];
  }
  return testing::AssertionSuccess();
}

}  // namespace shunt::test
