// A math thread's share of its warpgroup's half of a tile, as two blocks of wgmma results.
#pragma once

#include "cuda/kernels/gemm/block.cuh"

namespace shunt::cuda::gemm {

// Swapped, a block is 64 rows of B by up to 128 rows of A. Upright, it is 64 rows of A by the half's 128 rows of B.
template <bool kIsUpright>
struct Sums {
  static constexpr bool kUpright = kIsUpright;
  static constexpr int kBlocks = 2;
  static constexpr int kPerBlock = kMaxTileM / 2;
  static constexpr int kBlockBytes = 64 * kSwizzleBytes;  // of a block's rows in a stage

  // All cleared, even for a short tile: ptxas keeps a register that is read but never written alive from the kernel's
  // start.
  float blocks[kBlocks][kPerBlock] = {};

  // Where an element belongs: its row of the tile, that is of A, and its column of the half, that is its row of B.
  SHUNT_DEVICE static int row(int block, int element) { return kUpright ? along_m(block, element) : along_n(element); }
  SHUNT_DEVICE static int column(int block, int element) {
    return kUpright ? along_n(element) : along_m(block, element);
  }

  // Replaces each sum by update(sum, value(index)), where index is its row if kByRow and else its column.
  template <bool kByRow, class Value, class Update>
  SHUNT_DEVICE void transform(const Value& value, const Update& update) {
    if constexpr (kByRow == kUpright) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const float values[2] = {value(along_m(block, 0)), value(along_m(block, 2))};
#pragma unroll
        for (int i = 0; i < kPerBlock; ++i) blocks[block][i] = update(blocks[block][i], values[i / 2 % 2]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPerBlock; i += 4) {
        const float values[2] = {value(along_n(i)), value(along_n(i + 1))};
#pragma unroll
        for (auto& block : blocks) {
#pragma unroll
          for (int j = 0; j < 4; ++j) block[i + j] = update(block[i + j], values[j % 2]);
        }
      }
    }
  }

 private:
  SHUNT_DEVICE static int along_m(int block, int element) {
    return block * 64 + thread_index() / kWarpSize % 4 * 16 + element / 2 % 2 * 8 + lane_index() / 4;
  }
  SHUNT_DEVICE static int along_n(int element) { return element / 4 * 8 + lane_index() % 4 * 2 + element % 2; }
};

using Accumulators = Sums<false>;
using UprightAccumulators = Sums<true>;

}  // namespace shunt::cuda::gemm
