#include "checkpoint/families.h"

#include <array>

namespace shunt::checkpoint {
namespace {

// DeepSeek-V3's router, which many families adopt with defaults of their own.
constexpr Routing v3_routing(float scale, int32_t groups = 1, int32_t top_groups = 1) {
  return {.scoring = SHUNT_SCORING_SIGMOID,
          .renormalize = {"norm_topk_prob", true},
          .has_choice_bias = {.value = true},
          .scale = {"routed_scaling_factor", scale},
          .groups = {"n_group", groups},
          .top_groups = {"topk_group", top_groups}};
}

// A family whose block and keys are DeepSeek-V3's.
constexpr Family like_v3(std::string_view model_type, DefaultSizes sizes, int32_t dense_layers, Routing routing) {
  return {.model_type = model_type,
          .sizes = sizes,
          .leading_dense_layers = {"first_k_dense_replace", dense_layers},
          .routing = routing,
          .shared_experts = {"n_shared_experts", 1}};
}

constexpr Family lenient(Family family) {
  family.is_lenient = true;
  return family;
}

// A family whose one shared expert has a sigmoid gate.
constexpr Family like_qwen2(std::string_view model_type, DefaultSizes sizes, int32_t shared_width,
                            Setting<bool> renormalize) {
  return {.model_type = model_type,
          .sizes = sizes,
          .routing = {.renormalize = renormalize},
          .shared_width = {"shared_expert_intermediate_size", shared_width},
          .has_shared_score = true};
}

constexpr Family like_v4(std::string_view model_type, DefaultSizes sizes, int32_t hashed_layers) {
  return {.model_type = model_type,
          .sizes = sizes,
          .routing = {.scoring = SHUNT_SCORING_SQRT_SOFTPLUS,
                      .renormalize = {"norm_topk_prob", true},
                      .has_choice_bias = {.value = true},
                      .scale = {"routed_scaling_factor", 1.5F},
                      .hashed_layers = {"num_hash_layers", hashed_layers}},
          .activation = {.limit = {"swiglu_limit", 10}},
          .shared_experts = {"n_shared_experts", 1},
          .prediction_experts_key = "dspark_n_routed_experts",
          .prediction_top_k_key = "dspark_num_experts_per_tok"};
}

constexpr Family like_step(std::string_view model_type) {
  return {.model_type = model_type,
          .sizes = {45, 4096, 1280, 288, 8},
          .leading_dense_layers = {"first_k_dense_replace", 3},
          .routing = {.scoring = SHUNT_SCORING_SIGMOID,
                      .renormalize = {"norm_expert_weight", true},
                      .has_choice_bias = {"use_moe_router_bias", true},
                      .scale = {"moe_router_scaling_factor", 1}},
          .activation = {.is_capped = true, .limit_list = "swiglu_limits", .shared_limit_list = "swiglu_limits_shared"},
          .shared_width = {"share_expert_dim", 1280, "share_expert_dims"}};
}

// Kimi-Linear's names for DeepSeek-V3's keys.
constexpr Routing kimi_routing(float scale, int32_t groups = 1, int32_t top_groups = 1) {
  Routing routing = v3_routing(scale, groups, top_groups);
  routing.renormalize.alias = "moe_renormalize";
  routing.groups.alias = "num_expert_group";
  return routing;
}

constexpr Family like_kimi_linear(std::string_view model_type, DefaultSizes sizes, float scale) {
  return {.model_type = model_type,
          .sizes = sizes,
          .leading_dense_layers = {"first_k_dense_replace", 1},
          .routing = kimi_routing(scale),
          .shared_experts = {"num_shared_experts", 1, "n_shared_experts"},
          .latent = {"routed_expert_hidden_size", 0},
          .has_latent_norm = {"latent_moe_use_norm", false},
          .norm_epsilon = {"rms_norm_eps", 1e-5F}};
}

constexpr DefaultSizes kV3Sizes = {61, 7168, 2048, 256, 8};
constexpr Activation kGptOssActivation = {.is_gpt_oss = true, .limit = {"swiglu_limit", 7}};

constexpr auto kFamilies = std::to_array<Family>({
    lenient({.model_type = "qwen3_moe",
             .sizes = {24, 2048, 768, 128, 8},
             .routing = {.renormalize = {"norm_topk_prob", false}}}),
    {.model_type = "qwen3_vl_moe", .sizes = {24, 2048, 1408, 60, 4}},
    lenient({.model_type = "olmoe",
             .sizes = {16, 2048, 2048, 64, 8},
             .intermediate_key = "intermediate_size",
             .routing = {.renormalize = {"norm_topk_prob", false}}}),
    lenient({.model_type = "mixtral", .sizes = {32, 4096, 14336, 8, 2}, .intermediate_key = "intermediate_size"}),
    lenient({.model_type = "granitemoe", .sizes = {32, 4096, 11008, 8, 2}, .intermediate_key = "intermediate_size"}),
    {.model_type = "granitemoehybrid",
     .sizes = {32, 4096, 11008, 8, 2},
     .intermediate_key = "intermediate_size",
     .shared_width = {"shared_intermediate_size", 1024}},
    lenient({.model_type = "gpt_oss",
             .sizes = {36, 2880, 2880, 128, 4},
             .intermediate_key = "intermediate_size",
             .activation = kGptOssActivation,
             .has_biases = true,
             .is_interleaved = true}),

    lenient(like_v3("deepseek_v3", kV3Sizes, 3, v3_routing(2.5F, 8, 4))),
    lenient(like_v3("kimi_k2", kV3Sizes, 3, v3_routing(2.5F, 8, 4))),
    like_v3("deepseek_v32", kV3Sizes, 3, v3_routing(2.5F, 8, 4)),
    like_v3("kimi_k25", kV3Sizes, 3, v3_routing(2.5F, 8, 4)),
    like_v3("glm4_moe", {46, 4096, 1408, 128, 8}, 1, v3_routing(1)),
    like_v3("glm4_moe_lite", {47, 2048, 1536, 64, 4}, 1, v3_routing(1.8F)),
    like_v3("glm_moe_dsa", {78, 6144, 2048, 256, 8}, 3, v3_routing(2.5F)),
    {.model_type = "glm5_next",
     .sizes = {45, 4096, 2048, 288, 8},
     .leading_dense_layers = {"first_k_dense_replace", 3},
     .routing = v3_routing(2.5F),
     .activation = {.limit = {"swiglu_limit", 10}},
     .shared_experts = {"n_shared_experts", 1}},
    {.model_type = "hy_v4",
     .sizes = {34, 2816, 768, 256, 8},
     .leading_dense_layers = {"first_k_dense_replace", 1},
     .routing = v3_routing(2.827F),
     .activation = {.limit = {"swiglu_limit", 10}, .limits_shared_experts = false},
     .shared_experts = {"n_shared_experts", 1}},
    {.model_type = "mimo_v2_flash",
     .sizes = {48, 4096, 2048, 256, 8},
     .leading_dense_layers = {"first_k_dense_replace", 1},
     .routing = v3_routing(1),
     .shared_experts = {"n_shared_experts", 0}},
    {.model_type = "deepseek_v2",
     .sizes = {32, 4096, 1407, 64, 0},
     .leading_dense_layers = {"first_k_dense_replace", 0},
     .routing = {.renormalize = {.value = false},
                 .scale = {"routed_scaling_factor", 1},
                 .groups = {"n_group", 1},
                 .top_groups = {"topk_group", 1},
                 .group_ranking = SHUNT_GROUP_RANKING_BEST},
     .shared_experts = {"n_shared_experts", 2}},
    {.model_type = "mistral4",
     .wrapper = "mistral3",
     .sizes = {36, 4096, 2048, 128, 4},
     .leading_dense_layers = {"first_k_dense_replace", 0},
     .routing = {.renormalize = {"norm_topk_prob", true},
                 .scale = {"routed_scaling_factor", 1},
                 .groups = {"n_group", 1},
                 .top_groups = {"topk_group", 1}},
     .shared_experts = {"n_shared_experts", 1}},
    {.model_type = "minimax_m2",
     .sizes = {62, 3072, 1536, 256, 8},
     .intermediate_key = "intermediate_size",
     .routing = {.scoring = SHUNT_SCORING_SIGMOID, .has_choice_bias = {"use_routing_bias", true}}},
    {.model_type = "minimax_m3_vl",
     .sizes = {60, 6144, 3072, 128, 4},
     .intermediate_key = "intermediate_size",
     .routing = {.scoring = SHUNT_SCORING_SIGMOID,
                 .has_choice_bias = {"use_routing_bias", true},
                 .scale = {"routed_scaling_factor", 2}},
     .activation = kGptOssActivation,
     .shared_width = {"shared_intermediate_size", 3072}},
    {.model_type = "hy_v3",
     .sizes = {80, 4096, 1536, 192, 8},
     .leading_dense_layers = {"first_k_dense_replace", 1},
     .routing = {.scoring = SHUNT_SCORING_SIGMOID,
                 .has_choice_bias = {"moe_router_enable_expert_bias", true},
                 .scale = {"router_scaling_factor", 2.826F}},
     .shared_experts = {"num_shared_experts", 1}},
    {.model_type = "laguna",
     .sizes = {40, 2048, 512, 256, 8},
     .leading_dense_layers = {"first_k_dense_replace", 1},
     .routing = {.scoring = SHUNT_SCORING_SIGMOID,
                 .has_choice_bias = {.value = true},
                 .scale = {"moe_routed_scaling_factor", 1}},
     .shared_width = {"shared_expert_intermediate_size", 512}},
    {.model_type = "lfm2_moe",
     .sizes = {32, 2048, 1792, 32, 4},
     .leading_dense_layers = {"num_dense_layers", 2},
     .routing = {.scoring = SHUNT_SCORING_SIGMOID,
                 .renormalize = {"norm_topk_prob", true},
                 .has_choice_bias = {"use_expert_bias", true},
                 .scale = {"routed_scaling_factor", 1}}},
    {.model_type = "ernie4_5_moe",
     .sizes = {28, 2560, 1536, 64, 6},
     .leading_dense_layers = {"moe_layer_start_index", 1},
     .routing = {.has_choice_bias = {"moe_use_aux_free", true}},
     .shared_experts = {"moe_num_shared_experts", 2}},

    like_qwen2("qwen2_moe", {24, 2048, 1408, 60, 4}, 5632, {"norm_topk_prob", false}),
    like_qwen2("qwen3_next", {48, 2048, 512, 512, 10}, 512, {"norm_topk_prob", true}),
    like_qwen2("qwen3_5_moe", {40, 2048, 512, 256, 8}, 512, {.value = true}),
    like_qwen2("qwen4_exp", {40, 2048, 512, 512, 10}, 512, {"norm_topk_prob", true}),
    like_v4("deepseek_v4", {43, 4096, 2048, 256, 6}, 3),
    like_v4("deepseek_v41", {40, 5120, 2304, 384, 6}, 0),
    like_step("step3p5"),
    like_step("step3p7"),
    like_kimi_linear("kimi_linear", {27, 2304, 1024, 256, 8}, 2.446F),
    like_kimi_linear("kimi_k3", {27, 7168, 3072, 896, 16}, 1),
    {.model_type = "bailing_hybrid",
     .sizes = {42, 2560, 768, 512, 8},
     .leading_dense_layers = {"first_k_dense_replace", 2},
     .routing = kimi_routing(2.5F, 8, 4),
     .activation = {.is_capped = true,
                    .limit_list = "expert_swiglu_limit_list",
                    .shared_limit_list = "share_expert_swiglu_limit_list"},
     .shared_experts = {"num_shared_experts", 1, "n_shared_experts"}},
    {.model_type = "gemma4",
     .sizes = {30, 2304, 704, 128, 8},
     .has_experts = {"enable_moe_block", false},
     .routing = {.has_norm = true, .has_expert_scales = true},
     .activation = {.name = {"hidden_activation", "gelu_pytorch_tanh"}}},
    {.model_type = "nemotron_h",
     .sizes = {4, 4096, 7688, 8, 2},
     .has_layer_pattern = true,
     .routing = v3_routing(1),
     .activation = {.name = {"mlp_hidden_act", "relu2"}},
     .shared_width = {"moe_shared_expert_intermediate_size", 7688},
     .latent = {"moe_latent_size", 0}},
    {.model_type = "llama4",
     .sizes = {48, 5120, 8192, 16, 1},
     .intermediate_key = "intermediate_size",
     .routing = {.scoring = SHUNT_SCORING_SIGMOID, .renormalize = {.value = false}, .weighting = SHUNT_WEIGHTING_INPUT},
     .shared_experts = {.value = 1}},
    {.model_type = "longcat_flash",
     .sizes = {28, 6144, 2048, 512, 12},
     .layers_key = "num_layers",
     .intermediate_key = "expert_ffn_hidden_size",
     .routing = {.renormalize = {.value = false},
                 .has_choice_bias = {.value = true},
                 .scale = {"routed_scaling_factor", 6},
                 .identity_experts = {"zero_expert_num", 256}}},
});

}  // namespace

std::span<const Family> families() { return kFamilies; }

std::string_view scoring_word(shunt_scoring scoring) {
  return std::array{"softmax", "sigmoid", "sqrtsoftplus"}.at(scoring);
}

}  // namespace shunt::checkpoint
