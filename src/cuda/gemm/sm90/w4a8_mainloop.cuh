// The mainloop for four-bit weights and FP8 rows. The weights are wgmma's register operand. A warpgroup widens a block
// of a stage to E4M3, multiplies it, and scales the product into the F32 sums. The other warpgroup has the tensor cores
// during the first and the last of these, and all that is left overlaps the second.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/w4a8_rows.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// A thread's two rows of the next block, as they come from a stage.
template <shunt_format kFormat>
struct W4a8Codes {
  PackedRowCodes rows[2];
  Fp8Widener<kFormat> wideners[2] = {};
  bool has_common_scale;

  SHUNT_DEVICE void load(const StageFeed<kFormat>& feed, int offset, int block, const CommonScale<kFormat>& common) {
    const CodeScales<kFormat> scales[2] = {feed.scales(2 * block), feed.scales(2 * block + 1)};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      rows[i].load(feed.ahead().stage() + offset, own_row_step(2 * block + i) * Pipeline<kFormat>::kRing.b_row_bytes(),
                   0);
    }
    has_common_scale = common.prepare(scales, wideners);
  }
};

// The product of one block, which is in flight from the constructor until it is added.
template <int kRows, shunt_format kFormat>
class W4a8Product {
 public:
  SHUNT_DEVICE W4a8Product(const W4a8Codes<kFormat>& codes, const wgmma::Operand& tokens, float (&partial)[kRows / 2])
      : partial_(partial), has_common_scale_(codes.has_common_scale) {
    Fp8Quads quads[kStageChunks][2];
    if (has_common_scale_) [[likely]] {
      widen<CommonScale<kFormat>::kExists>(codes, quads);
    } else {
      widen<false>(codes, quads);
    }
#pragma unroll
    for (int i = 0; i < 2 * kStageChunks; ++i) wgmma::pin<2>(quads[i / 2][i % 2]);
    wgmma::pin<kRows / 2>(partial);
    wgmma::begin();
#pragma unroll
    for (int chunk = 0; chunk < kStageChunks; ++chunk) {
      const auto& [upper, lower] = quads[chunk];
      wgmma::issue<typename wgmma::Instructions<kRows>::Fp8FromRegisters>(
          partial, chunk > 0, upper[0], lower[0], upper[1], lower[1], tokens.descriptor(chunk * wgmma::kStepBytes));
    }
    wgmma::commit();
  }

  // `scales` are those of the thread's first rows of A. A tall tile has no registers for them until the wgmmas end.
  SHUNT_DEVICE void add_to(float* sums, SharedAddress scales) const {
    constexpr int kQuanta = kRows / kRowQuantum;
    constexpr int kEarly = smaller(kQuanta, 3 * (kMaxTileM - kRows) / kRowQuantum);
    constexpr int kAhead = kEarly + 4;
    uint4 of_tokens[kQuanta];
    const auto load = [&](int first, int end) {
#pragma unroll
      for (int i = first; i < smaller(end, kQuanta); ++i) {
        of_tokens[i] = load_shared_vector(scales + i * kRowQuantum * sizeof(float));
      }
    };
    load(0, kEarly);
    wgmma::wait<0>();
    wgmma::pin<kRows / 2>(partial_);
    load(kEarly, kAhead);
    if (!has_common_scale_) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) partial_[i] *= factors_[i / 2 % 2];
    }
#pragma unroll
    for (int quantum = 0; quantum < kQuanta; ++quantum) {
      const auto [a, b, c, d] = of_tokens[quantum];
      const uint32_t four[4] = {a, b, c, d};
#pragma unroll
      for (int i = 0; i < kRowQuantum / 2; ++i) {
        const int element = quantum * kRowQuantum / 2 + i;
        sums[element] = fmaf(partial_[element], __uint_as_float(four[i / 4 * 2 + i % 2]), sums[element]);
      }
      load(quantum + kAhead, quantum + kAhead + 1);
    }
  }

 private:
  template <bool kIsCommon>
  SHUNT_DEVICE void widen(const W4a8Codes<kFormat>& codes, Fp8Quads (&quads)[kStageChunks][2]) {
#pragma unroll
    for (int i = 0; i < 2 * kStageChunks; ++i) {
      const int chunk = i / 2;
      const int row = i % 2;
      if constexpr (kIsCommon) {
        codes.wideners[row].widen_nonzero(codes.rows[row].words[chunk], chunk, quads[chunk][row]);
      } else {
        codes.wideners[row].widen(codes.rows[row].words[chunk], chunk, quads[chunk][row]);
      }
      factors_[row] = codes.wideners[row].factor;
    }
  }

  float (&partial_)[kRows / 2];
  bool has_common_scale_;
  float factors_[2];  // of the two rows, unless it has
};

template <int kRows, shunt_format kFormat>
  requires(kMainloop<kFormat> == Mainloop::kW4a8)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  if (uniform(job.k_tiles.count) == 0) return;
  const int codes_offset = half * pipeline.kRing.half_bytes() + PackedRowCodes::offset(Accumulators::column(0, 0));
  const int scales_offset = Fp8TokenScales::offset(Accumulators::row(0));
  StageFeed<kFormat> feed(pipeline, parameters, job, half);
  const CommonScale<kFormat> common(feed);
  W4a8Codes<kFormat> codes;
  codes.load(feed, codes_offset, 0, common);
  float partial[kRows / 2] = {};
  sums.pin<kRows / 2>();
#pragma unroll 1
  do {
    const wgmma::Operand tokens(feed.ahead().a_span(0));
    const W4a8Product<kRows, kFormat> first(codes, tokens, partial);
    codes.load(feed, codes_offset, 1, common);
    const Pipeline<kFormat> stage = feed.step();
    first.add_to(sums.blocks[0], stage.scales() + scales_offset);

    const W4a8Product<kRows, kFormat> second(codes, tokens, partial);
    feed.wait();
    codes.load(feed, codes_offset, 0, common);
    second.add_to(sums.blocks[1], stage.scales() + scales_offset);
    __syncwarp();
    stage.release(stage.slot());
  } while (feed.has_next());
  feed.finish();
  // Past the last column the scales are stale, and the sums that they give must not enter the activations' scale.
  const int columns = job.n - job.columns[half];
#pragma unroll
  for (int block = 0; block < Accumulators::kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      float& sum = sums.blocks[block][i];
      sum = Accumulators::column(block, i) < columns ? sum * (common.unit() / kGain<kFormat>) : 0.0F;
    }
  }
}

}  // namespace shunt::cuda::sm90
