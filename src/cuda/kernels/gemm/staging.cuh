// From accumulators to shared memory, transposed back so that a row of the tile is contiguous.
#pragma once

#include "cuda/kernels/gemm/accumulators.cuh"
#include "cuda/kernels/hardware/numbers.cuh"

namespace shunt::cuda::gemm {

template <shunt_dtype kDtype>
struct StagedChunk {
  static constexpr Staging kStaging{bytes_of(kDtype)};
  static constexpr int kRows = kStaging.tma_bm();
  static constexpr int kPerTile = kMaxTileM / kRows;

  SharedAddress buffer;
  bool as_boxes;

  SHUNT_DEVICE static StagedChunk of(int half, int chunk, bool as_boxes) {
    return {shared_address(shared_memory().staging[half][chunk % Staging::kNumBuffers]), as_boxes};
  }

  SHUNT_DEVICE SharedAddress at(int row, int column) const {
    constexpr Staging kLayout = kStaging;
    const uint32_t byte = column * bytes_of(kDtype);
    if (!as_boxes) return buffer + kLayout.row_offset(row) + byte;
    // The swizzle follows the address, not the row, so a box need only start on a 128-byte boundary.
    const SharedAddress line = buffer + byte / kSwizzleBytes * kLayout.box_bytes() + row * kSwizzleBytes;
    return line + (byte % kSwizzleBytes ^ line / kSwizzleBytes % 8 * kVectorBytes);
  }

  // `chunk` must be a constant once loops are unrolled, or the accumulators would leave their registers.
  SHUNT_DEVICE void write(const Accumulators& sums, int chunk) const {
#pragma unroll
    for (int block = 0; block < Accumulators::kBlocks; ++block) {
#pragma unroll
      for (int quantum = 0; quantum < kRows / kRowQuantum; ++quantum) {
        const float* v = sums.blocks[block] + (chunk * kRows / kRowQuantum + quantum) * 8;
        if constexpr (kDtype == SHUNT_DTYPE_F32) {
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            store_shared(at(Accumulators::row(block, i), Accumulators::column(block, i)), v[i]);
          }
        } else {
          const int lane = lane_index();
          const int row = quantum * kRowQuantum + lane / 16 * 8 + lane % 8;
          const int column = block * 64 + thread_index() / kWarpSize % 4 * 16 + lane / 8 % 2 * 8;
          store_matrices<true>(at(row, column), pack(v));
        }
      }
    }
  }

  // A warp holds 16 whole rows of each block, so only some warps have a part in a chunk.
  SHUNT_DEVICE void write(const UprightAccumulators& sums, int chunk) const {
    const int block = chunk * kRows / 64;
    const int first_row = block * 64 + warp_index() % 4 * 16 - chunk * kRows;
    if (first_row < 0 || first_row >= kRows) return;
    const int lane = lane_index();
#pragma unroll
    for (int column = 0; column < kHalfN; column += 16) {
      const float* v = sums.blocks[block] + column / 2;
      if constexpr (kDtype == SHUNT_DTYPE_F32) {
#pragma unroll
        for (int i = 0; i < 8; ++i) store_shared(at(i / 2 % 2 * 8 + lane / 4, column + sums.column(block, i)), v[i]);
      } else {
        store_matrices<false>(at(first_row + lane % 16, column + lane / 16 * 8), pack(v));
      }
    }
  }

 private:
  SHUNT_DEVICE static uint4 pack(const float* v) {
    return {pack_pair<kDtype>(v[0], v[1]), pack_pair<kDtype>(v[2], v[3]), pack_pair<kDtype>(v[4], v[5]),
            pack_pair<kDtype>(v[6], v[7])};
  }
};

// sums = sums * tensor scale + bias, where the weights have either.
template <bool kUpright>
SHUNT_DEVICE void finish_products(const Weights& weights, const Job& job, int half, Sums<kUpright>& sums) {
  if (weights.bias == nullptr && weights.tensor_scales == nullptr) return;
  const float scale = weights.tensor_scales != nullptr ? weights.tensor_scales[job.expert] : 1.0F;
  const float* bias = weights.bias + job.expert * weights.bias_expert_stride + job.columns[half];
  const int columns = weights.bias != nullptr && job.adds_bias ? job.n - job.columns[half] : 0;
  sums.template transform</*kByRow=*/false>([&](int column) { return column < columns ? bias[column] : 0.0F; },
                                            [&](float sum, float addend) { return fmaf(sum, scale, addend); });
}

}  // namespace shunt::cuda::gemm
