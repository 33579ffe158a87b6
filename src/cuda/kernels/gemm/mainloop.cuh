// A math warpgroup's walk along K, for a tile of kRows rows, in the two formats that the tensor cores take as stored.
#pragma once

#include "cuda/kernels/gemm/accumulators.cuh"
#include "cuda/kernels/gemm/scales.cuh"
#include "cuda/kernels/hardware/wgmma.cuh"

namespace shunt::cuda::gemm {

constexpr int kBlockBytes = wgmma::kM * kSwizzleBytes;

// One stage's products stay in flight while the next stage's are issued.
template <int kRows>
SHUNT_DEVICE void multiply(Pipeline<SHUNT_FORMAT_BF16>& pipeline, const Parameters&, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Bf16;
  int in_flight = -1;
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    const wgmma::Operand weights(pipeline.b_half(half));
    const wgmma::Operand tokens(pipeline.a_span(0));
    pipeline.wait_until_full();
    wgmma::begin();
#pragma unroll
    for (int offset = 0; offset < kSwizzleBytes; offset += wgmma::kStepBytes) {
#pragma unroll
      for (int block = 0; block < Accumulators::kBlocks; ++block) {
        wgmma::issue<Instruction>(sums.blocks[block], true, weights.descriptor(block * kBlockBytes + offset),
                                  tokens.descriptor(offset));
      }
    }
    wgmma::commit();
    wgmma::wait<1>();
    if (in_flight >= 0) pipeline.release(in_flight);
    in_flight = pipeline.slot();
  }
  wgmma::wait<0>();
  if (in_flight >= 0) pipeline.release(in_flight);
  wgmma::pin<kRows / 2>(sums.blocks[0]);
  wgmma::pin<kRows / 2>(sums.blocks[1]);
}

// The warpgroups issue their wgmmas in turn. Left alone they share the tensor cores, finish together, and then both
// scale their sums while the tensor cores idle.
#ifndef TURNS
#define TURNS true
#endif
template <bool kEnabled>
struct Turns {
  static constexpr int kFirstBarrier = 3;  // the epilogues have 1 and 2

  int half;

  SHUNT_DEVICE void open() const {
    if (half == 1) pass();
  }
  SHUNT_DEVICE void take() const {
    if constexpr (kEnabled && TURNS) sync_threads(kFirstBarrier + half, kMathThreads);
  }
  SHUNT_DEVICE void pass() const {
    if constexpr (kEnabled && TURNS) arrive_threads(kFirstBarrier + (half ^ 1), kMathThreads);
  }
};

constexpr int kLeastRowsInTurn = 64;  // shorter tiles leave the tensor cores idle anyway

// Each 128 of K is summed on its own, then scaled into the F32 sums; meanwhile the other warpgroup has the tensor
// cores. A half is one scale block of B, so the products of the scales serve both its blocks, and are formed under a
// wgmma.
template <int kRows>
SHUNT_DEVICE void multiply(Pipeline<SHUNT_FORMAT_FP8>& pipeline, const Parameters&, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Fp8;
  const Turns<kRows >= kLeastRowsInTurn> turns{half};
  float partial[kRows / 2] = {};
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    const wgmma::Operand weights(pipeline.b_half(half));
    const wgmma::Operand tokens(pipeline.a_span(0));
    float scales[kRows / 4];
    pipeline.wait_until_full();
#pragma unroll
    for (int block = 0; block < Accumulators::kBlocks; ++block) {
      turns.take();
      wgmma::pin<kRows / 2>(partial);
      wgmma::begin();
#pragma unroll
      for (int step = 0; step < kSwizzleBytes / wgmma::kStepBytes; ++step) {
        const int offset = step * wgmma::kStepBytes;
        wgmma::issue<Instruction>(partial, step > 0, weights.descriptor(block * kBlockBytes + offset),
                                  tokens.descriptor(offset));
        // The warp barriers keep ptxas from moving the loads and products to where they would hold up a wgmma.
        if (block == 0 && step == 0) {
          __syncwarp();
          const SharedAddress a_scales = pipeline.scales() + Fp8TokenScales::offset(Accumulators::row(0, 0));
#pragma unroll
          for (int quantum = 0; quantum < kRows / kRowQuantum; ++quantum) {
            const uint4 four = load_shared_vector(a_scales + quantum * kRowQuantum * sizeof(float));
            scales[4 * quantum + 0] = __uint_as_float(four.x);
            scales[4 * quantum + 1] = __uint_as_float(four.y);
            scales[4 * quantum + 2] = __uint_as_float(four.z);
            scales[4 * quantum + 3] = __uint_as_float(four.w);
          }
        }
        if (block == 0 && step == 1) {
          __syncwarp();
          const float b_scale = __uint_as_float(load_shared(pipeline.scales() + Fp8WeightScales::offset(half)));
#pragma unroll
          for (float& scale : scales) scale *= b_scale;
        }
      }
      wgmma::commit();
      turns.pass();
      if (block == 0) wgmma::pin<kRows / 4>(scales);
      wgmma::wait<0>();
      wgmma::pin<kRows / 2>(partial);
      if (block == Accumulators::kBlocks - 1) pipeline.release(pipeline.slot());
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        sums.blocks[block][i] = fmaf(partial[i], scales[i / 4 * 2 + i % 2], sums.blocks[block][i]);
      }
    }
  }
}

// The same for a full tile, with the operands upright. A thread then has four rows of A and not 32, so it fetches few
// scales through the shared memory that wgmma already saturates.
SHUNT_DEVICE void multiply_upright(Pipeline<SHUNT_FORMAT_FP8>& pipeline, const Job& job, int half,
                                   UprightAccumulators& sums) {
  using Sums = UprightAccumulators;
  using Instruction = wgmma::Instructions<kHalfN>::Fp8;
  const Turns<true> turns{half};
  float partial[Sums::kPerBlock] = {};
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    const wgmma::Operand weights(pipeline.b_half(half));
    const wgmma::Operand tokens(pipeline.a_span(0));
    const SharedAddress a_scales = pipeline.scales() + Fp8TokenScales::offset(Sums::row(0, 0));
    pipeline.wait_until_full();
    const float b_scale = __uint_as_float(load_shared(pipeline.scales() + Fp8WeightScales::offset(half)));
    float scales[Sums::kBlocks][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = Fp8TokenScales::offset(i / 2 * wgmma::kM + i % 2 * 8) - Fp8TokenScales::offset(0);
      scales[i / 2][i % 2] = __uint_as_float(load_shared(a_scales + offset)) * b_scale;
    }
#pragma unroll
    for (int block = 0; block < Sums::kBlocks; ++block) {
      turns.take();
      wgmma::pin<Sums::kPerBlock>(partial);
      wgmma::begin();
#pragma unroll
      for (int offset = 0; offset < kSwizzleBytes; offset += wgmma::kStepBytes) {
        wgmma::issue<Instruction>(partial, offset > 0, tokens.descriptor(block * kBlockBytes + offset),
                                  weights.descriptor(offset));
      }
      wgmma::commit();
      turns.pass();
      wgmma::wait<0>();
      wgmma::pin<Sums::kPerBlock>(partial);
      if (block == Sums::kBlocks - 1) pipeline.release(pipeline.slot());
#pragma unroll
      for (int i = 0; i < Sums::kPerBlock; ++i) {
        sums.blocks[block][i] = fmaf(partial[i], scales[block][i / 2 % 2], sums.blocks[block][i]);
      }
    }
  }
}

}  // namespace shunt::cuda::gemm
