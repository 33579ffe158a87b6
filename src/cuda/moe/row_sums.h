// The CUDA backend's launchers for the launches that sum along each row.
#pragma once

#include "core/device/device.h"
#include "core/moe/row_sums.h"

namespace shunt::cuda {

void launch(Device& device, Stream stream, const NormParams& params);
void launch(Device& device, Stream stream, const ScoreParams& params);

}  // namespace shunt::cuda
