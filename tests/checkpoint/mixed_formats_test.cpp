// Layers whose matrices differ in format, and what a program with version 1.0's structs gets of the newer layers.
#include <algorithm>
#include <cstddef>

#include "checkpoint/loading.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/device_array.h"
#include "support/random.h"

namespace shunt::test {
namespace {

const std::string kMlp = "model.layers.0.mlp.";
const std::string kFp8Sample = "glm_moe_dsa_fp8";
constexpr size_t kOldMoeDescSize = offsetof(shunt_moe_desc, batch_invariant);
constexpr shunt_layer_desc kOldLayerDesc = {.struct_size = offsetof(shunt_layer_desc, has_shared_format)};

void store_in_bf16(SavedTensors& tensors, const std::string& name, Random& random) {
  const std::vector<int64_t> shape = tensors.at(name).shape;
  tensors[name] = saved(random.table(shape[0], shape[1], SHUNT_DTYPE_BF16, 0.06), SHUNT_DTYPE_BF16);
  tensors.erase(name + "_scale_inv");
}

// The routed experts stay FP8, and add nothing to the result.
void keep_only_bf16_shared_experts(SavedTensors& tensors) {
  Random random;
  for (const char* name : {"gate", "up", "down"}) {
    store_in_bf16(tensors, kMlp + "shared_experts." + name + "_proj.weight", random);
  }
  for (auto& [name, tensor] : tensors) {
    if (tensor.type == "F8_E4M3") std::ranges::fill(tensor.bytes, 0);
  }
}

// As a program of version 1.0 runs a layer. It copies the struct of weights, which it may.
Table run_as_version_1(shunt_backend backend, const std::string& folder, const Table& tokens) {
  const Rank rank(backend);
  const Checkpoint checkpoint = open_checkpoint(folder);
  shunt_moe_desc desc{.struct_size = kOldMoeDescSize};
  REQUIRE_OK(shunt_checkpoint_describe(checkpoint.get(), 0, &desc));
  desc.max_tokens = tokens.rows;
  const LoadedLayer layer = load_layer(rank, checkpoint, kOldLayerDesc);
  const shunt_moe_weights weights = weights_of(layer);
  EXPECT_EQ(weights.struct_size, offsetof(shunt_moe_weights, latent_in));
  EXPECT_EQ(weights.router->struct_size, offsetof(shunt_router, expert_scales));

  const Plan plan(rank, shunt_moe_plan, desc);
  const DeviceMatrix input(rank, tokens, desc.dtype);
  const DeviceMatrix output(rank, tokens.rows, tokens.columns, desc.dtype);
  const DeviceArray workspace(rank, plan.sizes().workspace_bytes);
  const shunt_moe_args args{.struct_size = offsetof(shunt_moe_args, router_input),
                            .num_tokens = tokens.rows,
                            .input = input.data(),
                            .output = output.data(),
                            .weights = &weights};
  REQUIRE_OK(shunt_moe_execute(plan.get(), &args, workspace.data(), workspace.size(), rank.stream()));
  REQUIRE_OK(plan.finish());
  return output.read();
}

BACKEND_TEST(MixedFormats, KeepSharedExpertsInBf16) {
  const Folder folder(kFp8Sample);
  folder.change_tensors(keep_only_bf16_shared_experts);
  const Tokens tokens = sample_tokens(kFp8Sample);
  const Table expected = run_checkpoint(backend, folder.path(), tokens, {.format = SHUNT_FORMAT_BF16});
  for (const char* model_type : {"\"glm_moe_dsa\"", "\"deepseek_v3\""}) {
    folder.configure("model_type", model_type);
    const shunt_moe_desc desc = describe(folder.path());
    EXPECT_EQ(desc.format, SHUNT_FORMAT_FP8);
    EXPECT_EQ(desc.has_shared_format, 1);
    EXPECT_EQ(desc.shared_format, SHUNT_FORMAT_BF16);
    EXPECT_TRUE(tokens_are_close(run_checkpoint(backend, folder.path(), tokens), expected, 0.015));
  }
  const Rank rank(backend);
  const Bytes stored = folder.tensors().at(kMlp + "shared_experts.up_proj.weight").bytes;
  const LoadedLayer layer = load_layer(rank, open_checkpoint(folder.path()));
  EXPECT_TRUE(is_equal(download(rank, weights_of(layer).shared_up->data, 0, stored.size()), stored));
}

TEST(MixedFormats, AreConvertedAsAsked) {
  const Rank rank(SHUNT_BACKEND_CPU);
  const auto formats = [&](const std::string& sample, const shunt_layer_desc& desc) {
    const LoadedLayer layer = load_layer(rank, open_checkpoint(sample_folder(sample)), desc);
    return std::pair(weights_of(layer).up->format, weights_of(layer).shared_up->format);
  };
  using Pair = std::pair<shunt_format, shunt_format>;
  const shunt_layer_desc routed{.has_format = 1, .format = SHUNT_FORMAT_MXFP8};
  const shunt_layer_desc shared{.has_shared_format = 1, .shared_format = SHUNT_FORMAT_FP8};
  EXPECT_EQ(formats("kimi_k25_ct_int4", routed), Pair(SHUNT_FORMAT_MXFP8, SHUNT_FORMAT_BF16));
  EXPECT_EQ(formats("kimi_k25_ct_int4", shared), Pair(SHUNT_FORMAT_INT4_G32, SHUNT_FORMAT_FP8));
  EXPECT_EQ(formats("deepseek_v3", routed), Pair(SHUNT_FORMAT_MXFP8, SHUNT_FORMAT_MXFP8));
  EXPECT_EQ(formats("deepseek_v3", shared), Pair(SHUNT_FORMAT_BF16, SHUNT_FORMAT_FP8));
}

TEST(MixedFormats, AmongTheRoutedExpertsAreConvertedOnlyIfAsked) {
  const Folder folder(kFp8Sample);
  const std::string odd = kMlp + "experts.2.up_proj.weight";
  Random random;
  folder.change_tensors([&](SavedTensors& all) { store_in_bf16(all, odd, random); });
  EXPECT_EQ(describe(folder.path()).format, SHUNT_FORMAT_FP8);
  EXPECT_STATUS(try_load_alone(folder.path()), SHUNT_ERROR_UNSUPPORTED,
                odd + " is bf16, but " + kMlp + "experts.0.gate_proj.weight is fp8");
  EXPECT_OK(try_load_alone(folder.path(), {.has_format = 1, .format = SHUNT_FORMAT_FP8}));

  folder.configure("model_type", "\"deepseek_v3\"");  // version 1.0 loaded this
  EXPECT_OK(try_load_alone(folder.path()));
}

TEST(MixedFormats, AmongTheSharedExpertsAreWidened) {
  const Folder folder(kFp8Sample);
  Random random;
  folder.change_tensors([&](SavedTensors& all) { store_in_bf16(all, kMlp + "shared_experts.up_proj.weight", random); });
  const shunt_moe_desc desc = describe(folder.path());
  EXPECT_EQ(desc.has_shared_format, 1);
  EXPECT_EQ(desc.shared_format, SHUNT_FORMAT_BF16);
  EXPECT_OK(try_loading(folder.path()));
}

BACKEND_TEST(ShortStructs, GetTheMixedLayerThatVersion1Gave) {
  const Folder folder(kFp8Sample);
  folder.change_tensors(keep_only_bf16_shared_experts);
  folder.configure("model_type", "\"deepseek_v3\"");
  const Tokens tokens = sample_tokens(kFp8Sample);
  EXPECT_TRUE(is_equal(run_as_version_1(backend, folder.path(), tokens.states),
                       run_checkpoint(backend, folder.path(), tokens, {.format = SHUNT_FORMAT_FP8})));
}

BACKEND_TEST(ShortStructs, RunWhatFitsThem) {
  for (const char* sample :
       {"kimi_k25_ct_int4", "deepseek_v4_fp4", "deepseek_v3_w4afp8", "qwen3_moe_awq", "nemotron_h"}) {
    EXPECT_TRUE(tokens_are_close(run_as_version_1(backend, sample_folder(sample), sample_tokens(sample).states),
                                 sample_tensor(sample, "expected").table(), kBf16Tolerance))
        << sample;
  }
}

TEST(ShortStructs, AreRefusedAFeatureThatTheyLack) {
  for (const auto& [sample, feature] : {std::pair{"deepseek_v2", "groups that are ranked by their best score"},
                                        {"deepseek_v4_hash_fp4", "the tokens' ids"},
                                        {"gemma4", "a norm before the router"},
                                        {"hy_v4", "an activation limit of the shared experts' own"},
                                        {"kimi_k3_ct_mxfp4", "the bounds of the situ activation"},
                                        {"llama4", "the route weight applied to an expert's input"},
                                        {"longcat_flash", "identity experts"},
                                        {"nemotron_h_latent", "latent experts"},
                                        {"qwen3_5_moe", "a sigmoid gate on the shared experts"}}) {
    shunt_moe_desc desc{.struct_size = kOldMoeDescSize};
    EXPECT_STATUS(shunt_checkpoint_describe(open_checkpoint(sample_folder(sample)).get(), 0, &desc),
                  SHUNT_ERROR_UNSUPPORTED, feature);
    EXPECT_STATUS(try_load_alone(sample_folder(sample), kOldLayerDesc), SHUNT_ERROR_UNSUPPORTED, feature);
  }
}

}  // namespace
}  // namespace shunt::test
