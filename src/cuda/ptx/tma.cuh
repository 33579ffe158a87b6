// The tensor memory accelerator. It works in the async proxy, so what threads wrote reaches it only through a fence.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "capi.h"
#include "cuda/ptx/shared.cuh"

namespace shunt::cuda {

SHUNT_DEVICE void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// For a map that an earlier kernel wrote to global memory.
SHUNT_DEVICE void acquire_map(const CUtensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
}

// Coordinates go from the innermost out. What lies outside the tensor reads as zero, and counts as bytes received.
SHUNT_DEVICE void load_box(SharedAddress box, const CUtensorMap& map, int x, int y, int z, Barrier& full,
                           L2Policy policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(box),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(full.address()), "l"(policy.bits)
      : "memory");
}

SHUNT_DEVICE void load_box(SharedAddress box, const CUtensorMap& map, int x, int y, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          box),
      "l"(&map), "r"(x), "r"(y), "r"(full.address())
      : "memory");
}

// To the same address, and the same barrier, in both blocks of a pair.
SHUNT_DEVICE void load_box_for_pair(SharedAddress box, const CUtensorMap& map, int x, int y, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(box),
      "l"(&map), "r"(x), "r"(y), "r"(full.address()), "h"(uint16_t{0b11})
      : "memory");
}

SHUNT_DEVICE void load_box_for_pair(SharedAddress box, const CUtensorMap& map, int x, int y, int z, Barrier& full,
                                    L2Policy policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(box),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(full.address()), "h"(uint16_t{0b11}), "l"(policy.bits)
      : "memory");
}

// Only a hint, which a GPU with no TMA goes without.
SHUNT_DEVICE void prefetch_bytes(const void* source, int bytes) {
  if constexpr (kTargetsSm90) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

// Orders a thread's own accesses to shared memory before TMA's, which a later barrier lets start: its writes before
// TMA's reads, and its reads before TMA's writes.
SHUNT_DEVICE void fence_shared_for_tma() {
  if constexpr (kTargetsSm90) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Lets TMA read what this thread has seen written to global memory.
SHUNT_DEVICE void fence_global_for_tma() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// Two ways out of shared memory, with one interface: a box through a tensor map, or a run of bytes.
struct StoreExecutor {
  SHUNT_DEVICE void box(const CUtensorMap& map, int x, int y, SharedAddress source) const {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(x),
                 "r"(y), "r"(source)
                 : "memory");
  }

  SHUNT_DEVICE void run(void* destination, SharedAddress source, int bytes) const {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(destination), "r"(source),
                 "r"(bytes)
                 : "memory");
  }
};

// A peer's memory needs system scope. PTX 9.3, of CUDA 13.3, is the first that can spell it; before that the
// instruction has no scope, and the adds are atomic because the owner's L2 carries them out.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1303
#define SHUNT_BULK_REDUCE "cp.reduce.async.bulk.relaxed.sys"
#else
#define SHUNT_BULK_REDUCE "cp.reduce.async.bulk"
#endif

// Adds, element by element and atomically, where the memory lives.
template <shunt_dtype kDtype>
struct ReduceExecutor {
  SHUNT_DEVICE void box(const CUtensorMap& map, int x, int y, SharedAddress source) const {
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
                 "r"(x), "r"(y), "r"(source)
                 : "memory");
  }

  SHUNT_DEVICE void run(void* destination, SharedAddress source, int bytes) const {
#define SHUNT_REDUCE_RUN(type)                                                                                     \
  asm volatile(SHUNT_BULK_REDUCE ".global.shared::cta.bulk_group.add." type " [%0], [%1], %2;" ::"l"(destination), \
               "r"(source), "r"(bytes)                                                                             \
               : "memory")
    switch (kDtype) {
      case SHUNT_DTYPE_BF16: SHUNT_REDUCE_RUN("noftz.bf16"); break;
      case SHUNT_DTYPE_F16: SHUNT_REDUCE_RUN("noftz.f16"); break;
      default: SHUNT_REDUCE_RUN("f32");
    }
#undef SHUNT_REDUCE_RUN
#undef SHUNT_BULK_REDUCE
  }
};

SHUNT_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// All but this thread's last kPending commits have read their source. That frees the buffer, and says nothing more.
template <int kPending>
SHUNT_DEVICE void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// This thread's stores are complete, and visible to it: completion carries an implicit proxy fence.
SHUNT_DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

}  // namespace shunt::cuda
