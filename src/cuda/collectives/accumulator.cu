#include "cuda/collectives/block_team.cuh"
#include "cuda/collectives/stages.h"

namespace shunt::cuda {
namespace {

using Path = AccumulatorStage::Path;

const KernelEntry kByPath[] = {KernelEntry(run_lanes<AccumulatorStage, Path::kOpen>),
                               KernelEntry(run_lanes<AccumulatorStage, Path::kClose>)};

}  // namespace

void launch(Device& device, Stream stream, const AccumulatorStage& stage) {
  launch_lanes(device, stream, kByPath[static_cast<int>(stage.path)], stage);
}

}  // namespace shunt::cuda
