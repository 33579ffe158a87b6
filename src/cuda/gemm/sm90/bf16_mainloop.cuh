// A math warpgroup's BF16 mainloop, for a tile of kRows rows.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// One stage's products stay in flight while the next stage's are issued. Unswapped, one wgmma spans both halves of B,
// and reads a sixth less of the shared memory that TMA is also writing.
template <int kRows, bool kSwapAb>
SHUNT_DEVICE void multiply(Pipeline<SHUNT_FORMAT_BF16>& pipeline, const Parameters&, const Job& job, int warpgroup,
                           Sums<kSwapAb>& sums) {
  using Instruction = typename wgmma::Instructions<kSwapAb ? kRows : kTileN>::Bf16;
  int in_flight = -1;
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    const wgmma::Operand weights(pipeline.b_half(sums.half(warpgroup, 0)));
    const wgmma::Operand tokens(pipeline.a_span(0) + (kSwapAb ? 0 : warpgroup * sums.kBlockBytes));
    pipeline.wait_until_full();
    wgmma::begin();
#pragma unroll
    for (int offset = 0; offset < kSwizzleBytes; offset += wgmma::kStepBytes) {
      if constexpr (!kSwapAb) {
        // The two blocks are adjacent, and serve as one.
        wgmma::issue<Instruction>(&sums.blocks[0][0], true, tokens.descriptor(offset), weights.descriptor(offset));
      } else {
#pragma unroll
        for (int block = 0; block < sums.kBlocks; ++block) {
          wgmma::issue<Instruction>(sums.blocks[block], true, weights.descriptor(block * sums.kBlockBytes + offset),
                                    tokens.descriptor(offset));
        }
      }
    }
    wgmma::commit();
    wgmma::wait<1>();
    if (in_flight >= 0) pipeline.release(in_flight);
    in_flight = pipeline.slot();
  }
  wgmma::wait<0>();
  if (in_flight >= 0) pipeline.release(in_flight);
  sums.template pin<kRows / 2>();
}

}  // namespace shunt::cuda::sm90
