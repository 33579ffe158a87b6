// Chooses the portable GEMM's mainloop, by the format and by the height of a warp's share.
#pragma once

#include <type_traits>

#include "cuda/gemm/sm80/bf16_mainloop.cuh"
#include "cuda/gemm/sm80/widening_mainloop.cuh"

namespace shunt::cuda::sm80 {

// It keeps the warp's place in the ring from one job to the next. open() has what is alike for every height.
template <shunt_format kFormat>
using Mainloop = std::conditional_t<Format{kFormat}.has_scales(), WideningMainloop<kFormat>, Bf16Mainloop>;

// It is volatile, or the sums that a short tile never touches would be cleared early, and hold registers in its loop.
template <shunt_format kFormat, int kFirstRow, int kEndRow>
SHUNT_DEVICE void clear(Accumulators& sums) {
#pragma unroll
  for (int strip = 0; strip < Share<kFormat>::kStrips; ++strip) {
    OctetSums* octets = sums + strip * Share<kFormat>::kOctets;
#pragma unroll
    for (int i = kFirstRow; i < kEndRow; ++i) asm volatile("mov.b32 %0, 0;" : "=f"(octets[i / 8][i / 4 % 2][i % 4]));
  }
}

// A branch would keep loads from overlapping the mmas, so each height has its own code. Every height takes K in one
// order, so a row's bits do not depend on its tile.
template <shunt_format kFormat, int kRows = 8>
SHUNT_DEVICE void multiply(Mainloop<kFormat>& mainloop, const Job& job, const Share<kFormat>& share,
                           Accumulators& sums) {
  constexpr int kMostRows = 8 * Share<kFormat>::kOctets;
  if constexpr (kRows < kMostRows) {
    constexpr int kNextRows = round_up(kRows + 1, kRowQuantum / Share<kFormat>::kStrips);
    if (share.height > kRows) return multiply<kFormat, kNextRows>(mainloop, job, share, sums);
  }
  clear<kFormat, 0, kRows>(sums);
  mainloop.template run<kRows>(job, share, sums);
  clear<kFormat, kRows, kMostRows>(sums);
}

}  // namespace shunt::cuda::sm80
