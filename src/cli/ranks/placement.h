// Which device each rank runs on.
#pragma once

#include <string>
#include <vector>

#include "capi.h"
#include "support/options.h"

namespace shunt::cli {

// The outcome of creating a context on a GPU.
struct GpuTrial {
  std::string reason;       // why the GPU cannot be used
  bool has_failed = false;  // it is there but cannot start, or is full; otherwise it is missing or unsupported

  bool is_usable() const { return reason.empty(); }
};

GpuTrial try_gpu(int device, const TeamOptions& options = {});
// Counts cards of any kind. If that gives 0, try_gpu(0) says why.
int count_gpus();

shunt_context_desc on_gpu(int device, const TeamOptions& options = {});

// Spreads the ranks of one process over the usable GPUs. Ranks that share a GPU divide its SMs.
std::vector<shunt_context_desc> place_ranks(const TeamOptions& options, int count);
// A rank with a process of its own gets all SMs of its GPU, since processes that share one are time-sliced.
shunt_context_desc place_process(const TeamOptions& options, int local_rank);

}  // namespace shunt::cli
