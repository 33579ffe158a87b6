// A math thread's share of a tile, as two blocks of wgmma results.
#pragma once

#include "core/formats/elements.h"
#include "cuda/gemm/sm90/block.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// With swap-AB a warpgroup has one half of B, and a block is 64 of those rows by up to 128 rows of A.
// Unswapped, a warpgroup has 64 rows of A, and a block is those rows by one half of B.
template <bool kSwapAb>
struct Sums {
  static constexpr int kBlocks = 2;
  static constexpr int kPerBlock = kMaxTileM / 2;
  static constexpr int kBlockRows = 64;
  static constexpr int kBlockBytes = kBlockRows * kSwizzleBytes;  // of a block's rows in a stage

  // All are cleared, even for a short tile: if a register is read but never written, ptxas keeps it alive from the
  // kernel's start.
  float blocks[kBlocks][kPerBlock] = {};

  // Where an element belongs: its half of B, its row of the tile, that is of A, and its column of that half.
  SHUNT_DEVICE static int half(int warpgroup, int block) { return kSwapAb ? warpgroup : block; }
  SHUNT_DEVICE static int row(int element) {
    return kSwapAb ? along_n(element) : along_m(thread_index() / kWarpSize, element);
  }
  SHUNT_DEVICE static int column(int block, int element) {
    return kSwapAb ? along_m(block * 4 + thread_index() / kWarpSize % 4, element) : along_n(element);
  }

  template <int kCount>
  SHUNT_DEVICE void pin() {
#pragma unroll
    for (auto& block : blocks) wgmma::pin<kCount>(block);
  }

  template <int kCount>
  SHUNT_DEVICE void multiply_by(float factor) {
#pragma unroll
    for (int i = 0; i < kBlocks * kCount; ++i) {
      if (factor != 1.0F) blocks[i / kCount][i % kCount] *= factor;
    }
  }

  // Replaces each sum of a block by update(sum, value(index)), where index is its row if kByRow and else its column.
  template <bool kByRow, class Value, class Update>
  SHUNT_DEVICE void transform(int block, const Value& value, const Update& update) {
    const auto value_at = [&](int element) { return value(kByRow ? row(element) : column(block, element)); };
    float* sums = blocks[block];
    if constexpr (kByRow != kSwapAb) {
      const float values[2] = {value_at(0), value_at(2)};
#pragma unroll
      for (int i = 0; i < kPerBlock; ++i) sums[i] = update(sums[i], values[i / 2 % 2]);
    } else {
#pragma unroll
      for (int i = 0; i < kPerBlock; i += 4) {
        const float values[2] = {value_at(i), value_at(i + 1)};
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i + j] = update(sums[i + j], values[j % 2]);
      }
    }
  }

 private:
  SHUNT_DEVICE static int along_m(int warp, int element) { return warp * 16 + element / 2 % 2 * 8 + lane_index() / 4; }
  SHUNT_DEVICE static int along_n(int element) { return element / 4 * 8 + lane_index() % 4 * 2 + element % 2; }
};

using Accumulators = Sums<true>;
using UnswappedAccumulators = Sums<false>;

// sums = sums * tensor scale + bias, where the weights have either. `second` is the second half's.
template <bool kSwapAb>
SHUNT_DEVICE void finish_products(const Weights& first, const Weights& second, const Job& job, int warpgroup,
                                  Sums<kSwapAb>& sums) {
#pragma unroll
  for (int block = 0; block < sums.kBlocks; ++block) {
    const int half = sums.half(warpgroup, block);
    const Weights& weights = half == 0 ? first : second;
    if (weights.bias == nullptr && weights.tensor_scales == nullptr) [[likely]]
      continue;
    const float scale = weights.tensor_scales != nullptr ? weights.tensor_scales[job.expert] : 1.0F;
    const shunt_dtype dtype = weights.bias_dtype;
    const std::byte* bias = reinterpret_cast<const std::byte*>(weights.bias) +
                            (job.expert * weights.bias_expert_stride + job.columns[half]) * bytes_of(dtype);
    const int columns = weights.bias != nullptr && job.adds_bias ? job.n - job.columns[half] : 0;
    const auto add_bias = [&](const auto& load) {
      sums.template transform</*kByRow=*/false>(
          block, [&](int column) { return column < columns ? load(column) : 0.0F; },
          [&](float sum, float addend) { return fmaf(sum, scale, addend); });
    };
    if (dtype == SHUNT_DTYPE_F32) {
      add_bias([&](int column) { return reinterpret_cast<const float*>(bias)[column]; });
    } else {
      add_bias([&](int column) { return load_narrow_real(bias, dtype, column); });
    }
  }
}

// Multiplies each row by its weight, if there are any.
template <bool kSwapAb>
SHUNT_DEVICE void weigh_rows(const float* row_weights, const Job& job, Sums<kSwapAb>& sums) {
  if (row_weights == nullptr) [[likely]]
    return;
  const float* weights = row_weights + job.first_row;
  const int rows = job.rows;
#pragma unroll
  for (int block = 0; block < sums.kBlocks; ++block) {
    sums.template transform</*kByRow=*/true>(
        block, [&](int row) { return row < rows ? weights[row] : 0.0F; },
        [](float sum, float weight) { return sum * weight; });
  }
}

}  // namespace shunt::cuda::sm90
