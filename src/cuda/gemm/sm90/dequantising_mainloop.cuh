// The mainloop for microscaled weights, which Hopper's tensor cores cannot read. They are wgmma's register operand.
// Each thread dequantises its own to BF16, exactly, 32 of K at a time, while the previous 32 are being multiplied.
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/gemm/sm90/accumulators.cuh"
#include "cuda/gemm/sm90/scale_panels.cuh"
#include "cuda/ptx/numbers.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

// Byte `index` of a word.
SHUNT_DEVICE uint32_t e2m1_pair_to_tiny_bf16(uint32_t word, uint32_t index) {
  uint32_t extended;  // in each half a nibble at bits 4 to 7, and above it copies of its sign
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(extended) : "r"(word << 4), "r"(word), "r"(0xC480 + 0x1111 * index));
  return extended << 2 & kTinyE2m1Bits;
}

// Byte `index` of a word, plus `bias`, as the exponent field of both halves of a BF16 pair.
SHUNT_DEVICE uint32_t power_pair(uint32_t word, int index, uint32_t bias) {
  const uint32_t two = __byte_perm(word, 0, 0x4240 + 0x0101 * (index % 2)) * 128 + bias * 0x00800080;
  uint16_t halves[2];
  uint32_t pair;  // ptxas makes it a swizzle of the multiplication's operand
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(two));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(halves[index / 2]));
  return pair;
}

// One row of a stage of B. Of each 32 elements a thread needs the pairs 2 (lane % 4) + 0, 8, 16 and 24.
template <shunt_format kFormat>
class DequantisingRow {
 public:
  static_assert(kFormat == SHUNT_FORMAT_MXFP8 || kFormat == SHUNT_FORMAT_MXFP4 || kFormat == SHUNT_FORMAT_NVFP4,
                "Each format needs its own branch of dequantise().");
  static constexpr int kCodeBits = Format{kFormat}.code_bits();
  static constexpr int kChunkElements = 32;
  static constexpr int kPairs = 4;

  // The offset of the thread's first bytes in a row, under the 128- or 64-byte swizzle.
  SHUNT_DEVICE static int offset(int row) {
    if constexpr (kCodeBits == 8) return row * 128 + row % 8 * 16 + lane_index() % 4 * 2;
    return row * 64 + row / 2 % 4 * 16;
  }

  SHUNT_DEVICE void load_scales(SharedAddress scales) {
    const SharedAddress words = scales & ~3;
    uint32_t low = load_shared(words);
#pragma unroll
    for (int i = 0; i < kScaleWords; ++i) {
      const uint32_t high = load_shared(words + 4 * (i + 1));
      scales_[i] = __funnelshift_r(low, high, 8 * scales);  // the shift wraps at 32
      low = high;
    }
  }

  // `first` is the thread's first row, and this one lies `bytes_on` from it.
  SHUNT_DEVICE void load_codes(SharedAddress first, int bytes_on, int chunk) {
    if constexpr (kCodeBits == 8) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i)
        codes_[i] = load_shared_half((first ^ (2 * chunk + i / 2) * 16) + bytes_on + i % 2 * 8);
    } else {
      const uint4 words = load_shared_vector((first ^ chunk * 16) + bytes_on);
      codes_[0] = words.x;
      codes_[1] = words.y;
      codes_[2] = words.z;
      codes_[3] = words.w;
    }
  }

  SHUNT_DEVICE void dequantise(int chunk, uint32_t (&pairs)[kPairs]) const {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if constexpr (kFormat == SHUNT_FORMAT_MXFP8) {
        pairs[i] = multiply_pairs(e4m3_pair_to_bf16(codes_[i]), max(power_pair(scales_[0], chunk, 0), kTwoToMinus127));
      } else if constexpr (kFormat == SHUNT_FORMAT_MXFP4) {
        pairs[i] =
            multiply_pairs(e2m1_pair_to_tiny_bf16(codes_[i], lane_index() % 4), power_pair(scales_[0], chunk, 126));
      } else if constexpr (kFormat == SHUNT_FORMAT_NVFP4) {
        const int block = 2 * chunk + i / 2;
        pairs[i] = multiply_pairs(multiply_pairs(e2m1_pair_to_tiny_bf16(codes_[i], lane_index() % 4), kTwoTo126),
                                  e4m3_pair_to_bf16(__byte_perm(scales_[block / 4], 0, 0x11 * (block % 4))));
      }
    }
  }

  // MXFP4 takes its 2^126 and its scale in one factor, which a BF16 holds only for scales up to 1. Weights seldom have
  // larger ones; there the excess is split off, for a multiplication of its own.
  SHUNT_DEVICE uint32_t large_scales() const { return kFormat == SHUNT_FORMAT_MXFP4 ? scales_[0] & 0x80808080 : 0; }

  SHUNT_DEVICE void split_scales() {
    excess_ = __vsubus4(scales_[0], 0x7F7F7F7F);
    scales_[0] -= excess_;
  }

  SHUNT_DEVICE void apply_excess(int chunk, uint32_t (&pairs)[kPairs]) const {
#pragma unroll
    for (uint32_t& pair : pairs) pair = multiply_pairs(pair, power_pair(excess_, chunk, 127));
  }

 private:
  static constexpr int kScaleWords = PanelReader<kFormat>::kStageBytes / 4;

  uint32_t scales_[kScaleWords];
  uint32_t excess_;
  uint32_t codes_[kPairs];
};

template <int kRows, shunt_format kFormat>
  requires(kMainloop<kFormat> == Mainloop::kDequantising)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Bf16FromRegisters;
  using Row = DequantisingRow<kFormat>;
  constexpr int kChunks = tile_k({kFormat}) / Row::kChunkElements;
  constexpr int kChunkBytes = Row::kChunkElements * bytes_of(SHUNT_DTYPE_BF16);  // of A
  const int first_row = Accumulators::column(0, 0);
  PanelReader<kFormat> scales(parameters, job, half);

  uint32_t pairs[2][kOwnRows][Row::kPairs];  // a wgmma reads its registers until it has completed
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Row rows[kOwnRows];
    SharedAddress first[1] = {pipeline.b_half(half) + Row::offset(first_row)};
    wgmma::pin<1>(first);  // or each address would be worked out anew
    const auto load_codes = [&](int chunk) {
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        rows[i].load_codes(first[0], own_row_step(i) * Pipeline<kFormat>::kRing.b_row_bytes(), chunk);
      }
    };
    pipeline.wait_until_full();
    uint32_t large_scales = 0;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      rows[i].load_scales(scales.address(pipeline, i));
      large_scales |= rows[i].large_scales();
    }
    load_codes(0);
    const bool has_excess = kFormat == SHUNT_FORMAT_MXFP4 && __any_sync(kAllLanes, large_scales != 0);
    if (has_excess) [[unlikely]] {
#pragma unroll
      for (Row& row : rows) row.split_scales();
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      auto& own = pairs[chunk % 2];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) rows[i].dequantise(chunk, own[i]);
      if (chunk + 1 < kChunks) load_codes(chunk + 1);
      if (has_excess) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) rows[i].apply_excess(chunk, own[i]);
      }
#pragma unroll
      for (auto& row : own) wgmma::pin<Row::kPairs>(row);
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
