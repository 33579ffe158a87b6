// A config's keys that its family does not read. One that would change the MoE block must never be passed over.
#pragma once

#include "checkpoint/config.h"
#include "checkpoint/config_keys.h"

namespace shunt::checkpoint {

// `config` is what the family made of `keys`. Refuses a key that asks for a feature which the layer lacks. Unless the
// config is lenient, it also refuses a key that contradicts `config`, and an unknown one whose name speaks of the
// block.
void check_unread_keys(const ConfigKeys& keys, const ModelConfig& config);

}  // namespace shunt::checkpoint
