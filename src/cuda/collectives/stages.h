// The CUDA backend's launchers for the collectives.
#pragma once

#include "core/collectives/accumulator_stage.h"
#include "core/collectives/all_gather_stage.h"
#include "core/collectives/reduce_scatter_stage.h"
#include "core/device.h"

namespace shunt::cuda {

void launch(Device& device, Stream stream, const AccumulatorStage& stage);
void launch(Device& device, Stream stream, const AllGatherStage& stage);
void launch(Device& device, Stream stream, const ReduceScatterStage& stage);

}  // namespace shunt::cuda
