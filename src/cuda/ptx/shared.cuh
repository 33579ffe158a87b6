// Shared memory by 32-bit address, and the mbarriers that live in it.
#pragma once

#include <cstdint>

#include "cuda/ptx/l2_policy.cuh"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {

using SharedAddress = uint32_t;

SHUNT_DEVICE SharedAddress shared_address(const void* pointer) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(pointer));
}

// These are volatile, so they stay where they are written among barriers and wgmmas.
SHUNT_DEVICE uint32_t load_shared(SharedAddress address) {
  uint32_t value;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(value) : "r"(address));
  return value;
}

SHUNT_DEVICE uint32_t load_shared_byte(SharedAddress address) {
  uint32_t value;
  asm volatile("ld.shared.u8 %0, [%1];" : "=r"(value) : "r"(address));
  return value;
}

SHUNT_DEVICE uint16_t load_shared_half(SharedAddress address) {
  uint16_t value;
  asm volatile("ld.shared.b16 %0, [%1];" : "=h"(value) : "r"(address));
  return value;
}

SHUNT_DEVICE uint4 load_shared_vector(SharedAddress address) {
  uint4 value;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(address));
  return value;
}

SHUNT_DEVICE float2 load_shared_pair(SharedAddress address) {
  float2 pair;
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair.x), "=f"(pair.y) : "r"(address));
  return pair;
}

SHUNT_DEVICE void store_shared(SharedAddress address, const uint4& value) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(value.x), "r"(value.y), "r"(value.z),
               "r"(value.w));
}

SHUNT_DEVICE void store_shared(SharedAddress address, float value) {
  asm volatile("st.shared.f32 [%0], %1;" ::"r"(address), "f"(value));
}

// Loads four 8 x 8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix l / 8, and gets word
// l % 4 of row l / 4 of each.
SHUNT_DEVICE uint4 load_matrices(SharedAddress address) {
  uint4 fragments;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments.x), "=r"(fragments.y), "=r"(fragments.z), "=r"(fragments.w)
               : "r"(address));
  return fragments;
}

// The same for the first two alone.
SHUNT_DEVICE uint4 load_two_matrices(SharedAddress address) {
  uint4 fragments{};
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(fragments.x), "=r"(fragments.y)
               : "r"(address));
  return fragments;
}

// Stores four 8 x 8 matrices of 16-bit elements. Lane l gives the address of stored row l % 8 of matrix l / 8.
template <bool kTransposed>
SHUNT_DEVICE void store_matrices(SharedAddress address, const uint4& fragments) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(fragments.x), "r"(fragments.y), "r"(fragments.z), "r"(fragments.w));
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(fragments.x),
                 "r"(fragments.y), "r"(fragments.z), "r"(fragments.w));
  }
}

class Barrier {
 public:
  SHUNT_DEVICE SharedAddress address() const { return shared_address(&state_); }

  SHUNT_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  // Makes this thread's inits visible to TMA and to the cluster, at the next block or cluster barrier.
  SHUNT_DEVICE static void publish_inits() {
    if constexpr (kTargetsSm90) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  SHUNT_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  // This and the next three need Hopper.
  SHUNT_DEVICE void arrive(int count) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(count) : "memory");
  }

  // On this barrier's twin in a block of the cluster. It is a signal at block scope: it publishes no writes there.
  SHUNT_DEVICE void arrive_in(int block) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::
            "r"(address()),
        "r"(block)
        : "memory");
  }

  // Stores a word in a block of the cluster, where this barrier's twin counts its bytes.
  SHUNT_DEVICE void deliver_in(int block, SharedAddress destination, uint32_t word) {
    asm volatile(
        "{ .reg .b32 there, twin; mapa.shared::cluster.u32 there, %0, %2; mapa.shared::cluster.u32 twin, %1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [there], %3, [twin]; }" ::"r"(destination),
        "r"(address()), "r"(block), "r"(word)
        : "memory");
  }

  SHUNT_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Arrives when this thread's copy_word and copy_vector calls have landed.
  SHUNT_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Like wait() if it says true, but it never waits.
  SHUNT_DEVICE bool has_completed(uint32_t parity) {
    uint32_t done;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(address()), "r"(parity)
                 : "memory");
    return done != 0;
  }

  // Until the phase of this parity has completed. On a fresh barrier, parity 1 passes at once.
  SHUNT_DEVICE void wait(uint32_t parity) {
    if constexpr (!kTargetsSm90) {
      while (!has_completed(parity)) __nanosleep(100);  // leaves shared memory to the warp that is awaited
      return;
    }
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  // Like wait(), for a word that another block delivers.
  SHUNT_DEVICE void wait_for_delivery(uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

 private:
  uint64_t state_;
};

// A place in a ring of buffers, each with a `full` and an `empty` barrier.
struct RingCursor {
  int slot = 0;
  uint32_t lap = 0;

  SHUNT_DEVICE uint32_t full_parity() const { return lap; }
  SHUNT_DEVICE uint32_t empty_parity() const { return lap ^ 1; }

  SHUNT_DEVICE void advance(int slots) {
    if (++slot == slots) {
      slot = 0;
      lap ^= 1;
    }
  }
};

// These copies are asynchronous.
SHUNT_DEVICE void copy_word(SharedAddress destination, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(destination), "l"(source) : "memory");
}

// Copies the first `bytes` of an aligned word, and zeroes the rest.
SHUNT_DEVICE void copy_word(SharedAddress destination, const void* source, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(destination), "l"(source), "r"(bytes) : "memory");
}

// Copies the first `bytes` of an aligned vector, and zeroes the rest.
SHUNT_DEVICE void copy_vector(SharedAddress destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes) : "memory");
}

// With `zeroes`, the source is not read.
SHUNT_DEVICE void copy_vector_or_zeros(SharedAddress destination, const void* source, bool zeroes) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(destination),
      "l"(source), "r"(static_cast<uint32_t>(zeroes))
      : "memory");
}

// The same, if it `is_wanted`. As a branch, that would cost several instructions.
SHUNT_DEVICE void copy_vector_or_zeros(SharedAddress destination, const void* source, bool zeroes, bool is_wanted) {
  asm volatile(
      "{ .reg .pred p, q; setp.ne.u32 p, %2, 0; setp.ne.u32 q, %3, 0;\n"
      "@q cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(destination),
      "l"(source), "r"(static_cast<uint32_t>(zeroes)), "r"(static_cast<uint32_t>(is_wanted))
      : "memory");
}

// The same for a row that is read a little at a time. L2 fetches whole lines of it, which suits DRAM.
SHUNT_DEVICE void stream_vector_or_zeros(SharedAddress destination, const void* source, bool zeroes, L2Policy policy) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0;\n"
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, p, %3; }" ::"r"(destination),
      "l"(source), "r"(static_cast<uint32_t>(zeroes)), "l"(policy.bits)
      : "memory");
}

SHUNT_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but this thread's last `pending` commits have landed. The instruction takes only a constant.
template <int kLeast = 0, int kMost = 6>
SHUNT_DEVICE void wait_for_copies(int pending) {
  if constexpr (kLeast == kMost) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kLeast) : "memory");
  } else if (constexpr int kMiddle = (kLeast + kMost) / 2; pending <= kMiddle) {
    wait_for_copies<kLeast, kMiddle>(pending);
  } else {
    wait_for_copies<kMiddle + 1, kMost>(pending);
  }
}

}  // namespace shunt::cuda
