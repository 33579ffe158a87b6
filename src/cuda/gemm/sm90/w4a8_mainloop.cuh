// The mainloop for four-bit weights and FP8 rows. The weights are wgmma's register operand, widened to E4M3. Each
// stage is summed on its own, and then scaled into the F32 sums while the other warpgroup has the tensor cores.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/w4a8_rows.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// `scales` are those of the thread's first rows of A. They are read as they are needed, for want of registers.
template <int kRows>
SHUNT_DEVICE void add_scaled(const float (&partial)[kRows / 2], const Fp8Row (&rows)[2], SharedAddress scales,
                             float* sums) {
#pragma unroll
  for (int first = 0; first < kRows; first += kRowQuantum) {
    const uint4 four = load_shared_vector(scales + first * sizeof(float));
    const uint32_t of_token[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < kRowQuantum / 2; ++i) {
      const int element = first / 2 + i;
      sums[element] =
          fmaf(partial[element] * rows[i / 2 % 2].factor, __uint_as_float(of_token[i / 4 * 2 + i % 2]), sums[element]);
    }
  }
}

template <int kRows, shunt_format kFormat>
  requires(kMainloop<kFormat> == Mainloop::kW4a8)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Fp8FromRegisters;
  constexpr int kBlocks = Accumulators::kBlocks;
  // As far as registers allow, the second block is widened under the first one's wgmma, and even multiplied.
  constexpr bool kWidensAhead = kRows <= 96;
  constexpr bool kMultipliesAhead = kRows <= 48;
  PanelReader<kFormat> panels(parameters, job, half);
  const int codes_offset = PackedRowCodes::offset(Accumulators::column(0, 0));
  const int scales_offset = Fp8TokenScales::offset(Accumulators::row(0));

  float partials[kMultipliesAhead ? kBlocks : 1][kRows / 2] = {};
  sums.pin<kRows / 2>();
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Fp8Row rows[kBlocks][2];
    const auto partial = [&](int block) -> auto& { return partials[kMultipliesAhead ? block : 0]; };
    const auto widen = [&](int block) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        PackedRowCodes codes;
        codes.load(pipeline.b_half(half) + codes_offset,
                   own_row_step(2 * block + i) * Pipeline<kFormat>::kRing.b_row_bytes(), 0);
        rows[block][i] = widen_to_fp8<kFormat>(codes.words, pipeline, panels, 2 * block + i);
#pragma unroll
        for (auto& quads : rows[block][i].quads) wgmma::pin<2>(quads);
      }
    };
    const auto issue = [&](int block) {
      const wgmma::Operand tokens(pipeline.a_span(0));
      const auto& [upper, lower] = rows[block];
      wgmma::pin<kRows / 2>(partial(block));
      wgmma::begin();
#pragma unroll
      for (int chunk = 0; chunk < kStageChunks; ++chunk) {
        wgmma::issue<Instruction>(partial(block), chunk > 0, upper.quads[chunk][0], lower.quads[chunk][0],
                                  upper.quads[chunk][1], lower.quads[chunk][1],
                                  tokens.descriptor(chunk * wgmma::kStepBytes));
      }
      wgmma::commit();
    };
    const auto add = [&](int block) {
      wgmma::pin<kRows / 2>(partial(block));
      add_scaled<kRows>(partial(block), rows[block], pipeline.scales() + scales_offset, sums.blocks[block]);
    };

    pipeline.wait_until_full();
    widen(0);
    issue(0);
    if (kWidensAhead) widen(1);
    if (kMultipliesAhead) issue(1);
    wgmma::wait<0>();
    add(0);
    if (!kWidensAhead) widen(1);
    if (!kMultipliesAhead) {
      issue(1);
      wgmma::wait<0>();
    }
    add(1);
    __syncwarp();
    pipeline.release(pipeline.slot());
    panels.advance(pipeline, left == 1);
  }
  // Past the last column the scales are stale, and the sums that they give must not enter the activations' scale.
  const int columns = job.n - job.columns[half];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      float& sum = sums.blocks[block][i];
      sum = Accumulators::column(block, i) < columns ? sum * (1.0F / kGain<kFormat>) : 0.0F;
    }
  }
}

}  // namespace shunt::cuda::sm90
