// A scale for each row of B is the same all along K, so it multiplies the finished sums. The ring leaves no shared
// memory for these scales, so the math warps read them through L1.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/scales.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::sm90 {

// Before the mainloop. There is a math thread for each of the tile's rows of B.
template <shunt_format kFormat>
SHUNT_DEVICE void prefetch_row_scales(const Parameters& parameters, const Job& job, int warpgroup) {
  static_assert(kMathThreads == kTileN);
  const Weights& weights = job.weights(parameters, warpgroup);
  const int row = thread_index() % kHalfN;
  if (job.k_tiles.count > 0 && row < job.n - job.columns[warpgroup]) {
    prefetch_to_l1(scales_of_half<kFormat>(weights, job, warpgroup) + row * weights.scale_row_stride);
  }
}

template <shunt_format kFormat, bool kSwapAb>
SHUNT_DEVICE void apply_row_scales(const Parameters& parameters, const Job& job, int warpgroup, Sums<kSwapAb>& sums) {
#pragma unroll
  for (int block = 0; block < sums.kBlocks; ++block) {
    const int half = sums.half(warpgroup, block);
    const Weights& weights = job.weights(parameters, half);
    const std::byte* first = scales_of_half<kFormat>(weights, job, half);
    const int64_t stride = weights.scale_row_stride;
    const int columns = job.k_tiles.count > 0 ? job.n - job.columns[half] : 0;  // if K is 0, there are no scales
    // Unswapped, a thread has 16 pairs of columns. Dense scales take it one load for each pair, and no arithmetic.
    if (!kSwapAb && columns >= kHalfN && stride == sizeof(float) &&
        reinterpret_cast<uintptr_t>(first) % sizeof(float2) == 0) [[likely]] {
      const float2* pairs = reinterpret_cast<const float2*>(first) + sums.column(block, 0) / 2;
#pragma unroll
      for (int i = 0; i < sums.kPerBlock; i += 4) {
        const float2 pair = pairs[i];
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.blocks[block][i + j] *= j % 2 == 0 ? pair.x : pair.y;
      }
    } else {
      const auto scale_of = [&](int column) {
        return column < columns ? *reinterpret_cast<const float*>(first + column * stride) : 0.0F;
      };
      sums.template transform</*kByRow=*/false>(block, scale_of, [](float sum, float scale) { return sum * scale; });
    }
  }
}

}  // namespace shunt::cuda::sm90
