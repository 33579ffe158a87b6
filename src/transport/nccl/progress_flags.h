// Lets a host thread see, with no CUDA call, that a queued NCCL exchange is stuck, and on whom. Events would not do:
// they cannot be queried inside a replayed graph.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/device/device.h"
#include "core/peer/trailers.h"

namespace shunt::nccl {

// Words of pinned memory: one for each rank and one for the exchange. The stream sets them all before an exchange and
// clears them all after it. In between, each peer's trailer lands on its word.
class ProgressFlags {
 public:
  using Clock = std::chrono::steady_clock;

  ProgressFlags(const std::shared_ptr<Device>& device, int num_ranks, std::chrono::milliseconds limit);

  void queue_start(Stream stream) const;
  // The launch that checks the trailers and clears the words.
  TrailerParams end_params(const SpinLimit& spin_limit) const { return {word(0), num_ranks_, spin_limit}; }

  // Where the trailer of `rank` lands. From now on the rank counts as silent until that happens.
  uint64_t* expect(int rank);

  // For the one watching thread: whether it has seen one exchange run for longer than the limit.
  bool is_overdue(Clock::time_point now);
  std::vector<int> silent_ranks() const;

 private:
  uint64_t* word(int index) const { return words_.get<uint64_t>() + index; }

  Device& device_;
  int num_ranks_;
  std::chrono::milliseconds limit_;
  Allocation words_;                         // [num_ranks + 1]
  std::vector<std::atomic<bool>> expected_;  // [num_ranks]
  Clock::time_point noticed_;
};

}  // namespace shunt::nccl
