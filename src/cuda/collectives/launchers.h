// The CUDA backend's launchers for the collectives.
#pragma once

#include "core/collectives/accumulator.h"
#include "core/collectives/all_gather.h"
#include "core/collectives/reduce_scatter.h"
#include "core/device/device.h"
#include "core/peer/trailers.h"

namespace shunt::cuda {

void launch(Device& device, Stream stream, const AccumulatorParams& params);
void launch(Device& device, Stream stream, const AllGatherParams& params);
void launch(Device& device, Stream stream, const ReduceScatterParams& params);
void launch(Device& device, Stream stream, const TrailerParams& params);

}  // namespace shunt::cuda
