// How ranks tell each other that data has arrived, and how they wait for it without ever hanging.
#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

#include "core/arithmetic.h"
#include "core/atomics.h"
#include "core/fault.h"

namespace shunt {

// Flags hold epochs, which only grow and are compared modulo 2^32. They start just short of the wrap, so that every
// long run crosses it.
constexpr uint32_t kFirstEpoch = 0U - 128U;

SHUNT_HD bool has_reached(uint32_t flag, uint32_t epoch) { return static_cast<int32_t>(flag - epoch) >= 0; }

// Bounds every wait on a mesh.
struct Watchdog {
  FaultSlot fault;  // the mesh's: once set it stays set, and ends all later waits
  int64_t timeout_ns = 0;

  // Acquires `flag` once `peer` has raised it to `epoch`. False if the mesh is finished instead.
  SHUNT_HD bool wait(uint32_t& flag, uint32_t epoch, int peer) const {
    constexpr int kPollsPerCheck = 256;  // a check reads host memory, a microsecond or more away
    const SystemAtomic<uint32_t> word(flag);
    for (int64_t start = 0;; pause()) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int poll = 0; poll < kPollsPerCheck; ++poll) {
        if (has_reached(word.load(order::memory_order_acquire), epoch)) return true;
      }
      if (fault.peek().kind != FaultKind::kNone) return false;
      if (start == 0) start = now_ns();
      // This rank may itself have been descheduled past the deadline, so look once more before blaming the peer.
      if (now_ns() - start > timeout_ns && !has_reached(word.load(order::memory_order_acquire), epoch)) {
        fault.report(FaultKind::kTimeout, peer);
        return false;
      }
    }
  }

 private:
  SHUNT_HD static int64_t now_ns() {
#ifdef __CUDA_ARCH__
    int64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
  }

  SHUNT_HD static void pause() {
#ifndef __CUDA_ARCH__
    std::this_thread::sleep_for(std::chrono::microseconds(20));
#endif
  }
};

// One all-to-all signal. Each exchange is: write to peers, publish to all, await all, finish.
struct Signals {
  uint32_t* const* outgoing = nullptr;  // [num_ranks]: this rank's flag in each peer's memory
  uint32_t* incoming = nullptr;         // [num_ranks]: each peer's flag in this rank's memory
  uint32_t* epoch = nullptr;            // of the last finished exchange; in device memory, so graphs replay correctly
  uint32_t* arrivals = nullptr;  // [2], from 0: blocks of the running kernel that have ended; whether a wait has failed
  int32_t rank = 0;
  int32_t num_ranks = 0;
  Watchdog watchdog;

  SHUNT_HD uint32_t open_epoch() const { return *epoch + 1; }

  // After a failed wait this rank runs on with garbage. It then falls silent, so a late peer times out in its turn.
  SHUNT_HD bool has_failed() const { return arrivals[1] != 0; }

  // Releases every write that happens before this call, also other threads': release is cumulative.
  SHUNT_HD void publish(int peer) const {
    if (!has_failed()) SystemAtomic<uint32_t>(*outgoing[peer]).store(open_epoch(), order::memory_order_release);
  }

  SHUNT_HD bool await(int peer) const {
    if (watchdog.wait(incoming[peer], open_epoch(), peer)) return true;
    SystemAtomic<uint32_t>(arrivals[1]).store(1, order::memory_order_relaxed);
    return false;
  }

  SHUNT_HD void finish() const { *epoch += 1; }
};

}  // namespace shunt
