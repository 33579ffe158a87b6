// A warp's product of 16 rows of weights with up to 8 rows of activations, straight from global memory. Each weight is
// used once, so shared memory would only be a detour; the registers of a block hold 64 KiB in flight.
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/moe/decode/block.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::decode {

// One row of one expert's matrix.
struct WeightRow {
  const Weights& weights;
  int expert;
  int index;

  // Applies the tensor's scale and, if asked, the bias.
  SHUNT_DEVICE float finish(float sum, bool adds_bias = true) const {
    if (weights.tensor_scales == nullptr && weights.bias == nullptr) [[likely]] {
      return sum;
    }
    const float scale = weights.tensor_scales != nullptr ? weights.tensor_scales[expert] : 1.0F;
    const bool has_bias = adds_bias && weights.bias != nullptr;
    return fmaf(sum, scale, has_bias ? weights.bias[expert * weights.bias_expert_stride + index] : 0.0F);
  }
};

// The four lanes of quad q have rows q and q + 8 of the weights, and row q of the activations.
struct Operands {
  WeightRow rows[2];
  const std::byte* activations;  // BF16; null if the group has no such row
  int k;
};

// Pieces first, first + step and so on, below `end`.
struct PieceRange {
  int first;
  int end;
  int step;
};

template <shunt_format kFormat>
class Piece {
 public:
  // What lies past the end of K reads as zero.
  SHUNT_DEVICE void load(const std::byte* const (&codes)[2], const std::byte* const (&scales)[2],
                         const std::byte* activations, int k, int piece, L2Policy policy) {
    const int own = piece * kElements + lane_index() % 4 * Codes::kElements;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const int element = own + v * kQuadElements;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const std::byte* source = codes[row] + own / Codes::kElements * kVectorBytes + v * 4 * kVectorBytes;
        vectors_[v][row].set_codes(element < k ? stream_vector(source, policy) : uint4{});
      }
    }
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const int element = own + v * kQuadElements;
#pragma unroll
      for (int i = 0; i < kEights; ++i) {
        const std::byte* source = activations + own * 2 + (v * kQuadElements + i * kItemElements) * 2;
        activations_[v][i] = activations != nullptr && element < k ? load_vector(source) : uint4{};
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        if constexpr (kScalesSums) {
          const int block = piece * kBlocks + v / kVectorsPerBlock;
          if (v % kVectorsPerBlock != 0) continue;
          block_scales_[v / kVectorsPerBlock][row] =
              block * kTraits.block < k ? reinterpret_cast<const float*>(scales[row])[block] : 0.0F;
        } else if constexpr (Codes::kScales > 0) {
          const auto* bytes = reinterpret_cast<const uint8_t*>(scales[row]) + own / kTraits.block;
#pragma unroll
          for (int i = 0; i < Codes::kScales; ++i) {
            vectors_[v][row].scales[i] = element < k ? bytes[v * kQuadElements / kTraits.block + i] : 0;
          }
        }
      }
    }
  }

  SHUNT_DEVICE void accumulate(float (&sums)[4]) const {
    if constexpr (Codes::kMayFoldFactors) {
      bool two_factors = false;
#pragma unroll
      for (const auto& rows : vectors_) two_factors |= rows[0].needs_two_factors() || rows[1].needs_two_factors();
      if (!__any_sync(kAllLanes, two_factors)) return multiply<false>(sums);
    }
    multiply<true>(sums);
  }

 private:
  using Codes = CodeVector<kFormat>;
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr int kElements = piece_elements({kFormat});
  static constexpr int kQuadElements = 4 * Codes::kElements;
  static constexpr int kVectors = kElements / kQuadElements;        // of a thread, in each of its rows
  static constexpr int kEights = Codes::kElements / kItemElements;  // vectors of activations for each of those
  static constexpr bool kScalesSums = kTraits.scale == ScaleType::kF32;
  static constexpr int kBlocks = 2;  // independent chains of mmas; with F32 scales, each is one block
  static constexpr int kVectorsPerBlock = kVectors / kBlocks;
  static_assert(!kScalesSums || kElements == kBlocks * kTraits.block);

  template <bool kTwoFactors>
  SHUNT_DEVICE void multiply(float (&sums)[4]) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      float partial[4] = {};
#pragma unroll
      for (int v = block * kVectorsPerBlock; v < (block + 1) * kVectorsPerBlock; ++v) {
#pragma unroll
        for (int step = 0; step < Codes::kSteps; ++step) {
          const auto pair = [&](int row, int index) {
            return vectors_[v][row].template pair<kTwoFactors>(step, index);
          };
          multiply_fragments(partial, {pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)},
                             Codes::partners(activations_[v][step / 2], step));
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = fmaf(partial[i], kScalesSums ? block_scales_[block][i / 2] : 1.0F, sums[i]);
    }
  }

  Codes vectors_[kVectors][2];
  uint4 activations_[kVectors][kEights];
  float block_scales_[kBlocks][2];
};

// Gives lane l the sums of its two rows of weights with members 2 (l % 4) and 2 (l % 4) + 1: x and y for the first row,
// z and w for the second.
SHUNT_DEVICE float4 multiply(const Operands& operands, PieceRange range) {
  float sums[4] = {};
  with_decoded_format(operands.rows[0].weights.format, [&]<shunt_format kFormat> {
    const std::byte* codes[2];
    const std::byte* scales[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& [weights, expert, index] = operands.rows[i];
      codes[i] = weights.row(expert, index);
      scales[i] = weights.scales + expert * weights.scale_expert_stride +
                  not_negative(index) / Format{kFormat}.weight_block_rows() * weights.scale_row_stride;
    }
    const L2Policy policy = L2Policy::evict_first();
#pragma unroll 1
    for (int index = range.first; index < range.end; index += range.step) {
      Piece<kFormat> piece;
      piece.load(codes, scales, operands.activations, operands.k, not_negative(index), policy);
      piece.accumulate(sums);
    }
  });
  return {sums[0], sums[1], sums[2], sums[3]};
}

}  // namespace shunt::cuda::decode
