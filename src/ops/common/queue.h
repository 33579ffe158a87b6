// Hands a launch to the device's backend. Include both backends' launchers for a launch before this file.
#pragma once

#include "core/device/device.h"
#include "cpu/launchers.h"
#include "cuda/launchers.h"
#include "cuda/moe/row_sums.h"

namespace shunt {

// Where an execution's launches go.
class Queue {
 public:
  Queue(Device& device, Stream stream) : device_(device), stream_(stream) {}

  const Device& device() const { return device_; }
  Stream stream() const { return stream_; }

  void fill(void* destination, int byte, size_t bytes) const { device_.fill(destination, byte, bytes, stream_); }

  template <class Params>
  void push(const Params& params) const {
#if SHUNT_HAS_CUDA
    if (device_.backend() == SHUNT_BACKEND_CUDA) return cuda::launch(device_, stream_, params);
#endif
    cpu::launch(device_, stream_, params);
  }

 private:
  Device& device_;
  Stream stream_;
};

}  // namespace shunt
