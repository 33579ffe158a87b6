// Whether a mesh is finished, and why. Any thread may ask, and kernels share the same word.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "core/base/error.h"
#include "core/device/device.h"
#include "core/device/fault.h"

namespace shunt {

class Health {
 public:
  explicit Health(const std::shared_ptr<Device>& device) : word_(device, SHUNT_MEMORY_PINNED_HOST, sizeof(uint64_t)) {
    *word_.get<uint64_t>() = 0;
  }

  FaultSlot slot() const { return {word_.get<uint64_t>()}; }
  bool is_finished() const { return slot().peek().kind != FaultKind::kNone; }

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
  mutable std::mutex mutex_;
  std::optional<Error> reason_;  // empty if queued work finished the mesh
};

}  // namespace shunt
