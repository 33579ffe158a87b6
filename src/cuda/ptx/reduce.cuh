// Adds into global memory with no help from TMA.
#pragma once

#include <cuda/atomic>

#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

// As TMA does it: the addend is rounded to the element's type first, and the sum again. The memory may be a peer's, so
// the scope is the system. Before Hopper there is no atomic add of BF16, so 16-bit elements go four at a time by
// compare-and-swap, which only another adder's success makes a thread repeat.
SHUNT_DEVICE void add_item(std::byte* row, int item, shunt_dtype dtype, const Item& value) {
  with_dtype(dtype, [&]<shunt_dtype kDtype> {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
#pragma unroll
      for (int i = 0; i < kItemElements; ++i) {
        atomicAdd_system(reinterpret_cast<float*>(row) + item * kItemElements + i, value.values[i]);
      }
    } else {
      const uint4 addend = StoredItem<kDtype>::round(value).vectors[0];
      const auto add = [](uint32_t a, uint32_t b) {
        const float2 first = unpack_pair<kDtype>(a);
        const float2 second = unpack_pair<kDtype>(b);
        return pack_pair<kDtype>(first.x + second.x, first.y + second.y);
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const ::cuda::atomic_ref<uint64_t, ::cuda::thread_scope_system> sums(
            reinterpret_cast<uint64_t*>(row)[2 * item + half]);
        const auto added = [&](uint64_t old) {
          return uint64_t{add(old >> 32, half == 0 ? addend.y : addend.w)} << 32 |
                 add(old, half == 0 ? addend.x : addend.z);
        };
        uint64_t old = sums.load(::cuda::memory_order_relaxed);
        while (!sums.compare_exchange_weak(old, added(old), ::cuda::memory_order_relaxed)) {
        }
      }
    }
  });
}

}  // namespace shunt::cuda
