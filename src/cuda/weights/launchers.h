// The CUDA backend's launchers for the one-time conversions of weights.
#pragma once

#include "core/device/device.h"
#include "core/formats/packing.h"
#include "core/formats/transpose.h"

namespace shunt::cuda {

void launch(Device& device, Stream stream, const RepackParams& params);
void launch(Device& device, Stream stream, const TransposeParams& params);

}  // namespace shunt::cuda
