// How a rank learns that the data of an NCCL exchange cannot be trusted.
//
// Aborting a communicator does not silence it. Its kernels may mark data as sent that they never copied, and exchanges
// that were already queued may send what was computed from a failed one. But a mesh's fault word is set before its
// communicator is aborted. So a rank's last message to each peer, the trailer, is that word, read when it is sent.
#pragma once

#include <cstdint>

#include "core/base/atomics.h"
#include "core/peer/signal.h"

namespace shunt {

// The launch that ends an exchange. If that may have failed, the rank gives up: the stream's next trailers pass the
// failure on to other hosts, and the flags that stay down to its own.
struct TrailerParams {
  static constexpr uint64_t kPending = ~uint64_t{0};  // no trailer has arrived

  uint64_t* words = nullptr;  // [num_ranks + 1] in pinned memory: each rank's trailer, and the exchange's own state
  int32_t num_ranks = 0;
  SpinLimit spin_limit;

  // Checks and clears one of the words.
  SHUNT_HD void take(int index) const {
    const SystemAtomic<uint64_t> word(words[index]);
    if (index < num_ranks) {
      const uint64_t trailer = word.load(order::memory_order_relaxed);
      if (trailer != 0 && trailer != kPending) spin_limit.give_up_with(index);
    } else if (spin_limit.fault.peek().kind != FaultKind::kNone) {
      spin_limit.give_up();
    }
    word.store(0, order::memory_order_relaxed);
  }
};

}  // namespace shunt
