#include "transport/nccl/progress_flags.h"

#include <algorithm>

namespace shunt {
namespace {

constexpr uint32_t kStarted = 0x01010101;  // by the stream
constexpr uint32_t kNoticed = 2;           // by the watcher, so that it can tell this exchange from the next

}  // namespace

ProgressFlags::ProgressFlags(const std::shared_ptr<Device>& device, int num_ranks, std::chrono::milliseconds limit)
    : device_(*device),
      num_ranks_(num_ranks),
      limit_(limit),
      words_(device, SHUNT_MEMORY_PINNED_HOST, (num_ranks + 2) * sizeof(uint32_t)),
      expected_(num_ranks) {
  std::fill_n(word(0), num_ranks + 2, 0);
}

void ProgressFlags::queue_start(Stream stream) const { queue_fill(kStarted & 0xFF, stream); }

void ProgressFlags::queue_end(Stream stream) const { queue_fill(0, stream); }

void ProgressFlags::queue_fill(int byte, Stream stream) const {
  device_.fill(word(0), byte, (num_ranks_ + 1) * sizeof(uint32_t), stream);
}

uint32_t* ProgressFlags::expect(int rank) {
  expected_[rank] = true;
  return word(rank);
}

bool ProgressFlags::is_overdue(Clock::time_point now) {
  uint32_t state = kStarted;
  if (std::atomic_ref(*word(num_ranks_)).compare_exchange_strong(state, kNoticed)) noticed_ = now;
  return state == kNoticed && now - noticed_ > limit_;
}

std::vector<int> ProgressFlags::silent_ranks() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < num_ranks_; ++rank) {
    if (expected_[rank] && std::atomic_ref(*word(rank)).load() != 0) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace shunt
