// What a folder declares of its quantisation. The tensors tell each matrix's storage, so a declaration serves only to
// refuse early, and to say what the tensors' names and shapes would not show.
#pragma once

#include <cstdint>

#include "checkpoint/json.h"

namespace shunt::checkpoint {

// The methods whose INT4 tensors look like another's.
enum class Int4Method : uint8_t { kNone, kGptq, kGptqV2, kAwq, kW4afp8 };

struct Quantization {
  Int4Method int4_method = Int4Method::kNone;
  bool is_asymmetric = false;            // every INT4 matrix must have zero points
  bool has_power_of_two_scales = false;  // even where they are stored as floats
  bool is_of_version_1 = true;           // version 1.0 knew the method too

  // Each checks a declaration, and adds what it says.
  void read_config(const Json& quantization_config);
  void read_modelopt_file(const Json& root);
};

}  // namespace shunt::checkpoint
