// The mainloop for four-bit weights and a few rows, where dequantising is nearly all the work. With mma.sync the warps
// need not keep step, and a thread can take K in any order: it has 32 neighbouring codes, and dequantises them word by
// word.
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/gemm/sm90/dequantising_rows.cuh"

namespace shunt::cuda::sm90 {

template <int kRows, shunt_format kFormat>
SHUNT_DEVICE void stream(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                         Accumulators& sums) {
  using Codes = CodeVector<kFormat>;
  constexpr int kOctets = kRows / 8;  // of A's rows
  constexpr int kRowBytes = Pipeline<kFormat>::kRing.b_row_bytes();
  const int quarter = lane_index() % 4;
  const int first_row = Accumulators::column(0, 0);
  const int codes_offset = kIsPacked<kFormat> ? packed_offset(first_row, quarter, kRowBytes)
                                              : RowCodes<4>::offset(first_row) ^ quarter * kVectorBytes;
  const int tokens_offset = lane_index() / 4 * kSwizzleBytes + (quarter % 2 * 4 ^ lane_index() / 4) * kVectorBytes;
  if (uniform(job.k_tiles.count) == 0) return;
  StageFeed<kFormat> feed(pipeline, parameters, job, half);
  CodeScales<kFormat> scales[kOwnRows];
  Codes rows[kOwnRows];
  const auto load_scales = [&] {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) scales[i] = feed.scales(i);
  };
  const auto load_block = [&](int block) {
#pragma unroll
    for (int i = 2 * block; i < 2 * block + 2; ++i) {
      rows[i] = Codes(load_shared_vector(feed.ahead().b_half(half) + codes_offset + own_row_step(i) * kRowBytes));
    }
  };

  load_scales();
  load_block(0);
  load_block(1);
  bool is_long = any_needs_long_form(scales);
  SharedAddress tokens_span = feed.ahead().a_span(quarter / 2);
  int slot = feed.step().slot();
#pragma unroll 1
  for (bool has_more = true; has_more;) {
    feed.wait();
    has_more = feed.has_next();
    with_form<kFormat>(is_long, [&]<bool kIsLong> {
      uint4 tokens[Codes::kWords][kOctets];
#pragma unroll
      for (int i = 0; i < Codes::kWords * kOctets; ++i) {
        const int word = i / kOctets;
        tokens[word][i % kOctets] =
            load_shared_vector(tokens_span + (tokens_offset ^ word * kVectorBytes) + i % kOctets * 8 * kSwizzleBytes);
      }
      const CodeScales<kFormat> own[kOwnRows] = {scales[0], scales[1], scales[2], scales[3]};
      load_scales();
#pragma unroll
      for (int block = 0; block < Accumulators::kBlocks; ++block) {
#pragma unroll
        for (int step = 0; step < Codes::kSteps; ++step) {
          const uint4 weights = Codes::template fragments<kIsLong>(rows + 2 * block, own + 2 * block, step);
#pragma unroll
          for (int octet = 0; octet < kOctets; ++octet) {
            multiply_fragments(sums.blocks[block] + 4 * octet, weights, Codes::partners(tokens[step / 2][octet], step));
          }
        }
        load_block(block);
      }
      is_long = any_needs_long_form(scales);
      tokens_span = feed.ahead().a_span(quarter / 2);
      const int next = feed.step().slot();
      // The release follows the mmas, which have used the loads. TMA's next write could overtake an unused one.
      sums.pin<kRows / 2>();
      __syncwarp();
      pipeline.release(slot);
      slot = next;
    });
  }
  feed.finish();
  sums.multiply_by<kRows / 2>(kSumFactor<kFormat>);
}

}  // namespace shunt::cuda::sm90
