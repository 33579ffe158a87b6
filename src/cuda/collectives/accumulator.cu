#include "cuda/collectives/block_team.cuh"
#include "cuda/collectives/launchers.h"

namespace shunt::cuda {
namespace {

using Path = AccumulatorParams::Path;

const KernelEntry kByPath[] = {KernelEntry(run_channels<AccumulatorParams, Path::kOpen>),
                               KernelEntry(run_channels<AccumulatorParams, Path::kClose>)};

}  // namespace

void launch(Device& device, Stream stream, const AccumulatorParams& params) {
  launch_channels(device, stream, kByPath[static_cast<int>(params.path)], params);
}

}  // namespace shunt::cuda
