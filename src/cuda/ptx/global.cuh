// Loads from global memory, and hints for the caches.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/ptx/tma.cuh"

namespace shunt::cuda {

template <int kUnitBytes>
SHUNT_DEVICE int misalignment(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kUnitBytes;
}

// The loads are volatile, so that a batch of them is issued where it is written, before any is used.
SHUNT_DEVICE uint4 load_vector(const std::byte* source) {
  uint4 value;
  asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(source));
  return value;
}

// A byte as a flag within the GPU. libcu++ would make each access a loop over a whole word.
SHUNT_DEVICE void store_release(uint8_t* flag, uint32_t value) {
  asm volatile("st.release.gpu.global.u8 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

SHUNT_DEVICE uint32_t load_relaxed(const uint8_t* flag) {
  uint32_t value;
  asm volatile("ld.relaxed.gpu.global.u8 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

SHUNT_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Any run of bytes, widened to the aligned vectors that cover it.
SHUNT_DEVICE void prefetch_range(const void* first, int bytes) {
  const int before = misalignment<kVectorBytes>(first);
  if (bytes > 0) prefetch_bytes(static_cast<const std::byte*>(first) - before, round_up(before + bytes, kVectorBytes));
}

// Counts as a write of arbitrary bytes to the line, which L2 then need not write back.
SHUNT_DEVICE void discard_line(const void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

SHUNT_DEVICE void prefetch_to_l1(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

}  // namespace shunt::cuda
