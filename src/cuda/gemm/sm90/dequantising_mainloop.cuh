// The mainloop for weights that Hopper's tensor cores cannot read. They are wgmma's register operand. Each thread
// dequantises its own to BF16, 32 of K at a time, while the previous 32 are being multiplied.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/dequantising_rows.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

template <int kRows, shunt_format kFormat>
  requires(kMainloop<kFormat> == Mainloop::kDequantising)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Bf16FromRegisters;
  using Row = DequantisingRow<kFormat>;
  constexpr int kChunks = tile_k({kFormat}) / kChunkElements;
  constexpr int kChunkBytes = kChunkElements * bytes_of(SHUNT_DTYPE_BF16);  // of A
  const int first_row = Accumulators::column(0, 0);
  PanelReader<kFormat> scales(parameters, job, half);

  uint32_t pairs[2][kOwnRows][kChunkPairs];  // a wgmma reads its registers until it has completed
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Row rows[kOwnRows];
    SharedAddress first[1] = {pipeline.b_half(half) + CodesOf<kFormat>::offset(first_row)};
    wgmma::pin<1>(first);  // or each address would be worked out anew
    const auto load_chunk = [&](int chunk) {
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        rows[i].codes.load(first[0], own_row_step(i) * Pipeline<kFormat>::kRing.b_row_bytes(), chunk);
        rows[i].load_chunk_scale(pipeline, scales, i, chunk);
      }
    };
    pipeline.wait_until_full();
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) rows[i].load_scales(pipeline, scales, i);
    load_chunk(0);
    const bool two_factors = Row::need_two_factors(rows, scales);
    if (two_factors) [[unlikely]] {
#pragma unroll
      for (Row& row : rows) row.split_scales();
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      auto& own = pairs[chunk % 2];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) rows[i].widen(chunk, own[i]);
      if (chunk + 1 < kChunks) load_chunk(chunk + 1);
      if (two_factors) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) rows[i].template finish<true>(chunk, own[i]);
      } else {
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) rows[i].template finish<false>(chunk, own[i]);
      }
#pragma unroll
      for (auto& row : own) wgmma::pin<kChunkPairs>(row);
      const wgmma::Operand tokens(pipeline.a_span(chunk * kChunkBytes / kSwizzleBytes));
      wgmma::begin();
#pragma unroll
      for (int step = 0; step < 2; ++step) {
#pragma unroll
        for (int block = 0; block < Accumulators::kBlocks; ++block) {
          const uint32_t* upper = own[2 * block] + 2 * step;
          const uint32_t* lower = own[2 * block + 1] + 2 * step;
          wgmma::issue<Instruction>(sums.blocks[block], true, upper[0], lower[0], upper[1], lower[1],
                                    tokens.descriptor(chunk * kChunkBytes % kSwizzleBytes + step * wgmma::kStepBytes));
        }
      }
      wgmma::commit();
      wgmma::wait<1>();
    }
    // ptxas serialises every wgmma of the kernel if register operands stay in flight across the loop's back edge.
    wgmma::wait<0>();
    __syncwarp();
    pipeline.release(pipeline.slot());
    scales.advance(pipeline, left == 1);
  }
  sums.pin<kRows / 2>();
}

}  // namespace shunt::cuda::sm90
