// Hands a stage to the device's backend. Include both backends' launchers for a stage before this file.
#pragma once

#include "core/device.h"
#include "cpu/stages.h"
#include "cuda/stages.h"
#include "transport/post.h"

namespace shunt {

// Where an execution's stages go.
class Queue {
 public:
  Queue(Device& device, Stream stream) : device_(device), stream_(stream) {}

  const Device& device() const { return device_; }

  void fill(void* destination, int byte, size_t bytes) const { device_.fill(destination, byte, bytes, stream_); }

  template <class Stage>
  void push(const Stage& stage) const {
#if SHUNT_HAS_CUDA
    if (device_.backend() == SHUNT_BACKEND_CUDA) return cuda::launch(device_, stream_, stage);
#endif
    cpu::launch(device_, stream_, stage);
  }

  // Publishes what earlier stages wrote to the post, awaits the peers, or both. NCCL does both at the await.
  void signal(const Post& post, bool publish, bool await) const {
    if (!post.is_over_nccl()) {
      push(SignalStage{.signals = post.mailbox().signals, .publish = publish, .await = await});
    } else if (await) {
      post.exchange(stream_);
    }
  }

 private:
  Device& device_;
  Stream stream_;
};

}  // namespace shunt
