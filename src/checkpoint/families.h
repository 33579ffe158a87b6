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
};

struct Family {
  std::string_view model_type;
  std::string_view wrapper;  // a multimodal model_type whose text_config may be of this family
  // What the block needs and the layer does not compute. Such a family is refused, so its row ends here.
  std::string_view unsupported_feature;

  DefaultSizes sizes;
  const char* intermediate_key = "moe_intermediate_size";
  Setting<int32_t> leading_dense_layers;
  Routing routing;
  // A family gives the shared experts by their number, each as wide as a routed one, or by their total width.
  Setting<int32_t> shared_experts;
  Setting<int32_t> shared_width;
  bool has_gpt_oss_activation = false;  // otherwise hidden_act names the activation
  Setting<float> activation_limit;
  bool has_biases = false;  // on the router's logits and on every matrix
  // A fused tensor holds gate's and up's rows in turn. Unless its codes have four bits, it is also transposed.
  bool is_interleaved = false;
  // Version 1.0 read the family, and whatever it loaded must still load. So unknown keys and tensors are passed over,
  // and a matrix in another format than its layer's is converted unasked.
  bool is_lenient = false;
};

std::span<const Family> families();

}  // namespace shunt::checkpoint
