// Which device each rank runs on.
#pragma once

#include <string>
#include <vector>

#include "capi.h"
#include "support/options.h"

namespace shunt::cli {

// What came of making a CUDA context on a device.
struct CudaTrial {
  shunt_status status = SHUNT_OK;
  std::string message;

  // The device would do, but is full, for instance, or taken by another process.
  bool has_failed() const { return status != SHUNT_OK && status != SHUNT_ERROR_UNSUPPORTED; }
};

CudaTrial try_cuda(int device);

// Ranks of one process spread over the Hopper GPUs, and divide the SMs of one that they share.
std::vector<shunt_context_desc> place_ranks(const TeamOptions& options, int count);
// A rank that is a process of its own has the whole of a GPU: processes that share one take turns on it.
shunt_context_desc place_process(const TeamOptions& options, int local_rank);

}  // namespace shunt::cli
