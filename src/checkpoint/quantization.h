// What a folder declares of its quantisation. The tensors tell each matrix's storage, so a declaration serves only to
// refuse early, and to refuse what the tensors' shapes would not show.
#pragma once

#include "checkpoint/json.h"

namespace shunt::checkpoint {

// Checks config.json's quantization_config. Returns whether version 1.0 knew the method too.
bool check_quantization_config(const Json& quantization);

// Checks the root of ModelOpt's hf_quant_config.json.
void check_modelopt_file(const Json& root);

}  // namespace shunt::checkpoint
