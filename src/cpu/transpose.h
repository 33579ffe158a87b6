// The CPU backend's launcher for the transposition of weights.
#pragma once

#include "core/device/device.h"
#include "core/formats/transpose.h"

namespace shunt::cpu {

void launch(Device& device, Stream stream, const TransposeParams& params);

}  // namespace shunt::cpu
