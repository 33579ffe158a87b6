// A math warp's product of one run of pieces.
#pragma once

#include "cuda/gemm/kernel_format.h"
#include "cuda/moe/decode/pieces.cuh"
#include "cuda/moe/decode/shared_memory.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

SHUNT_DEVICE float round_to_bf16(float value) {
  return unpack_pair<SHUNT_DTYPE_BF16>(pack_pair<SHUNT_DTYPE_BF16>(value, 0.0F)).x;
}

// The quad's row of the group, or null.
SHUNT_DEVICE const std::byte* own_activations(const Run& run) {
  const int quad = lane_index() / 4;
  return quad < run.size ? run.activations + uint64_t{byte_of(run.sources, quad)} * run.activations_stride : nullptr;
}

template <shunt_format kFormat>
SHUNT_DEVICE RowScales own_scales(const DecodeParams& layer, const Run& run, int half) {
  if constexpr (Format{kFormat}.weight_block_rows() >= kHalfRows) return {run.scales[half]};
  const Weights& weights = layer.experts[run.set].matrices[run.matrices[half]];
  return RowScales::of(weights, run.scales[half] + lane_index() / 4 * weights.scale_row_stride, run.group_shift);
}

// Where the lane's first vector lies in a half of a piece.
template <shunt_format kFormat>
SHUNT_DEVICE int own_codes(const Run& run) {
  if constexpr (Format{kFormat}.is_packed()) return packed_offset(lane_index() / 4, lane_index() % 4, 0);
  return lane_index() / 4 * run.row_step + lane_index() % 4 * kVectorBytes;
}

// Gives lane l the sums of its two rows of weights with the group's rows 2 (l % 4) and 2 (l % 4) + 1: x and y for the
// first half of the tile, z and w for the second. A warp takes part in every round, whether it has a piece or not.
SHUNT_DEVICE float4 multiply(const DecodeParams& layer, const Run& run, bool is_up, int rounds, RingCursor& stage) {
  SharedMemory& shared = shared_memory();
  const auto release = [&] {
    shared.empty[stage.slot].arrive();
    stage.advance(kStages);
    --rounds;
  };
  float sums[4] = {};
  const auto add_pieces = [&]<shunt_format kFormat, class Product> {
  // Each round reads the run anew, which leaves the registers to the piece.
#pragma unroll 1
    for (int index = run.first; index < run.end; index += run.step) {
      Product piece({own_scales<kFormat>(layer, run, 0), own_scales<kFormat>(layer, run, 1)}, own_activations(run),
                    run.k, not_negative(index));
      const SharedAddress codes = shared_address(shared.stages[stage.slot]) + run.codes + own_codes<kFormat>(run);
      shared.full[stage.slot].wait(stage.full_parity());
      piece.accumulate({codes, codes + run.half_step}, sums);
      fence_shared_for_tma();
      release();
    }
  };
  with_format({uniform<shunt_format>(run.format)}, [&]<shunt_format kFormat> {
    if constexpr (kFormat == kernel_format({kFormat})) {
      if constexpr (decoding_activations({kFormat}).id == SHUNT_FORMAT_FP8) {
        if (is_up) return add_pieces.template operator()<kFormat, Fp8Piece<kFormat>>();
      }
      add_pieces.template operator()<kFormat, Piece<kFormat>>();
    }
  });
#pragma unroll 1
  while (rounds > 0) {
    shared.full[stage.slot].wait(stage.full_parity());
    release();
  }
  return {sums[0], sums[1], sums[2], sums[3]};
}

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
