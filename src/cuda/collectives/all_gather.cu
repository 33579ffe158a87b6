#include "cuda/collectives/block_team.cuh"
#include "cuda/collectives/stages.h"

namespace shunt::cuda {
namespace {

using Path = AllGatherStage::Path;

const KernelEntry kByPath[] = {
    KernelEntry(run_lanes<AllGatherStage, Path::kStaged>), KernelEntry(run_lanes<AllGatherStage, Path::kPush>),
    KernelEntry(run_lanes<AllGatherStage, Path::kPull>), KernelEntry(run_lanes<AllGatherStage, Path::kUnpack>),
    KernelEntry(run_lanes<AllGatherStage, Path::kPackets>)};

}  // namespace

void launch(Device& device, Stream stream, const AllGatherStage& stage) {
  launch_lanes(device, stream, kByPath[static_cast<int>(stage.path)], stage);
}

}  // namespace shunt::cuda
