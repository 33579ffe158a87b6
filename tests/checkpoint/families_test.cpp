// What a family's config and tensor names may look like, and what is refused because the layer would not compute it.
#include <map>
#include <tuple>

#include "checkpoint/loading.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

using Keys = std::map<std::string, std::string>;

const std::string kMlp = "model.layers.0.mlp.";

void configure(const Folder& folder, const Keys& keys) {
  for (const auto& [key, value] : keys) folder.configure(key, value);
}

void expect_same_with(const std::string& sample, const Keys& keys) {
  expect_same(sample, [&](const Folder& folder) { configure(folder, keys); });
}

void expect_refused_with(const std::string& sample, const Keys& keys, const std::string& cause) {
  const Folder folder(sample);
  folder.remove("model.safetensors");
  configure(folder, keys);
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_UNSUPPORTED, cause);
}

TEST(Family, RefusesAKeyThatWouldChangeTheBlock) {
  expect_refused_with("laguna", {{"moe_router_logit_softcapping", "30.0"}}, "moe_router_logit_softcapping is 30");
  expect_refused_with("laguna", {{"moe_apply_router_weight_on_input", "true"}}, "applied to an expert's input");
  expect_refused_with("deepseek_v3", {{"zero_expert_num", "4"}}, "zero_expert_num is 4, which asks for identity");
  expect_refused_with("glm4_moe", {{"swiglu_limit", "7"}}, "swiglu_limit is 7");
  expect_refused_with("glm4_moe", {{"scoring_func", "\"sqrtsoftplus\""}}, "scoring_func is \"sqrtsoftplus\"");
  expect_refused_with("glm4_moe", {{"topk_method", "\"greedy\""}}, "topk_method is \"greedy\"");
  expect_refused_with("glm5_next", {{"text_config.router_temperature", "2"}},
                      "text_config.router_temperature is 2; this key is not known");
  expect_refused_with("glm5_next", {{"text_config.mlp_layer_types", "[\"hash_moe\"]"}}, "is \"hash_moe\"");
  expect_refused_with("minimax_m3_vl", {{"text_config.hidden_act", "\"gelu\""}}, "hidden_act is \"gelu\"");
  expect_refused_with("nemotron_h", {{"mlp_hidden_act", "\"silu\""}}, "mlp_hidden_act is \"silu\"");
  expect_refused_with("longcat_flash", {{"zero_expert_type", "\"copy\""}}, "zero_expert_type is \"copy\"");
  expect_refused_with("deepseek_v2", {{"topk_method", "\"noaux_tc\""}}, "topk_method is \"noaux_tc\"");
  expect_refused_with("gemma4", {{"text_config.enable_moe_block", "false"}}, "so this is a dense model");
  expect_refused_with("mistral4", {{"text_config.model_type", "\"mistral\""}}, "\"mistral3\", which is not supported");
}

TEST(Family, RefusesAKeyThatContradictsIt) {
  expect_refused_with("minimax_m2", {{"norm_topk_prob", "false"}},
                      "norm_topk_prob is false, which is not how minimax_m2 routes");
  expect_refused_with("minimax_m2", {{"routed_scaling_factor", "2"}}, "routed_scaling_factor is 2");
  expect_refused_with("hy_v3", {{"route_norm", "false"}}, "route_norm is false");
  expect_refused_with("hy_v3", {{"moe_router_use_sigmoid", "false"}}, "moe_router_use_sigmoid is false");
  expect_refused_with("laguna", {{"n_group", "4"}}, "n_group is 4");
  expect_refused_with("ernie4_5_moe", {{"moe_gate", "\"sinkhorn\""}}, "moe_gate is \"sinkhorn\"");
}

