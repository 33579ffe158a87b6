// What the kernels' launchers share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/device/device.h"
#include "cuda/runtime.h"

namespace shunt::cuda {

// The kernels that move rows give each warp a task at a time, in blocks that fill an SM's registers. Smaller blocks,
// launched early, would pile up on the first SMs that the previous kernel leaves.
constexpr int kWideBlock = 1024;

inline LaunchShape warp_per_task(const Device& device, int64_t tasks) {
  constexpr int kLeastTasksPerBlock = 4;
  const int64_t blocks = std::clamp<int64_t>(ceil_div(tasks, kLeastTasksPerBlock), 1, device.info().sm_budget);
  return {.blocks = static_cast<int>(blocks), .threads = kWideBlock};
}

template <class Parameter>
void launch_on(const Device& device, Stream stream, const KernelEntry& kernel, LaunchShape shape,
               const Parameter& parameter) {
  // Only Hopper's kernels can start early. One that does holds SMs while it waits, and under a budget those would be
  // another rank's.
  const shunt_context_info& info = device.info();
  if (architecture_of(info) != Architecture::kSm90 || info.sm_budget < info.sm_count) shape.overlaps_previous = false;
  launch_kernel(info, stream, kernel, shape, &parameter);
}

}  // namespace shunt::cuda
