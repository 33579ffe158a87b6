// Which of a model's layers have experts. Nearly every family has its own way of saying so.
#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/config_keys.h"

namespace shunt::checkpoint {

// A hashed layer has experts that a token's id chooses.
enum class LayerKind : uint8_t { kDense, kScored, kHashed };

// One for each layer that the config counts, which leaves out the prediction layers.
std::vector<LayerKind> read_layer_kinds(ConfigKeys& keys, const Family& family);

}  // namespace shunt::checkpoint
