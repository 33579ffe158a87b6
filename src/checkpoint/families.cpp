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

constexpr Family refused(std::string_view model_type, std::string_view feature) {
  return {.model_type = model_type, .unsupported_feature = feature};
}

constexpr DefaultSizes kV3Sizes = {61, 7168, 2048, 256, 8};
constexpr std::string_view kSharedGate = "a sigmoid gate on the shared experts";
constexpr std::string_view kSharedLimit = "separate activation limits for the routed and the shared experts";
constexpr std::string_view kRootScores = "sqrtsoftplus scores, and shared experts in a format of their own";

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
             .has_gpt_oss_activation = true,
             .activation_limit = {"swiglu_limit", 7},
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
     .shared_experts = {"n_shared_experts", 1},
     .activation_limit = {"swiglu_limit", 10}},
    {.model_type = "mimo_v2_flash",
     .sizes = {48, 4096, 2048, 256, 8},
     .leading_dense_layers = {"first_k_dense_replace", 1},
     .routing = v3_routing(1),
     .shared_experts = {"n_shared_experts", 0}},
    {.model_type = "deepseek_v2",
     .sizes = {32, 4096, 1407, 64, 0},
     .leading_dense_layers = {"first_k_dense_replace", 0},
     .routing = {.renormalize = {.value = false}, .scale = {"routed_scaling_factor", 1}},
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
     .shared_width = {"shared_intermediate_size", 3072},
     .has_gpt_oss_activation = true,
     .activation_limit = {"swiglu_limit", 7}},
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

    refused("qwen2_moe", kSharedGate),
    refused("qwen3_next", kSharedGate),
    refused("qwen3_5_moe", kSharedGate),
    refused("qwen4_exp", kSharedGate),
    refused("deepseek_v4", kRootScores),
    refused("deepseek_v41", kRootScores),
    refused("step3p7", kSharedLimit),
    refused("hy_v4", kSharedLimit),
    refused("bailing_hybrid", kSharedLimit),
    refused("gemma4", "a second input for the router, and a scale for each expert"),
    refused("nemotron_h", "relu2 experts, which have no gate matrix"),
    refused("kimi_k3", "latent experts with the situ activation"),
    refused("llama4", "the route weight applied to an expert's input"),
    refused("longcat_flash", "identity experts"),
});

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace shunt::checkpoint
