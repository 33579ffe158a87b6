// The one-time packing of four-bit weights, on the device.
#pragma once

#include "core/device/device.h"

namespace shunt {

void pack_weights(Device& device, const shunt_pack_args& args, Stream stream);

}  // namespace shunt
