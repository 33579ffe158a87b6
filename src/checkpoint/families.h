// The table of model families. A row says what the family's MoE block computes, and which keys of config.json change
// that. How a checkpoint names and stores its tensors is told by the tensors themselves.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "capi.h"

namespace shunt::checkpoint {

// `value` holds unless the config has `key`. With no key, the family fixes the value.
template <class T>
struct Setting {
  const char* key = nullptr;
  T value{};
  const char* alias = nullptr;  // another name for the key
};

// What transformers assumes where the config leaves a size out.
struct DefaultSizes {
  int32_t layers = 0;
  int32_t hidden = 0;
  int32_t intermediate = 0;
  int32_t experts = 0;
  int32_t top_k = 0;  // 0 if there is no default
};

struct Routing {
  shunt_scoring scoring = SHUNT_SCORING_SOFTMAX;
  Setting<bool> renormalize = {.value = true};
  Setting<bool> has_choice_bias;
  Setting<float> scale = {.value = 1};
  Setting<int32_t> groups;
  Setting<int32_t> top_groups;
  // With BEST, the groups count only if topk_method is group_limited_greedy.
  shunt_group_ranking group_ranking = SHUNT_GROUP_RANKING_BEST_TWO;
  shunt_weighting weighting = SHUNT_WEIGHTING_OUTPUT;
  Setting<int32_t> identity_experts;
  Setting<int32_t> hashed_layers;  // the leading layers in which a token's id chooses its experts
  bool has_norm = false;
  bool has_expert_scales = false;
};

struct Activation {
  Setting<const char*> name = {"hidden_act", "silu"};
  bool is_gpt_oss = false;  // whatever the name
  bool is_capped = false;   // a limit caps silu(g), and not g
  Setting<float> limit;
  bool limits_shared_experts = true;
  // These keys list a limit for each layer.
  const char* limit_list = nullptr;
  const char* shared_limit_list = nullptr;
};

struct Family {
  std::string_view model_type;
  std::string_view wrapper;  // a multimodal model_type whose text_config may be of this family

  DefaultSizes sizes;
  const char* layers_key = "num_hidden_layers";
  const char* intermediate_key = "moe_intermediate_size";
  Setting<bool> has_experts = {.value = true};
  Setting<int32_t> leading_dense_layers;
  bool has_layer_pattern = false;  // a layer is one of attention, Mamba, an MLP and an MoE block
  Routing routing;
  Activation activation;
  // A family gives the shared experts by their number, each as wide as a routed one, or by their total width.
  Setting<int32_t> shared_experts;
  Setting<int32_t> shared_width;
  bool has_shared_score = false;
  Setting<int32_t> latent;
  Setting<bool> has_latent_norm;
  Setting<float> norm_epsilon = {"rms_norm_eps", 1e-6F};
  // These keys give the prediction layers a number of experts and a top k of their own.
  const char* prediction_experts_key = nullptr;
  const char* prediction_top_k_key = nullptr;
  bool has_biases = false;  // on the router's logits and on every matrix
  // A fused tensor holds gate's and up's rows in turn. Unless its codes have four bits, it is also transposed.
  bool is_interleaved = false;
  // Version 1.0 read the family, and whatever it loaded must still load. So unknown keys and tensors are passed over,
  // and a matrix in another format than its layer's is converted unasked.
  bool is_lenient = false;
};

std::span<const Family> families();

// What configs call a way of scoring.
std::string_view scoring_word(shunt_scoring scoring);

}  // namespace shunt::checkpoint
