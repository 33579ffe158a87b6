#include "transport/nccl/progress_flags.h"

#include <algorithm>

namespace shunt::nccl {
namespace {

// The states of the exchange's word. The watchdog replaces the first with the second, to tell one exchange from the
// next.
constexpr uint64_t kStarted = TrailerParams::kPending;
constexpr uint64_t kNoticed = 1;

}  // namespace

ProgressFlags::ProgressFlags(const std::shared_ptr<Device>& device, int num_ranks, std::chrono::milliseconds limit)
    : device_(*device),
      num_ranks_(num_ranks),
      limit_(limit),
      words_(device, SHUNT_MEMORY_PINNED_HOST, (num_ranks + 1) * sizeof(uint64_t)),
      expected_(num_ranks) {
  std::fill_n(word(0), num_ranks + 1, 0);
}

void ProgressFlags::queue_start(Stream stream) const {
  device_.fill(word(0), kStarted & 0xFF, (num_ranks_ + 1) * sizeof(uint64_t), stream);
}

uint64_t* ProgressFlags::expect(int rank) {
  expected_[rank] = true;
  return word(rank);
}

bool ProgressFlags::is_overdue(Clock::time_point now) {
  uint64_t state = kStarted;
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

}  // namespace shunt::nccl
