// The mainloop for weights that Hopper's tensor cores cannot read. They are wgmma's register operand. Each thread
// dequantises its own to BF16, a batch at a time, while the previous batch is being multiplied.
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
  constexpr int kChunkBytes = kChunkElements * bytes_of(SHUNT_DTYPE_BF16);  // of A
  // The warps meet for each batch, so short tiles spend their spare registers on larger ones.
  constexpr int kAtOnce = kRows <= 64 && kIsPacked<kFormat> ? 2 : 1;
  using Rows = DequantisingRows<kFormat, kAtOnce>;
  const auto issue = [&](const Pipeline<kFormat>& stage, int batch, const typename Rows::Batch& pairs) {
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < 2 * kAtOnce; ++step) {
      const int offset = batch * kAtOnce * kChunkBytes + step * wgmma::kStepBytes;
      const wgmma::Operand tokens(stage.a_span(offset / kSwizzleBytes));
#pragma unroll
      for (int block = 0; block < Accumulators::kBlocks; ++block) {
        const uint32_t* upper = pairs[step / 2][2 * block] + step % 2 * 2;
        const uint32_t* lower = pairs[step / 2][2 * block + 1] + step % 2 * 2;
        wgmma::issue<Instruction>(sums.blocks[block], true, upper[0], lower[0], upper[1], lower[1],
                                  tokens.descriptor(offset % kSwizzleBytes));
      }
    }
    wgmma::commit();
  };

  if (uniform(job.k_tiles.count) == 0) return;
  StageFeed<kFormat> feed(pipeline, parameters, job, half);
  Rows rows(feed, half);
  typename Rows::Batch pairs[2];  // a wgmma reads its registers until it has completed
  rows.widen(0, pairs[0]);
#pragma unroll 1
  do {
    const Pipeline<kFormat> stage = feed.step();
    issue(stage, 0, pairs[0]);
#pragma unroll
    for (int batch = 1; batch < Rows::kBatches; ++batch) {
      if (batch + 1 == Rows::kBatches) feed.wait();
      if (batch > 1) wgmma::wait<1>();
      rows.widen(batch, pairs[batch % 2]);
      issue(stage, batch, pairs[batch % 2]);
    }
    wgmma::wait<1>();
    if (feed.has_next()) rows.widen(0, pairs[0]);
    // ptxas serialises every wgmma of the kernel if register operands stay in flight across the loop's back edge.
    wgmma::wait<0>();
    __syncwarp();
    stage.release(stage.slot());
  } while (feed.has_next());
  feed.finish();
  sums.pin<kRows / 2>();
  sums.multiply_by<kRows / 2>(kSumFactor<kFormat>);
}

}  // namespace shunt::cuda::sm90
