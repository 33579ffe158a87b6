// What config.json says of a model's MoE layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "capi.h"

namespace shunt::checkpoint {

enum class Family : uint8_t { kQwen3Moe, kOlmoe, kMixtral, kGraniteMoe, kDeepSeekV3, kGptOss };

struct ModelConfig {
  std::string path;
  std::string model_type;
  Family family = Family::kQwen3Moe;
  std::vector<bool> is_moe_layer;  // true at least once
  shunt_moe_desc moe{};            // but for the format, which the tensors tell

  int num_layers() const { return static_cast<int>(is_moe_layer.size()); }
  int first_moe_layer() const;
  void check_moe_layer(int layer) const;
};

// What the file leaves out takes the default that transformers has for the family.
ModelConfig read_config(const std::string& path);

}  // namespace shunt::checkpoint
