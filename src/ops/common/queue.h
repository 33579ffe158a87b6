// Hands a launch to the device's backend. Include both backends' launchers for a launch before this file.
#pragma once

#include "core/device/device.h"
#include "cpu/launchers.h"
#include "cuda/launchers.h"
#include "cuda/moe/row_sums.h"
#include "transport/all_to_all_buffer.h"

namespace shunt {

// Where an execution's launches go.
class Queue {
 public:
  Queue(Device& device, Stream stream) : device_(device), stream_(stream) {}

  const Device& device() const { return device_; }

  void fill(void* destination, int byte, size_t bytes) const { device_.fill(destination, byte, bytes, stream_); }

  template <class Params>
  void push(const Params& params) const {
#if SHUNT_HAS_CUDA
    if (device_.backend() == SHUNT_BACKEND_CUDA) return cuda::launch(device_, stream_, params);
#endif
    cpu::launch(device_, stream_, params);
  }

  // Publishes what earlier launches wrote to the buffer, awaits the peers, or both. NCCL does both at the await.
  void signal(const AllToAllBuffer& buffer, bool publish, bool await) const {
    if (!buffer.is_over_nccl()) {
      push(SignalParams{.signals = buffer.all_to_all().signals, .publish = publish, .await = await});
    } else if (await) {
      buffer.exchange(stream_);
    }
  }

 private:
  Device& device_;
  Stream stream_;
};

}  // namespace shunt
