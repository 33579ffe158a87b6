// Moves stored matrices into a device's memory, converting on the way. Host memory holds one piece per thread.
#pragma once

#include <cstddef>
#include <span>

#include "checkpoint/checkpoint.h"
#include "checkpoint/encoding.h"
#include "core/device/device.h"

namespace shunt::checkpoint {

// The destinations are dense, and null where the matrix or the encoding has no such part.
struct Transfer {
  StoredMatrix source;
  Encoding encoding;
  std::byte* data = nullptr;
  std::byte* scales = nullptr;
  std::byte* zero_points = nullptr;
  float* tensor_scale = nullptr;
};

struct Progress {
  shunt_progress_function function = nullptr;
  void* user_data = nullptr;
};

// The sources lie in `store`. Reports on the calling thread, in bytes of codes written.
void run_transfers(Device& device, const TensorStore& store, std::span<const Transfer> transfers,
                   const Progress& progress);

}  // namespace shunt::checkpoint
