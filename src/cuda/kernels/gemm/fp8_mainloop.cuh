// A math warpgroup's walk along K in FP8. Each 128 of K is summed on its own, then scaled into the F32 sums; meanwhile
// the other warpgroup has the tensor cores. That leaves no time for anything else, so all else is done under a wgmma.
#pragma once

#include "cuda/kernels/gemm/accumulators.cuh"
#include "cuda/kernels/gemm/scales.cuh"
#include "cuda/kernels/hardware/wgmma.cuh"

namespace shunt::cuda::gemm {

// The scales of a thread's rows of A in one stage. Upright it has four rows; swapped, a quarter of them all, which it
// must fetch through the shared memory that wgmma already saturates.
template <int kRows, bool kUpright>
struct RowScales {
  static constexpr int kCount = kUpright ? 4 : kRows / 4;

  float values[kCount];

  SHUNT_DEVICE void load(SharedAddress scales) {
    const SharedAddress first = scales + Fp8TokenScales::offset(Sums<kUpright>::row(0, 0));
    const auto at = [&](int row) { return first + Fp8TokenScales::offset(row) - Fp8TokenScales::offset(0); };
#pragma unroll
    for (int i = 0; i < kCount; i += kUpright ? 1 : 4) {
      if constexpr (kUpright) {
        values[i] = __uint_as_float(load_shared(at(i / 2 * wgmma::kM + i % 2 * 8)));
      } else {
        const uint4 four = load_shared_vector(at(i / 4 * kRowQuantum));
        values[i + 0] = __uint_as_float(four.x);
        values[i + 1] = __uint_as_float(four.y);
        values[i + 2] = __uint_as_float(four.z);
        values[i + 3] = __uint_as_float(four.w);
      }
    }
  }

  SHUNT_DEVICE float of(int block, int element) const {
    return values[kUpright ? block * 2 + element / 2 % 2 : element / 4 * 2 + element % 2];
  }
};

// Where a stage's operands are, and whether they have landed.
struct Fp8Stage {
  wgmma::Operand weights;
  wgmma::Operand tokens;
  bool is_full;

  SHUNT_DEVICE Fp8Stage(const Pipeline<SHUNT_FORMAT_FP8>& pipeline, int half)
      : weights(pipeline.b_half(half)), tokens(pipeline.a_span(0)), is_full(pipeline.is_full()) {
    weights.pin();
    tokens.pin();
  }
};

template <int kRows, bool kUpright>
SHUNT_DEVICE void multiply(Pipeline<SHUNT_FORMAT_FP8>& pipeline, const Parameters&, const Job& job, int half,
                           Sums<kUpright>& sums) {
  constexpr int kColumns = kUpright ? kHalfN : kRows;  // of a wgmma
  constexpr int kLastBlock = Accumulators::kBlocks - 1;
  using Instruction = typename wgmma::Instructions<kColumns>::Fp8;
  float partial[kColumns / 2] = {};
  Fp8Stage stage(pipeline, half);
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left) {
    const wgmma::Operand along_m = kUpright ? stage.tokens : stage.weights;
    const wgmma::Operand along_n = kUpright ? stage.weights : stage.tokens;
    const int slot = pipeline.slot();
    RowScales<kRows, kUpright> scales;
    if (!stage.is_full) pipeline.wait_until_full();
#pragma unroll
    for (int block = 0; block <= kLastBlock; ++block) {
      wgmma::pin<kColumns / 2>(partial);
      wgmma::begin();
#pragma unroll
      for (int step = 0; step < kSwizzleBytes / wgmma::kStepBytes; ++step) {
        const int offset = step * wgmma::kStepBytes;
        wgmma::issue<Instruction>(partial, step > 0, along_m.descriptor(block * Accumulators::kBlockBytes + offset),
                                  along_n.descriptor(offset));
      }
      wgmma::commit();
      // Keeps ptxas from moving what follows to where it would hold up a wgmma. The second also puts every lane's reads
      // of the scales before the release.
      __syncwarp();
      if (block == 0) {
        // A half is one scale block of B.
        const float weight_scale = __uint_as_float(load_shared(pipeline.scales() + Fp8WeightScales::offset(half)));
        scales.load(pipeline.scales());
#pragma unroll
        for (float& scale : scales.values) scale *= weight_scale;
        wgmma::pin<scales.kCount>(scales.values);
      } else {
        pipeline.advance();
        stage = Fp8Stage(pipeline, half);
      }
      wgmma::wait<0>();
      wgmma::pin<kColumns / 2>(partial);
      if (block == kLastBlock) pipeline.release(slot);
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        sums.blocks[block][i] = fmaf(partial[i], scales.of(block, i), sums.blocks[block][i]);
      }
    }
  }
}

}  // namespace shunt::cuda::gemm
