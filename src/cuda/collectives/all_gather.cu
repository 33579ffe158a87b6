#include "cuda/collectives/block_team.cuh"
#include "cuda/collectives/launchers.h"

namespace shunt::cuda {
namespace {

using Path = AllGatherParams::Path;

const KernelEntry kByPath[] = {
    KernelEntry(run_channels<AllGatherParams, Path::kStaged>), KernelEntry(run_channels<AllGatherParams, Path::kPush>),
    KernelEntry(run_channels<AllGatherParams, Path::kPull>), KernelEntry(run_channels<AllGatherParams, Path::kUnpack>),
    KernelEntry(run_channels<AllGatherParams, Path::kLowLatency>)};

}  // namespace

void launch(Device& device, Stream stream, const AllGatherParams& params) {
  launch_channels(device, stream, kByPath[static_cast<int>(params.path)], params);
}

}  // namespace shunt::cuda
