// What config.json says of a model's MoE layers.
#pragma once

#include <string>
#include <vector>

#include "capi.h"
#include "checkpoint/families.h"
#include "checkpoint/layer_kinds.h"
#include "checkpoint/quantization.h"

namespace shunt::checkpoint {

struct ModelConfig {
  std::string path;
  std::string model_type;  // the outer one of a nested config
  const Family* family = nullptr;
  std::vector<LayerKind> layers;  // at least one is not dense
  shunt_moe_desc common{};        // what all layers have alike
  // Each has an entry for every layer, and perhaps for the prediction layers, or is empty.
  std::vector<float> limits;
  std::vector<float> shared_limits;
  int32_t prediction_experts = 0;
  int32_t prediction_top_k = 0;
  bool has_choice_bias = false;
  Quantization quantization;
  bool is_lenient = false;  // the family is lenient, and version 1.0 knew the quantisation

  int num_layers() const { return static_cast<int>(layers.size()); }
  int first_moe_layer() const;
  // Any layer past those that the config counts is taken for a prediction layer.
  LayerKind kind_of(int layer) const { return layer >= 0 && layer < num_layers() ? layers[layer] : LayerKind::kScored; }
  // Leaves out the formats, which the tensors tell.
  shunt_moe_desc describe(int layer) const;
};

// Reads the folder's config.json, and its hf_quant_config.json if it has one. What the config leaves out takes the
// default that transformers has for the family.
ModelConfig read_config(const std::string& folder);

}  // namespace shunt::checkpoint
