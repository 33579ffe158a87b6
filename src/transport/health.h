// Whether a mesh is finished, and why. Any thread may ask, and kernels share the same word.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>

#include "core/base/error.h"
#include "core/device/device.h"
#include "core/device/fault.h"
#include "core/peer/signal.h"

namespace shunt {

class Health {
 public:
  Health(const std::shared_ptr<Device>& device, std::chrono::milliseconds timeout)
      : word_(device, SHUNT_MEMORY_PINNED_HOST, sizeof(uint64_t)),
        given_up_(device, SHUNT_MEMORY_DEVICE, sizeof(uint32_t)),
        timeout_(timeout) {
    *word_.get<uint64_t>() = 0;
    const uint32_t not_yet = 0;
    device->upload(given_up_.get(), &not_yet, sizeof not_yet);
  }

  FaultSlot slot() const { return {word_.get<uint64_t>()}; }
  bool is_finished() const { return slot().peek().kind != FaultKind::kNone; }

  SpinLimit spin_limit() const {
    return {.fault = slot(),
            .given_up = given_up_.get<uint32_t>(),
            .timeout_ns = std::chrono::nanoseconds(timeout_).count()};
  }

  // For each step of connecting. NCCL takes seconds to find the machine's topology, which a short time-out does not
  // allow for.
  std::chrono::milliseconds connect_limit() const { return std::max(timeout_, std::chrono::milliseconds(20000)); }

  // Ends every wait. The first reason stays.
  void finish(const Error& reason) {
    const std::scoped_lock lock(mutex_);
    if (is_finished()) return;
    reason_ = reason;
    slot().report(FaultKind::kAborted, 0);
  }

  // Throws the reason, if there is one.
  void check() const {
    if (!is_finished()) return;
    const std::scoped_lock lock(mutex_);
    if (reason_) throw Error(*reason_);
    throw_fault(slot().peek());
  }

 private:
  Allocation word_;
  Allocation given_up_;
  std::chrono::milliseconds timeout_;
  mutable std::mutex mutex_;
  std::optional<Error> reason_;  // empty if queued work finished the mesh
};

}  // namespace shunt
