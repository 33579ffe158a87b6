// A math warpgroup's FP8 mainloop. Each 128 of K is summed on its own, and then scaled into the F32 sums while the
// other warpgroup has the tensor cores. The scaling takes all of that time, so all other work overlaps this warpgroup's
// wgmma.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/scales.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// The products of both operands' scales that a thread needs in one stage; a half is one scale block of B. Unswapped, it
// has two rows of A and both halves. With swap-AB it has one half and a quarter of all rows, which it must fetch
// through the shared memory that wgmma already saturates. Where B has a scale for each row, A's are all there is.
template <shunt_format kFormat, int kRows, bool kSwapAb>
struct ScaleProducts {
  static constexpr int kCount = kSwapAb ? kRows / 4 : 4;

  float values[kCount];

  // The offset of the scale of the thread's first row. The shuffle changes nothing, but it stops ptxas from
  // recomputing the offset between two wgmmas.
  SHUNT_DEVICE static int own_offset() {
    return __shfl_sync(kAllLanes, Fp8TokenScales::offset(Sums<kSwapAb>::row(0)), lane_index());
  }

  SHUNT_DEVICE void load(SharedAddress scales, int own_offset, int warpgroup) {
    const auto of_half = [&](int half) {
      return kHasRowScales<kFormat> ? 1.0F : __uint_as_float(load_shared(scales + Fp8WeightScales::offset(half)));
    };
    const SharedAddress first = scales + own_offset;
    const auto at = [&](int row) { return first + Fp8TokenScales::offset(row) - Fp8TokenScales::offset(0); };
    if constexpr (!kSwapAb) {
      const float halves[2] = {of_half(0), of_half(1)};
      const float rows[2] = {__uint_as_float(load_shared(at(0))), __uint_as_float(load_shared(at(8)))};
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = rows[i % 2] * halves[i / 2];
    } else {
      const float half = of_half(warpgroup);
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        const uint4 four = load_shared_vector(at(i / 4 * kRowQuantum));
        values[i + 0] = __uint_as_float(four.x) * half;
        values[i + 1] = __uint_as_float(four.y) * half;
        values[i + 2] = __uint_as_float(four.z) * half;
        values[i + 3] = __uint_as_float(four.w) * half;
      }
    }
    wgmma::pin<kCount>(values);
  }

  SHUNT_DEVICE float of(int block, int element) const {
    return values[kSwapAb ? element / 4 * 2 + element % 2 : block * 2 + element / 2 % 2];
  }
};

// Where a stage's operands are, and whether they have landed.
template <bool kSwapAb>
struct Fp8Stage {
  wgmma::Operand weights;
  wgmma::Operand tokens;
  bool is_full;

  template <shunt_format kFormat>
  SHUNT_DEVICE Fp8Stage(const Pipeline<kFormat>& pipeline, int warpgroup)
      : weights(pipeline.b_half(Sums<kSwapAb>::half(warpgroup, 0))),
        tokens(pipeline.a_span(0) + (kSwapAb ? 0 : warpgroup * Accumulators::kBlockBytes)),
        is_full(pipeline.is_full()) {
    weights.pin();
    tokens.pin();
  }

  template <class Instruction>
  SHUNT_DEVICE void issue(float* partial, int block, int offset) const {
    constexpr int kBlockBytes = kSwapAb ? Accumulators::kBlockBytes : kHalfN * kSwizzleBytes;
    const uint64_t b = weights.descriptor(block * kBlockBytes + offset);
    const uint64_t a = tokens.descriptor(offset);
    wgmma::issue<Instruction>(partial, offset > 0, kSwapAb ? b : a, kSwapAb ? a : b);
  }
};

template <int kRows, shunt_format kFormat, bool kSwapAb>
  requires(kMainloop<kFormat> == Mainloop::kFp8)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters&, const Job& job, int warpgroup,
                           Sums<kSwapAb>& sums) {
  constexpr int kColumns = kSwapAb ? kRows : kHalfN;  // of a wgmma
  constexpr int kBlocks = Accumulators::kBlocks;
  constexpr int kAtOnce = kRows <= 48 ? kBlocks : 1;  // a short wgmma is mostly latency, and leaves registers over
  using Instruction = typename wgmma::Instructions<kColumns>::Fp8;
  float partials[kAtOnce][kColumns / 2] = {};
  const auto pin_partials = [&] {
#pragma unroll
    for (auto& partial : partials) wgmma::pin<kColumns / 2>(partial);
  };
  sums.template pin<kColumns / 2>();  // or ptxas clears them twice, once for the case of no k-tiles
  const int own_scales = ScaleProducts<kFormat, kRows, kSwapAb>::own_offset();
  Fp8Stage<kSwapAb> stage(pipeline, warpgroup);
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left) {
    const int slot = pipeline.slot();
    ScaleProducts<kFormat, kRows, kSwapAb> scales;
    if (!stage.is_full) pipeline.wait_until_full();
#pragma unroll
    for (int first = 0; first < kBlocks; first += kAtOnce) {
      const bool is_last = first + kAtOnce == kBlocks;
      pin_partials();
      wgmma::begin();
#pragma unroll
      for (int offset = 0; offset < kSwizzleBytes; offset += wgmma::kStepBytes) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) stage.template issue<Instruction>(partials[i], first + i, offset);
      }
      wgmma::commit();
      // Keeps ptxas from moving what follows to where it would hold up a wgmma.
      __syncwarp();
      if (first == 0) scales.load(pipeline.scales(), own_scales, warpgroup);
      if (is_last) {
        pipeline.advance();
        stage = {pipeline, warpgroup};
        __syncwarp();  // likewise what came before; and every lane has read its scales before the release
      }
      wgmma::wait<0>();
      pin_partials();
      if (is_last) pipeline.release(slot);
#pragma unroll
      for (int block = first; block < first + kAtOnce; ++block) {
#pragma unroll
        for (int i = 0; i < kColumns / 2; ++i) {
          sums.blocks[block][i] = fmaf(partials[block - first][i], scales.of(block, i), sums.blocks[block][i]);
        }
      }
    }
  }
}

}  // namespace shunt::cuda::sm90