TEST(Family, PassesOverKeysThatLeaveTheBlockAlone) {
  expect_same_with("laguna", {{"moe_router_logit_softcapping", "0.0"},
                              {"moe_apply_router_weight_on_input", "false"},
                              {"norm_topk_prob", "true"},
                              {"router_aux_loss_coef", "0.001"},
                              {"output_router_logits", "true"}});
  expect_same_with("hy_v3", {{"route_norm", "true"},
                             {"moe_router_use_sigmoid", "true"},
                             {"moe_router_enable_expert_bias", "true"},
                             {"expert_hidden_dim", "32"},
                             {"enable_moe_fp32_combine", "true"}});
  expect_same_with("glm_moe_dsa", {{"index_topk", "2048"}, {"moe_router_dtype", "\"float32\""}, {"num_experts", "8"}});
  expect_same_with("ernie4_5_moe", {{"moe_gate", "\"topk\""},
                                    {"moe_capacity", "[64, 64, 64]"},
                                    {"moe_use_aux_free", "true"},
                                    {"moe_layer_end_index", "-1"},
                                    {"moe_layer_interval", "1"},
                                    {"moe_norm_min", "1e-12"}});
}

TEST(Family, RefusesATensorThatItDoesNotRead) {
  const SavedTensor extra = saved(Table(1, 96), SHUNT_DTYPE_BF16);
  const auto expect_refused = [&](const std::string& sample, const std::string& name) {
    const Folder folder(sample);
    SavedTensors tensors = folder.tensors();
    tensors[name] = extra;
    folder.save(tensors);
    EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_UNSUPPORTED, "holds " + name + ", which is not known");
    folder.shard(3);
    EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_UNSUPPORTED, "holds " + name + ", which is not known");
  };
  expect_refused("laguna", kMlp + "shared_expert_gate.weight");
  expect_refused("laguna", kMlp + "gate.bias");
  expect_refused("laguna", kMlp + "experts.7.down_proj.bias");
  expect_refused("qwen3_moe_modelopt_nvfp4", kMlp + "experts.2.up_proj.pre_quant_scale");
  expect_refused("gemma4", "model.language_model.layers.0.router.proj.bias");
  expect_refused("nemotron_h_latent", "backbone.layers.0.mixer.fc1_latent_proj.bias");
  expect_refused("mistral4", "language_model." + kMlp + "experts.down_proj_bias");
  expect_refused("granitemoehybrid", "model.layers.0.shared_mlp.output_linear.bias");
}

TEST(Family, OfVersion1PassesOverUnknownKeysAndTensors) {
  expect_same("mixtral", [](const Folder& folder) {
    configure(folder, {{"norm_topk_prob", "false"}, {"router_temperature", "2"}});
    SavedTensors tensors = folder.tensors();
    tensors["model.layers.0.block_sparse_moe.gate.load"] = saved(Table(1, 8), SHUNT_DTYPE_F32);
    folder.save(tensors);
  });
}

TEST(Family, MayBeNestedUnderAnyPrefix) {
  for (const std::string prefix : {"model.language_model.", "language_model.model.", "language_model.", ""}) {
    expect_same("deepseek_v32", [&](const Folder& folder) {
      folder.configure("model_type", "\"kimi_k2\"");
      folder.write("config.json", R"({"model_type": "kimi_k25", "hidden_size": 1, "text_config": )" +
                                      folder.read("config.json") + "}");
      folder.save(renamed(folder.tensors(), "model.", prefix));
      folder.shard(2);
    });
  }
}

TEST(Family, MayBeSavedWithoutItsVisionModel) {
  expect_same("qwen3_vl_moe", [](const Folder& folder) {
    folder.write("config.json", R"({"model_type": "qwen3_vl_moe_text", "hidden_size": 96, "moe_intermediate_size": 32,
                                    "num_experts": 8, "num_experts_per_tok": 3})");
    folder.save(renamed(folder.tensors(), "language_model.", ""));
  });
}

// Without groups or renormalising, Mistral Small 4's block is DeepSeek-V2-Lite's.
TEST(Family, MayBeDeepSeekV2WithoutGroups) {
  const Folder folder("mistral4");
  configure(folder, {{"text_config.norm_topk_prob", "false"}, {"text_config.routed_scaling_factor", "16"}});
  const Table expected = result_of("mistral4", folder.path());
  configure(folder, {{"model_type", "\"deepseek_v2\""}, {"text_config.topk_method", "\"greedy\""}});
  EXPECT_TRUE(is_equal(result_of("mistral4", folder.path()), expected));
}

