// The one-time conversion of weights that are stored [K, N]. It keeps no state, so it has no plan.
#pragma once

#include "capi.h"
#include "core/device/device.h"

namespace shunt {

void transpose_weights(Device& device, const shunt_transpose_args& args, Stream stream);

}  // namespace shunt
