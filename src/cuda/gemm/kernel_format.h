// Which formats have kernels of their own.
#pragma once

#include "core/formats/formats.h"

namespace shunt::cuda {

// The format whose kernels serve `weights`. To the kernels, INT4's group size is a parameter.
SHUNT_HD constexpr shunt_format kernel_format(Format weights) {
  return weights.code_type() == CodeType::kInt4 ? Format{SHUNT_FORMAT_INT4_G32}.with(weights.packing()).id : weights.id;
}

}  // namespace shunt::cuda
