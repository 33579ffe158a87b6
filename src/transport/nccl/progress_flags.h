// Lets a host thread see, with no CUDA call, that a queued NCCL exchange is stuck, and on whom. Events would not do:
// they cannot be queried inside a replayed graph.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/device/device.h"

namespace shunt {

// Words of pinned memory: one for the exchange and one for each rank. The stream sets them all before an exchange and
// clears them all after it; in between, each peer's first message is a zero that lands on its word.
class ProgressFlags {
 public:
  using Clock = std::chrono::steady_clock;

  ProgressFlags(const std::shared_ptr<Device>& device, int num_ranks, std::chrono::milliseconds limit);

  void queue_start(Stream stream) const;
  void queue_end(Stream stream) const;

  const uint32_t* greeting() const { return word(num_ranks_ + 1); }
  // Where the greeting of `rank` lands. From now on it counts as silent until that happens.
  uint32_t* expect(int rank);

  // For the one watching thread: whether it has seen one exchange run for longer than the limit.
  bool is_overdue(Clock::time_point now);
  std::vector<int> silent_ranks() const;

 private:
  uint32_t* word(int index) const { return words_.get<uint32_t>() + index; }
  void queue_fill(int byte, Stream stream) const;

  Device& device_;
  int num_ranks_;
  std::chrono::milliseconds limit_;
  Allocation words_;                         // [num_ranks], the exchange's, and a zero
  std::vector<std::atomic<bool>> expected_;  // [num_ranks]
  Clock::time_point noticed_;
};

}  // namespace shunt
