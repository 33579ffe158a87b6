// From accumulators to shared memory, laid so that a row of the tile is contiguous.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda::sm90 {

// Some rows of a tile, with both halves side by side.
template <shunt_dtype kDtype>
struct StagedChunk {
  static constexpr Staging kStaging{bytes_of(kDtype)};
  static constexpr int kRows = kStaging.tma_bm();

  SharedAddress buffer;
  bool as_boxes;

  SHUNT_DEVICE SharedAddress at(int row, int half, int column) const {
    constexpr Staging kLayout = kStaging;
    const uint32_t byte = column * bytes_of(kDtype);
    const SharedAddress line = buffer + (as_boxes ? row * kSwizzleBytes : kLayout.row_offset(row));
    // The swizzle follows the address, not the row, so a box need only start on a 128-byte boundary.
    const uint32_t swizzle = as_boxes ? line / kSwizzleBytes % 8 * kVectorBytes : 0;
    const uint32_t span = half * (kHalfN / kLayout.stage_n()) + byte / kSwizzleBytes;
    return line + span * (as_boxes ? kLayout.box_bytes() : kSwizzleBytes) + (byte % kSwizzleBytes ^ swizzle);
  }

  // With swap-AB every warp has a part of every row. `first_row` must be a constant once loops are unrolled, or the
  // accumulators would leave their registers.
  SHUNT_DEVICE void write(const Accumulators& sums, int warpgroup, int first_row, int tile_rows) const {
#pragma unroll
    for (int row = 0; row < kRows; row += kRowQuantum) {
      if (first_row + row >= tile_rows) break;
#pragma unroll
      for (int block = 0; block < Accumulators::kBlocks; ++block) {
        const float* v = sums.blocks[block] + (first_row + row) / 2;
        if constexpr (kDtype == SHUNT_DTYPE_F32) {
#pragma unroll
          for (int i = 0; i < 8; ++i) store_shared(at(row + sums.row(i), warpgroup, sums.column(block, i)), v[i]);
        } else {
          const int lane = lane_index();
          const int column = block * 64 + thread_index() / kWarpSize % 4 * 16 + lane / 8 % 2 * 8;
          store_matrices<true>(at(row + lane / 16 * 8 + lane % 8, warpgroup, column), pack(v));
        }
      }
    }
  }

  // Unswapped, a warp has 16 whole rows, which must be this chunk's.
  SHUNT_DEVICE void write(const UnswappedAccumulators& sums) const {
    const int row = thread_index() / kWarpSize * 16 % kRows;
    const int lane = lane_index();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int column = 0; column < kHalfN; column += 16) {
        const float* v = sums.blocks[half] + column / 2;
        if constexpr (kDtype == SHUNT_DTYPE_F32) {
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            store_shared(at(row + i / 2 % 2 * 8 + lane / 4, half, column + sums.column(half, i)), v[i]);
          }
        } else {
          store_matrices<false>(at(row + lane % 16, half, column + lane / 16 * 8), pack(v));
        }
      }
    }
  }

 private:
  SHUNT_DEVICE static uint4 pack(const float* v) {
    return {pack_pair<kDtype>(v[0], v[1]), pack_pair<kDtype>(v[2], v[3]), pack_pair<kDtype>(v[4], v[5]),
            pack_pair<kDtype>(v[6], v[7])};
  }
};

}  // namespace shunt::cuda::sm90
