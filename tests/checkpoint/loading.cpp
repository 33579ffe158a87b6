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
  return {{"bailing_hybrid"}, {"deepseek_v2"},       {"deepseek_v32"},  {"ernie4_5_moe"},
          {"gemma4"},         {"glm4_moe"},          {"glm4_moe_lite"}, {"glm5_next"},
          {"glm_moe_dsa"},    {"granitemoehybrid"},  {"hy_v3"},         {"hy_v4"},
          {"laguna"},         {"lfm2_moe"},          {"llama4"},        {"longcat_flash"},
          {"mimo_v2_flash"},  {"minimax_m2"},        {"minimax_m3_vl"}, {"mistral4"},
          {"nemotron_h"},     {"nemotron_h_latent"}, {"qwen2_moe"},     {"qwen3_5_moe"},
          {"qwen3_next"},     {"qwen3_vl_moe"},      {"qwen4_exp"},     {"step3p7"}};
}

std::vector<Sample> storage_samples() {
  return {{"deepseek_v3_w4afp8", kFp8Tolerance},
          {"deepseek_v41_fp4"},
          {"deepseek_v4_fp4"},
          {"deepseek_v4_hash_fp4"},
          {"glm_moe_dsa_fp8", kFp8Tolerance},
          {"kimi_k25_ct_int4"},
          {"kimi_k3_ct_mxfp4"},
          {"minimax_m2_fp8", kFp8Tolerance},
          {"minimax_m3_vl_mxfp8"},
          {"nemotron_h_modelopt_fp8", kFp8Tolerance},
          {"qwen3_5_moe_fp8", kFp8Tolerance},
          {"qwen3_5_moe_gptq"},
          {"qwen3_5_moe_modelopt_nvfp4"},
          {"qwen3_moe_awq"},
          {"qwen3_moe_ct_fp8_block", kFp8Tolerance},
          {"qwen3_moe_ct_fp8_channel", kFp8Tolerance},
          {"qwen3_moe_ct_fp8_tensor", kFp8Tolerance},
          {"qwen3_moe_ct_int4_asym"},
          {"qwen3_moe_ct_int4_g128"},
          {"qwen3_moe_ct_mxfp4"},
          {"qwen3_moe_ct_nvfp4"},
          {"qwen3_moe_gptq"},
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
  if (desc.struct_size == 0) desc = sized(desc);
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

shunt_status try_load_alone(const std::string& folder, shunt_layer_desc desc) {
  if (desc.struct_size == 0) desc = sized(desc);
  const Rank rank(SHUNT_BACKEND_CPU);
  shunt_layer* loaded = nullptr;
  const shunt_status status = shunt_layer_load(rank.context(), open_checkpoint(folder).get(), &desc, &loaded);
  shunt_layer_destroy(loaded);
  return status;
}

shunt_status try_loading(const std::string& folder, int layer) {
  shunt_checkpoint* opened = nullptr;
  if (const shunt_status status = shunt_checkpoint_open(folder.c_str(), &opened)) return status;
  const Checkpoint checkpoint(opened);
  auto moe = sized<shunt_moe_desc>();
  const shunt_status described = shunt_checkpoint_describe(opened, layer, &moe);
  const shunt_status status = try_load_alone(folder, {.layer = layer});
  EXPECT_EQ(described, status) << "describing and loading disagree";
  return status;
}

SavedTensor sample_tensor(const std::string& sample, const std::string& file) {
  return read_tensors(sample_folder(sample) + "/" + file + ".safetensors").at("hidden_states");
}

Tokens Tokens::slice(int64_t first, int64_t count) const {
  Tokens part{states.slice(first, count)};
  if (router_states.rows > 0) part.router_states = router_states.slice(first, count);
  if (!ids.empty()) part.ids.assign(ids.begin() + first, ids.begin() + first + count);
  return part;
}

Tokens sample_tokens(const std::string& sample) {
  const std::string path = sample_folder(sample) + "/input.safetensors";
  const SavedTensors tensors = read_tensors(path);
  Tokens tokens{tensors.at("hidden_states").table()};
  if (tensors.contains("router_states")) tokens.router_states = tensors.at("router_states").table();
  if (tensors.contains("input_ids")) {
    tokens.ids.resize(tokens.states.rows);
    REQUIRE_OK(shunt_tensor_read_ids(path.c_str(), "input_ids", tokens.ids.data(), tokens.states.rows));
  }
  return tokens;
}

Table run_checkpoint(shunt_backend backend, const std::string& folder, const Tokens& tokens,
                     const RunOptions& options) {
  shunt_layer_desc load{.layer = options.layer ? *options.layer : first_moe_layer(folder), .num_ranks = options.ranks};
  const Checkpoint checkpoint = open_checkpoint(folder);
  shunt_moe_desc desc = describe(folder, load.layer);
  const int64_t num_tokens = desc.max_tokens = tokens.states.rows;
  if (options.format) {
    load.has_format = load.has_shared_format = 1;
    load.format = load.shared_format = desc.format = *options.format;
    desc.has_shared_format = desc.shared_format = 0;
  }

  struct Part {
    LoadedLayer layer;
    int64_t num_tokens;
    DeviceMatrix input;
    DeviceMatrix router_input;
    DeviceArray token_ids;
    DeviceMatrix output;
    DeviceArray workspace;
  };
  const Ranks ranks(backend, options.ranks);
  std::deque<Part> parts;
  std::deque<Plan> plans;
  for (const Rank& rank : ranks) {
    load.rank = rank.index();
    const int64_t first = num_tokens * rank.index() / options.ranks;
    const int64_t count = num_tokens * (rank.index() + 1) / options.ranks - first;
    const Tokens own = tokens.slice(first, count);
    parts.push_back({load_layer(rank, checkpoint, load), count, DeviceMatrix(rank, own.states, desc.dtype),
                     own.router_states.rows > 0 ? DeviceMatrix(rank, own.router_states, desc.dtype) : DeviceMatrix(),
                     own.ids.empty() ? DeviceArray() : DeviceArray(rank, own.ids),
                     DeviceMatrix(rank, count, desc.hidden, desc.dtype),
                     DeviceArray(rank, plans.emplace_back(rank, shunt_moe_plan, desc).sizes().workspace_bytes)});
  }
  ranks.connect();
  on_threads(options.ranks, [&](int index) {
    const Part& part = parts[index];
    const auto args = sized<shunt_moe_args>({.num_tokens = part.num_tokens,
                                             .input = part.input.data(),
                                             .output = part.output.data(),
                                             .weights = &weights_of(part.layer),
                                             .router_input = part.router_input.data(),
                                             .token_ids = part.token_ids.data<int32_t>()});
    REQUIRE_OK(shunt_moe_execute(plans[index].get(), &args, part.workspace.data(), part.workspace.size(),
                                 ranks[index].stream()));
    REQUIRE_OK(plans[index].finish());
  });
  Table output(0, desc.hidden);
  for (const Part& part : parts) output.append(part.output.read());
  return output;
}

Table result_of(const std::string& sample, const std::string& folder, std::optional<int> layer) {
  return run_checkpoint(SHUNT_BACKEND_CPU, folder, sample_tokens(sample).slice(0, 12), {.ranks = 2, .layer = layer});
}

void expect_same(const std::string& sample, const std::function<void(const Folder&)>& change,
                 const std::string& inside) {
  const Folder folder(sample);
  change(folder);
  EXPECT_TRUE(is_equal(result_of(sample, folder.path(inside)), result_of(sample, sample_folder(sample)))) << sample;
}

void expect_same_tensors(const std::string& sample, const std::function<void(SavedTensors&)>& change) {
  expect_same(sample, [&](const Folder& folder) { folder.change_tensors(change); });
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
