// The mainloop for four-bit weights and FP8 rows. The weights are wgmma's register operand, widened to E4M3 while the
// previous block is being multiplied. Each block of a stage is summed on its own, and then scaled into the F32 sums
// while the other warpgroup has the tensor cores.
#pragma once

#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/w4a8_rows.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// A thread's two rows of one block of a stage of B.
template <shunt_format kFormat>
class W4a8Block {
 public:
  // `codes` is where the thread's first row of the stage lies.
  SHUNT_DEVICE void load(SharedAddress codes, int block) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      codes_[i].load(codes, own_row_step(2 * block + i) * Pipeline<kFormat>::kRing.b_row_bytes(), 0);
    }
  }

  SHUNT_DEVICE void widen(const Fp8Widener<kFormat>* wideners, bool has_common_scale) {
    has_common_scale_ = has_common_scale;
    if (has_common_scale) [[likely]] {
      widen_rows<CommonScale<kFormat>::kExists>(wideners);
    } else {
      widen_rows<false>(wideners);
    }
#pragma unroll
    for (int i = 0; i < 2 * kStageChunks; ++i) wgmma::pin<2>(quads_[i / 2][i % 2]);
  }

  template <int kRows>
  SHUNT_DEVICE void issue(const wgmma::Operand& tokens, float (&partial)[kRows / 2]) const {
    wgmma::pin<kRows / 2>(partial);
    wgmma::begin();
#pragma unroll
    for (int chunk = 0; chunk < kStageChunks; ++chunk) {
      const auto& [upper, lower] = quads_[chunk];
      wgmma::issue<typename wgmma::Instructions<kRows>::Fp8FromRegisters>(
          partial, chunk > 0, upper[0], lower[0], upper[1], lower[1], tokens.descriptor(chunk * wgmma::kStepBytes));
    }
    wgmma::commit();
  }

  // `scales` are those of the thread's first rows of A. There are registers to read only the first few ahead.
  template <int kRows>
  SHUNT_DEVICE void add(float (&partial)[kRows / 2], SharedAddress scales, float* sums) const {
    constexpr int kQuanta = kRows / kRowQuantum;
    constexpr int kAhead = kRows <= kMostPipelinedW4a8Rows ? 4 : 1;
    uint4 of_tokens[kQuanta];
    const auto load = [&](int quantum) {
      if (quantum < kQuanta) of_tokens[quantum] = load_shared_vector(scales + quantum * kRowQuantum * sizeof(float));
    };
#pragma unroll
    for (int quantum = 0; quantum < kAhead; ++quantum) load(quantum);
    wgmma::wait<0>();
    wgmma::pin<kRows / 2>(partial);
    if (!has_common_scale_) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) partial[i] *= factors_[i / 2 % 2];
    }
#pragma unroll
    for (int quantum = 0; quantum < kQuanta; ++quantum) {
      const auto [a, b, c, d] = of_tokens[quantum];
      const uint32_t four[4] = {a, b, c, d};
#pragma unroll
      for (int i = 0; i < kRowQuantum / 2; ++i) {
        const int element = quantum * kRowQuantum / 2 + i;
        sums[element] = fmaf(partial[element], __uint_as_float(four[i / 4 * 2 + i % 2]), sums[element]);
      }
      load(quantum + kAhead);
    }
  }

 private:
  template <bool kIsCommon>
  SHUNT_DEVICE void widen_rows(const Fp8Widener<kFormat>* wideners) {
#pragma unroll
    for (int i = 0; i < 2 * kStageChunks; ++i) {
      const int chunk = i / 2;
      const int row = i % 2;
      if constexpr (kIsCommon) {
        wideners[row].widen_nonzero(codes_[row].words[chunk], chunk, quads_[chunk][row]);
      } else {
        wideners[row].widen(codes_[row].words[chunk], chunk, quads_[chunk][row]);
        factors_[row] = wideners[row].factor;
      }
    }
  }

  PackedRowCodes codes_[2];
  Fp8Quads quads_[kStageChunks][2];
  float factors_[2] = {};
  bool has_common_scale_;  // in place of those
};

template <int kRows, shunt_format kFormat>
  requires(kMainloop<kFormat> == Mainloop::kW4a8)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  if (uniform(job.k_tiles.count) == 0) return;
  const int codes_offset = PackedRowCodes::offset(Accumulators::column(0, 0));
  const int scales_offset = Fp8TokenScales::offset(Accumulators::row(0));
  StageFeed<kFormat> feed(pipeline, parameters, job, half);
  W4a8Block<kFormat> blocks[Accumulators::kBlocks];
  const auto load = [&](const Pipeline<kFormat>& stage, int block) {
    blocks[block].load(stage.b_half(half) + codes_offset, block);
  };
  float partial[kRows / 2] = {};
  const auto issue = [&](const Pipeline<kFormat>& stage, int block) {
    blocks[block].template issue<kRows>(wgmma::Operand(stage.a_span(0)), partial);
  };
  const auto add = [&](const Pipeline<kFormat>& stage, int block) {
    blocks[block].template add<kRows>(partial, stage.scales() + scales_offset, sums.blocks[block]);
  };
  Fp8Widener<kFormat> wideners[kOwnRows] = {};
  CodeScales<kFormat> scales[kOwnRows];
  const auto load_ahead = [&] {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) scales[row] = feed.scales(row);
    load(feed.ahead(), 0);
  };
  load_ahead();
  const CommonScale<kFormat> common(scales);

  sums.pin<kRows / 2>();
  if constexpr (kRows <= kMostPipelinedW4a8Rows) {
    bool is_common = common.prepare(scales, wideners);
    blocks[0].widen(wideners, is_common);
#pragma unroll 1
    do {
      const Pipeline<kFormat> stage = feed.step();
      load(stage, 1);
      issue(stage, 0);
      feed.wait();
      blocks[1].widen(wideners + 2, is_common);
      load_ahead();
      add(stage, 0);
      issue(stage, 1);
      is_common = common.prepare(scales, wideners);
      blocks[0].widen(wideners, is_common);
      add(stage, 1);
      __syncwarp();
      stage.release(stage.slot());
    } while (feed.has_next());
  } else {
#pragma unroll 1
    do {
      feed.wait();
#pragma unroll
      for (int block = 0; block < Accumulators::kBlocks; ++block) {
        const CodeScales<kFormat> own[2] = {feed.scales(2 * block), feed.scales(2 * block + 1)};
        load(feed.ahead(), block);
        blocks[block].widen(wideners, common.prepare(own, wideners));
        issue(feed.ahead(), block);
        add(feed.ahead(), block);
      }
      const Pipeline<kFormat> stage = feed.step();
      __syncwarp();
      stage.release(stage.slot());
    } while (feed.has_next());
  }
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
