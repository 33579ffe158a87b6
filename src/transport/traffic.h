// Counts the bytes of the operations that span hosts, for each peer.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/device/device.h"

namespace shunt {

// Any thread may use it.
class Traffic {
 public:
  Traffic(const std::shared_ptr<Device>& device, int num_ranks)
      : device_(*device), queued_(num_ranks), routed_(device, SHUNT_MEMORY_DEVICE, num_ranks * sizeof(uint64_t)) {
    const std::vector<uint64_t> zeros(num_ranks);
    device_.upload(routed_.get(), zeros.data(), num_ranks * sizeof(uint64_t));
  }

  // For sizes that the host knows when it queues the work.
  void add(int rank, int64_t bytes) { queued_[rank].fetch_add(bytes, std::memory_order_relaxed); }
  int64_t queued(int rank) const { return queued_[rank].load(std::memory_order_relaxed); }

  // For sizes that follow the routing: [num_ranks] in device memory, which kernels add to.
  uint64_t* routed_counters() const { return routed_.get<uint64_t>(); }
  int64_t routed(int rank) const {
    int64_t bytes = 0;
    device_.download(&bytes, routed_counters() + rank, sizeof bytes);
    return bytes;
  }

 private:
  Device& device_;
  std::vector<std::atomic<int64_t>> queued_;
  Allocation routed_;
};

}  // namespace shunt
