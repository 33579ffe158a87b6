// The mainloop for four-bit weights and a few rows, where dequantising is nearly all the work. With mma.sync the warps
// need not keep step, and a thread can take K in any order: it has 32 neighbouring codes, and dequantises them word by
// word.
#pragma once

#include "cuda/gemm/sm90/dequantising_rows.cuh"
#include "cuda/ptx/tma.cuh"

namespace shunt::cuda::sm90 {

// A thread's quarter of one row of a stage of B.
template <shunt_format kFormat>
SHUNT_DEVICE void load_quarter(CodeVector<kFormat>& quarter, SharedAddress codes, const Pipeline<kFormat>& pipeline,
                               const PanelReader<kFormat>& panel, int row) {
  constexpr int kScales = CodeVector<kFormat>::kScales;
  const SharedAddress scales = panel.address(pipeline, row);
  quarter.set_codes(load_shared_vector(codes));
  if constexpr (kIsInt4<kFormat>) panel.load_group(pipeline, row, lane_index() % 4, quarter.group);
#pragma unroll
  for (int i = 0; i < kScales; ++i) quarter.scales[i] = load_shared_byte(scales + lane_index() % 4 * kScales + i);
}

template <int kRows, shunt_format kFormat>
SHUNT_DEVICE void stream(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                         Accumulators& sums) {
  using Codes = CodeVector<kFormat>;
  constexpr int kOctets = kRows / 8;  // of A's rows
  const int quarter = lane_index() % 4;
  const int first_row = Accumulators::column(0, 0);
  const int codes_offset = kIsPacked<kFormat>
                               ? packed_offset(first_row, quarter, Pipeline<kFormat>::kRing.b_row_bytes())
                               : RowCodes<4>::offset(first_row) ^ quarter * kVectorBytes;
  PanelReader<kFormat> scales(parameters, job, half);
  const int tokens_offset = lane_index() / 4 * kSwizzleBytes + (quarter % 2 * 4 ^ lane_index() / 4) * kVectorBytes;

#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Codes rows[kOwnRows];
    uint4 tokens[Codes::kWords][kOctets];
    bool two_factors = false;
    pipeline.wait_until_full();
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      load_quarter(rows[i],
                   pipeline.b_half(half) + codes_offset + own_row_step(i) * Pipeline<kFormat>::kRing.b_row_bytes(),
                   pipeline, scales, i);
      two_factors |= rows[i].needs_two_factors();
    }
#pragma unroll
    for (int word = 0; word < Codes::kWords; ++word) {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        tokens[word][octet] = load_shared_vector(pipeline.a_span(quarter / 2) + (tokens_offset ^ word * kVectorBytes) +
                                                 octet * 8 * kSwizzleBytes);
      }
    }
    // Nothing has used these loads yet, and TMA's next write could overtake them.
    fence_shared_for_tma();
    __syncwarp();
    pipeline.release(pipeline.slot());
    scales.advance(pipeline, left == 1);

    const auto accumulate = [&]<bool kTwoFactors> {
#pragma unroll
      for (int step = 0; step < 2 * Codes::kWords; ++step) {
#pragma unroll
        for (int block = 0; block < Accumulators::kBlocks; ++block) {
          const auto pair = [&](int row, int index) {
            return rows[2 * block + row].template pair<kTwoFactors>(step, index);
          };
          const uint4 weights{pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)};
#pragma unroll
          for (int octet = 0; octet < kOctets; ++octet) {
            multiply_fragments(sums.blocks[block] + 4 * octet, weights, Codes::partners(tokens[step / 2][octet], step));
          }
        }
      }
    };
    if (!Codes::kMayFoldFactors || __any_sync(kAllLanes, two_factors)) {
      accumulate.template operator()<true>();
    } else {
      accumulate.template operator()<false>();
    }
  }
}

}  // namespace shunt::cuda::sm90
