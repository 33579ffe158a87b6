// An all-to-all exchange over peer memory, as kernels see it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/peer/signal.h"

namespace shunt {

// With two phases, exchanges alternate between two buffers. A rank writes exchange n + 2 only after it has awaited
// n + 1, which a peer publishes only after it has read n; so no buffer is overwritten while it is being read.
struct AllToAll {
  std::byte* const* outgoing = nullptr;  // [num_ranks]: this rank's segment at each peer, in phase 0
  std::byte* incoming = nullptr;
  int64_t source_stride = 0;  // bytes between two senders' segments; 0 if they share one
  int64_t phase_stride = 0;   // 0 if there is one phase
  Signals signals;

  SHUNT_HD bool exists() const { return incoming != nullptr; }

  // Where to write for `peer`, until the exchange has finished. A rank that has given up writes only to itself, because
  // a late peer may still be reading an earlier exchange.
  SHUNT_HD std::byte* to(int peer) const {
    return outgoing[signals.spin_limit.has_given_up() ? signals.rank : peer] + phase_offset(signals.open_epoch());
  }

  // What `peer` wrote, once the exchange has finished.
  SHUNT_HD const std::byte* from(int peer) const {
    return incoming + phase_offset(*signals.epoch) + peer * source_stride;
  }

 private:
  SHUNT_HD int64_t phase_offset(uint32_t epoch) const { return (epoch & 1U) * phase_stride; }
};

// Ends an exchange. On the GPU it is a kernel of its own, so that nothing large ever spins.
struct SignalParams {
  Signals signals;
  bool publish = false;  // releases everything queued before this launch
  bool await = false;    // waits for all peers, and finishes the exchange
};

}  // namespace shunt