TEST(Family, TellsTransposedExpertsByBothShapes) {
  // With these widths one of the two stacked tensors is square.
  for (const int64_t width : {48, 96}) {
    const Folder folder("qwen3_vl_moe");
    folder.configure("text_config.moe_intermediate_size", std::to_string(width));
    SavedTensors tensors = folder.tensors();
    SavedTensor& gate_up = tensors.at("model.language_model.layers.0.mlp.experts.gate_up_proj");
    SavedTensor& down = tensors.at("model.language_model.layers.0.mlp.experts.down_proj");
    for (SavedTensor* tensor : {&gate_up, &down}) {
      const Bytes once = tensor->bytes;
      tensor->bytes.resize(once.size() / 32 * width);
      for (size_t at = 0; at < tensor->bytes.size(); ++at) tensor->bytes[at] = once[at % once.size()];
    }
    gate_up.shape = {8, 2 * width, 96};
    down.shape = {8, 96, width};
    folder.save(tensors);
    const Table expected = result_of("qwen3_vl_moe", folder.path());
    for (SavedTensor* tensor : {&gate_up, &down}) *tensor = tensor->transposed();
    folder.save(tensors);
    EXPECT_TRUE(is_equal(result_of("qwen3_vl_moe", folder.path()), expected)) << width;
  }
}

TEST(Family, MayHaveAPredictionLayer) {
  const Folder folder("glm4_moe");
  SavedTensors tensors = folder.tensors();
  tensors.merge(renamed(read_tensors(sample_folder("glm_moe_dsa") + "/model.safetensors"), "layers.0.", "layers.1."));
  tensors["model.layers.1.eh_proj.weight"] = saved(Table(96, 192), SHUNT_DTYPE_BF16);
  folder.save(tensors);
  folder.configure("num_nextn_predict_layers", "1");
  EXPECT_TRUE(
      is_equal(result_of("glm_moe_dsa", folder.path(), 1), result_of("glm_moe_dsa", sample_folder("glm_moe_dsa"))));
  EXPECT_INVALID(try_loading(folder.path(), 2), "layer is 2, but");
  auto info = sized<shunt_checkpoint_info>();
  REQUIRE_OK(shunt_checkpoint_get_info(open_checkpoint(folder.path()).get(), &info));
  EXPECT_EQ(info.num_layers, 1);
}

TEST(Family, MayNumberItsPredictionLayersApart) {
  const Table expected = result_of("qwen3_next", sample_folder("qwen3_next"));
  for (const std::string prefix : {"mtp.layers.0.", "mtp.0."}) {
    const Folder folder("qwen3_next");
    folder.save(renamed(folder.tensors(), "model.layers.0.", prefix));
    EXPECT_TRUE(is_equal(result_of("qwen3_next", folder.path(), 1), expected)) << prefix;
  }
}

