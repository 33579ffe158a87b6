// A thread's place in the machine, and the ways it waits for others.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"

#define SHUNT_DEVICE __device__ __forceinline__

namespace shunt::cuda {

// Whether this pass compiles for Hopper. Where a wrapper tests it, the other branch is all that sm_80 has.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
constexpr bool kTargetsSm90 = true;
#else
constexpr bool kTargetsSm90 = false;
#endif

constexpr uint32_t kAllLanes = 0xFFFFFFFF;
constexpr int kWarpgroupSize = 4 * kWarpSize;

// Tells the compiler what it loses sight of, so that dividing by a power of two is one shift.
SHUNT_DEVICE int not_negative(int value) {
  __builtin_assume(value >= 0);
  return value;
}

SHUNT_DEVICE int thread_index() { return not_negative(static_cast<int>(threadIdx.x)); }
SHUNT_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
SHUNT_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
SHUNT_DEVICE int grid_blocks() { return static_cast<int>(gridDim.x); }
SHUNT_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// Tells the compiler that all lanes hold one value, which can then live in a uniform register.
template <class T>
SHUNT_DEVICE T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

template <class T>
SHUNT_DEVICE T* from_lane(T* pointer, int lane) {
  return reinterpret_cast<T*>(__shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(pointer), lane));
}

// Among each four lanes, word i of lane j becomes word j of lane i.
SHUNT_DEVICE void transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (lane_index() & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const int high = low + distance;
      const uint32_t got = __shfl_xor_sync(kAllLanes, is_upper ? words[low] : words[high], distance);
      words[low] = is_upper ? got : words[low];
      words[high] = is_upper ? words[high] : got;
    }
  }
}

// Of an 8 x 8 matrix of 16-bit elements, in which lane l has word l % 4 of row l / 4.
SHUNT_DEVICE uint32_t transpose_matrix(uint32_t pair) {
  uint32_t transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(pair));
  return transposed;
}

SHUNT_DEVICE int warp_index() { return not_negative(uniform(thread_index() / kWarpSize)); }
SHUNT_DEVICE int block_warps() { return static_cast<int>(blockDim.x / kWarpSize); }

// Consecutive warps of the grid lie in different blocks, so that a little work spreads over many SMs.
SHUNT_DEVICE int grid_warp_index() { return warp_index() * grid_blocks() + block_index(); }
SHUNT_DEVICE int grid_warps() { return block_warps() * grid_blocks(); }

// True on one lane of a converged warp, always the same one.
SHUNT_DEVICE bool elect_one() {
  if constexpr (!kTargetsSm90) return lane_index() == 0;
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

SHUNT_DEVICE int block_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// A named barrier, for some of a block's warps. Barrier 0 is __syncthreads().
SHUNT_DEVICE void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts towards such a barrier, and goes on.
SHUNT_DEVICE void arrive_at(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

SHUNT_DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Programmatic dependent launch: returns once the previous kernel has ended and its writes are visible. Before
// Hopper no kernel starts early, and this and the next three do nothing.
SHUNT_DEVICE void wait_for_previous_kernel() {
  if constexpr (kTargetsSm90) asm volatile("griddepcontrol.wait;" ::: "memory");
}

// It must follow that wait. The next kernel then needs only an acquire fence to read what the kernels before this one
// wrote. This holds on Hopper, where those kernels have ended; PTX promises it only to a kernel that waits. One thread
// gives the signal for its block.
SHUNT_DEVICE void let_next_kernel_start() {
  if constexpr (kTargetsSm90) asm volatile("fence.acq_rel.gpu; griddepcontrol.launch_dependents;" ::: "memory");
}

// Does both. The last thread mostly has the least other work.
SHUNT_DEVICE void follow_previous_kernel(int signalling_thread = block_threads() - 1) {
  wait_for_previous_kernel();
  if (thread_index() == signalling_thread) let_next_kernel_start();
  __syncwarp();
}

// It needs Hopper.
SHUNT_DEVICE void acquire_fence() { asm volatile("fence.acquire.gpu;" ::: "memory"); }

// Waits for the previous kernel, unless the data to be read was `complete_earlier`, that is, before that kernel began.
// A fence is still needed then, since L1 might hold an older copy.
SHUNT_DEVICE void wait_unless(bool complete_earlier) {
  if (complete_earlier) {
    if constexpr (kTargetsSm90) acquire_fence();
  } else {
    wait_for_previous_kernel();
  }
}

template <int kRegisters>
SHUNT_DEVICE void shrink_registers() {
  if constexpr (kTargetsSm90) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
SHUNT_DEVICE void grow_registers() {
  if constexpr (kTargetsSm90) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace shunt::cuda
