// A math warp's product of one run of pieces.
#pragma once

#include "cuda/gemm/kernel_format.h"
#include "cuda/moe/decode/shared_memory.cuh"
#include "cuda/moe/decode/slices.cuh"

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
  const std::byte* scales = run.scales[half] + lane_index() / 4 * weights.scale_row_stride;
  return {scales, weights.zero_points != nullptr ? weights.zero_point_of(scales) : nullptr,
          weights.scale_dtype == SHUNT_DTYPE_F16, run.group_shift};
}

// Where the lane's first vector lies in a half of a piece.
template <shunt_format kFormat>
SHUNT_DEVICE int own_codes(const Run& run) {
  if constexpr (Format{kFormat}.is_packed()) return packed_offset(lane_index() / 4, lane_index() % 4, 0);
  return lane_index() / 4 * run.row_step + lane_index() % 4 * kVectorBytes;
}

// Gives lane l the sums of its two rows of weights with the group's rows 2 (l % 4) and 2 (l % 4) + 1: x and y for the
// first half of the tile, z and w for the second. A warp takes part in every round, whether it has a piece or not.
SHUNT_DEVICE float4 multiply(const Parameters& parameters, const Run& run, bool is_up, int rounds, RingCursor& stage) {
  const DecodeParams& layer = parameters.layer;
  SharedMemory& shared = shared_memory();
  const auto release = [&] {
    shared.empty[stage.slot].arrive();
    stage.advance(parameters.stages());
    --rounds;
  };
  float sums[4] = {};
  const auto add_pieces = [&]<shunt_format kFormat, class Product> {
    constexpr int kElements = slice_elements({kFormat});
    constexpr int kSlices = piece_elements({kFormat}) / kElements;
    constexpr int kSliceBytes = kPieceRowBytes / kSlices * Format{kFormat}.band_rows();
    // Each round reads the run anew, which leaves the registers to the slices.
#pragma unroll 1
    for (int piece = run.first; piece < run.end; piece += run.step) {
      const RowScales scales[2] = {own_scales<kFormat>(layer, run, 0), own_scales<kFormat>(layer, run, 1)};
      const std::byte* activations = own_activations(run);
      const int k = run.k;
      SharedAddress codes = shared_address(shared.stages[stage.slot]) + run.codes + own_codes<kFormat>(run);
      int index = not_negative(piece) * kSlices;
#pragma unroll 1
      do {
        const Product slice(scales, activations, k, not_negative(index));
        shared.full[stage.slot].wait(stage.full_parity());
        slice.accumulate({codes, codes + run.half_step}, sums);
        codes += kSliceBytes;
        ++index;
      } while (not_negative(index) % kSlices != 0 && index * kElements < k);
      fence_shared_for_tma();
      release();
    }
  };
  with_format({uniform<shunt_format>(run.format)}, [&]<shunt_format kFormat> {
    if constexpr (kFormat == kernel_format({kFormat})) {
      if constexpr (decoding_activations({kFormat}).id == SHUNT_FORMAT_FP8) {
        if (is_up) return add_pieces.template operator()<kFormat, Fp8Slice<kFormat>>();
      }
      add_pieces.template operator()<kFormat, Slice<kFormat>>();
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
