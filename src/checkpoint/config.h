// What config.json says of a model's MoE layers.
#pragma once

#include <string>
#include <vector>

#include "capi.h"
#include "checkpoint/families.h"

namespace shunt::checkpoint {

struct ModelConfig {
  std::string path;
  std::string model_type;  // the outer one of a nested config
  const Family* family = nullptr;
  std::vector<bool> is_moe_layer;  // true at least once
  shunt_moe_desc moe{};            // without the format, which the tensors tell
  bool has_choice_bias = false;
  bool is_lenient = false;  // the family is lenient, and version 1.0 knew the quantisation

  int num_layers() const { return static_cast<int>(is_moe_layer.size()); }
  int first_moe_layer() const;
};

// Reads the folder's config.json, and its hf_quant_config.json if it has one. What the config leaves out takes the
// default that transformers has for the family.
ModelConfig read_config(const std::string& folder);

}  // namespace shunt::checkpoint
