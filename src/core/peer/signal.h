// How ranks tell each other that data has arrived, and how they wait for it without ever hanging.
#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

#include "core/base/arithmetic.h"
#include "core/base/atomics.h"
#include "core/device/fault.h"

namespace shunt {

// Flags hold epochs, which count messages and are compared modulo 2^32. They start just short of the wrap, so that
// every long run crosses it.
constexpr uint32_t kFirstEpoch = 0U - 128U;

SHUNT_HD bool has_reached(uint32_t flag, uint32_t epoch) { return static_cast<int32_t>(flag - epoch) >= 0; }

// Bounds every wait on a mesh.
//
// A rank whose wait fails has "given up": its stream runs on, with garbage. It raises no flag after that, on any plan
// of the mesh, and peers use only data whose flag they have seen. So they time out in their turn, and never take the
// garbage for a result. Data that peers read in place needs more than this: see Channel::pull.
struct SpinLimit {
  static constexpr int kAllCame = -1;

  FaultSlot fault;               // the mesh's: once set it stays set, and ends all later waits
  uint32_t* given_up = nullptr;  // the mesh's, in device memory: whether one of this rank's waits has failed
  int64_t timeout_ns = 0;

  // Sees a failure in any kernel that is ordered before this one, and only those can have spoilt this one's inputs. It
  // may miss one on another stream, so on the GPU a cached load will do.
  SHUNT_HD bool has_given_up() const {
#ifdef __CUDA_ARCH__
    return *given_up != 0;
#else
    return has_given_up_by_now();
#endif
  }

  // Bypasses the cache, and so also sees a failure that any other thread of this kernel has acted on.
  SHUNT_HD bool has_given_up_by_now() const {
    return SystemAtomic<uint32_t>(*given_up).load(order::memory_order_relaxed) != 0;
  }

  // Finishes the mesh because `peer` has given up, and its data cannot be trusted.
  SHUNT_HD void give_up_with(int peer) const {
    fault.report(FaultKind::kPeerGaveUp, peer);
    give_up();
  }

  // Acquires `flag` once `peer` has raised it to `epoch`. False if the mesh is finished instead.
  SHUNT_HD bool wait(uint32_t& flag, uint32_t epoch, int peer) const {
    const SystemAtomic<uint32_t> word(flag);
    return wait_for([&] { return has_reached(word.load(order::memory_order_acquire), epoch) ? kAllCame : peer; });
  }

  // Polls until `absent_rank` gives kAllCame. False if the mesh is finished instead.
  template <class AbsentRank>
  SHUNT_HD bool wait_for(const AbsentRank& absent_rank) const {
    constexpr int kPollsPerCheck = 256;  // a check reads host memory, a microsecond or more away
    bool is_overdue = false;
    for (int64_t start = 0;; pause()) {
      int absent = kAllCame;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int poll = 0; poll < kPollsPerCheck; ++poll) {
        absent = absent_rank();
        if (absent == kAllCame) return true;
      }
      if (is_overdue) fault.report(FaultKind::kTimeout, absent);
      if (fault.peek().kind != FaultKind::kNone) break;
      if (start == 0) start = now_ns();
      // This rank may itself have been descheduled past the deadline, so it looks once more before blaming the peer.
      is_overdue = now_ns() - start > timeout_ns;
    }
    give_up();
    return false;
  }

  // For a wait that something else has ended, once the mesh is finished.
  SHUNT_HD void give_up() const { SystemAtomic<uint32_t>(*given_up).store(1, order::memory_order_relaxed); }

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
  uint32_t* arrivals = nullptr;         // 0 between kernels: blocks of the running kernel that have ended
  int32_t rank = 0;
  int32_t num_ranks = 0;
  SpinLimit spin_limit;

  SHUNT_HD uint32_t open_epoch() const { return *epoch + 1; }

  // Releases every write that happens before this call, also other threads': release is cumulative. If another stream's
  // wait has failed meanwhile, AllToAll::to may have diverted some of those writes, so then the flag stays down.
  SHUNT_HD void publish(int peer) const {
    if (!spin_limit.has_given_up_by_now())
      SystemAtomic<uint32_t>(*outgoing[peer]).store(open_epoch(), order::memory_order_release);
  }

  SHUNT_HD bool await(int peer) const { return spin_limit.wait(incoming[peer], open_epoch(), peer); }

  SHUNT_HD void finish() const { *epoch += 1; }
};

}  // namespace shunt