TEST(Family, TellsWhichLayersHaveExperts) {
  // Only layer 0 has tensors, so any other layer with experts is refused as damaged.
  const auto layers = [](const std::string& sample, const Keys& keys) {
    const Folder folder(sample);
    folder.configure("num_hidden_layers", "6");
    configure(folder, keys);
    std::string kinds;
    for (int layer = 0; layer < 6; ++layer)
      kinds += try_loading(folder.path(), layer) == SHUNT_ERROR_INVALID_ARGUMENT ? '-' : 'E';
    return kinds;
  };
  EXPECT_EQ(layers("glm4_moe", {{"first_k_dense_replace", ""}}), "-EEEEE");
  EXPECT_EQ(layers("lfm2_moe", {{"num_dense_layers", "2"}}), "--EEEE");
  EXPECT_EQ(layers("deepseek_v3", {{"first_k_dense_replace", "1"}, {"moe_layer_freq", "2"}}), "--E-E-");
  EXPECT_EQ(layers("qwen3_moe", {{"decoder_sparse_step", "2"}, {"mlp_only_layers", "[3]"}}), "-E---E");
  EXPECT_EQ(layers("ernie4_5_moe", {{"moe_layer_start_index", "2"}, {"moe_layer_end_index", "3"}}), "--EE--");
  EXPECT_EQ(layers("mimo_v2_flash", {{"moe_layer_freq", "[1, 0, 0, 1, 1, 0, 1]"}}), "E--EE-");
  EXPECT_EQ(layers("laguna", {{"mlp_layer_types", R"(["sparse", "dense", "sparse", "dense", "dense", "sparse"])"}}),
            "E-E--E");
  EXPECT_EQ(layers("nemotron_h", {{"hybrid_override_pattern", "\"ME*E-M\""}}), "-E-E--");
  const Keys::value_type six = {"text_config.num_hidden_layers", "6"};
  EXPECT_EQ(layers("llama4", {six, {"text_config.interleave_moe_layer_step", "2"}}), "-E-E-E");
  EXPECT_EQ(layers("step3p7", {six,
                               {"text_config.moe_layers_enum", "\"1, 2,5\""},
                               {"text_config.swiglu_limits", ""},
                               {"text_config.swiglu_limits_shared", ""}}),
            "-EE--E");

  const Folder folder("laguna");
  folder.configure("num_hidden_layers", "2");
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_FILE, "mlp_layer_types has 1 entries, but there are 2 layers");
}

TEST(Family, MayHaveLimitsForEachLayer) {
  const Folder folder("step3p7");
  folder.change_tensors([](SavedTensors& all) { all.merge(renamed(all, "layers.0.", "layers.1.")); });
  configure(folder, {{"text_config.num_hidden_layers", "2"},
                     {"text_config.moe_layers_enum", "\"0,1\""},
                     {"text_config.swiglu_limits", "[0, 7]"},
                     {"text_config.swiglu_limits_shared", "[16, 0]"}});
  for (const auto& [layer, limit, shared_limit] : {std::tuple{0, 0.0F, 16.0F}, {1, 7.0F, 0.0F}}) {
    const shunt_moe_desc desc = describe(folder.path(), layer);
    EXPECT_EQ(desc.activation_limit, limit);
    EXPECT_EQ(desc.has_shared_limit, 1);
    EXPECT_EQ(desc.shared_limit, shared_limit);
  }
  folder.configure("text_config.swiglu_limits", "[7]");
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_FILE, "swiglu_limits has 1 entries, but there are 2 layers");
}

TEST(Family, RefusesATableOfIdsThatNamesNoExpert) {
  const Folder folder("deepseek_v4_hash_fp4");
  folder.change_tensors([](SavedTensors& all) { all.at("layers.0.ffn.gate.tid2eid").bytes[8] = 4; });
  EXPECT_STATUS(try_load_alone(folder.path()), SHUNT_ERROR_FILE, "tid2eid is 4; it must be from 0 to 3");
}

TEST(Family, TakesItsLimitAndItsBiasFromTheConfig) {
  const Folder glm("glm5_next");
  EXPECT_EQ(describe(glm.path()).activation_limit, 10.0F);
  glm.configure("text_config.swiglu_limit", "null");
  EXPECT_EQ(describe(glm.path()).activation_limit, 0.0F);

  const Folder lfm("lfm2_moe");
  SavedTensors tensors = lfm.tensors();
  tensors.erase("model.layers.0.feed_forward.expert_bias");
  lfm.save(tensors);
  EXPECT_STATUS(try_loading(lfm.path()), SHUNT_ERROR_FILE, "has no tensor named");
  lfm.configure("use_expert_bias", "false");
  const Rank rank(SHUNT_BACKEND_CPU);
  EXPECT_EQ(weights_of(load_layer(rank, open_checkpoint(lfm.path()))).router->choice_bias, nullptr);
}

}  // namespace
}  // namespace shunt::test
