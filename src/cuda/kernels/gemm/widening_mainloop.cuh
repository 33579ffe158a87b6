// The walk along K for microscaled weights, which Hopper's tensor cores cannot read. They are wgmma's register operand:
// each thread widens its own to BF16, exactly, 32 of K at a time while the last 32 are being multiplied.
#pragma once

#include "cuda/kernels/gemm/accumulators.cuh"
#include "cuda/kernels/gemm/scales.cuh"
#include "cuda/kernels/hardware/numbers.cuh"
#include "cuda/kernels/hardware/wgmma.cuh"

namespace shunt::cuda::gemm {

SHUNT_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

SHUNT_DEVICE uint32_t e4m3_pair_to_bf16(uint16_t codes) {
  const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
  return pack_pair<SHUNT_DTYPE_BF16>(pair.x, pair.y);
}

// Byte `index` of a word. Sign and magnitude, moved to the ends of a BF16's exponent field, make 2^-126 times the
// value, subnormals included.
SHUNT_DEVICE uint32_t e2m1_pair_to_bf16(uint32_t word, uint32_t index) {
  constexpr uint32_t kTwoTo126 = 0x7E807E80;
  uint32_t extended;  // in each half a nibble at bits 4 to 7, and above it copies of its sign
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(extended) : "r"(word << 4), "r"(word), "r"(0xC480 + 0x1111 * index));
  return multiply_pairs(extended << 2 & 0x81C081C0, kTwoTo126);
}

// One row of a stage of B. Of each 32 elements a thread needs the pairs 2 (lane % 4) + 0, 8, 16 and 24.
template <shunt_format kFormat>
class WideningRow {
 public:
  static constexpr int kChunkElements = 32;
  static constexpr int kPairs = 4;

  SHUNT_DEVICE void load_scales(SharedAddress words, int misalignment) {
    uint32_t low = load_shared(words);
#pragma unroll
    for (int i = 0; i < kScaleWords; ++i) {
      const uint32_t high = load_shared(words + 4 * (i + 1));
      scales_[i] = __funnelshift_r(low, high, 8 * misalignment);
      low = high;
    }
  }

  SHUNT_DEVICE void load_codes(SharedAddress rows, int row, int chunk) {
    if constexpr (kFormat == SHUNT_FORMAT_MXFP8) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        const int vector = (2 * chunk + i / 2) ^ row % 8;
        codes_[i] = load_shared_half(rows + row * 128 + vector * 16 + i % 2 * 8 + lane_index() % 4 * 2);
      }
    } else {
      const uint4 words = load_shared_vector(rows + row * 64 + (chunk ^ row / 2 % 4) * 16);  // the 64-byte swizzle
      codes_[0] = words.x;
      codes_[1] = words.y;
      codes_[2] = words.z;
      codes_[3] = words.w;
    }
  }

  SHUNT_DEVICE void widen(int chunk, uint32_t (&pairs)[kPairs]) const {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      pairs[i] =
          kFormat == SHUNT_FORMAT_MXFP8 ? e4m3_pair_to_bf16(codes_[i]) : e2m1_pair_to_bf16(codes_[i], lane_index() % 4);
      pairs[i] = multiply_pairs(pairs[i], scale((chunk * kChunkElements + i * 8) / Format{kFormat}.block()));
    }
  }

 private:
  static constexpr int kScaleWords = MicroScales<kFormat>::kBytes / 4;

  // In both halves of a BF16 pair.
  SHUNT_DEVICE uint32_t scale(int block) const {
    const uint32_t word = scales_[block / 4];
    if constexpr (kFormat == SHUNT_FORMAT_NVFP4) {
      return e4m3_pair_to_bf16(__byte_perm(word, 0, 0x11 * (block % 4)));
    } else {
      constexpr uint32_t kSmallest = 0x00400040;  // 2^-127, which byte 0 stands for, is subnormal
      return max(__byte_perm(word, 0, 0x4040 + 0x0101 * (block % 4)) << 7, kSmallest);
    }
  }

  uint32_t scales_[kScaleWords];
  uint32_t codes_[kPairs];
};

template <int kRows, shunt_format kFormat>
  requires(kFormat != SHUNT_FORMAT_BF16 && kFormat != SHUNT_FORMAT_FP8)
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Bf16FromRegisters;
  using Row = WideningRow<kFormat>;
  using Scales = MicroScales<kFormat>;
  constexpr int kChunks = tile_k({kFormat}) / Row::kChunkElements;
  constexpr int kChunkBytes = Row::kChunkElements * bytes_of(SHUNT_DTYPE_BF16);  // of A
  constexpr int kOwnRows = 2 * Accumulators::kBlocks;
  // A thread's rows lie multiples of 8 apart, so they share one swizzle, and their addresses differ by constants.
  const int first_row = Accumulators::column(0, 0);
  const auto rows_on = [](int i) { return i / 2 * wgmma::kM + i % 2 * 8; };
  const int misalignment = Scales::misalignment(Scales::of_row(parameters, job, half, first_row));

  uint32_t pairs[2][kOwnRows][Row::kPairs];  // a wgmma reads its registers until it has completed
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Row rows[kOwnRows];
    const auto load_codes = [&](int chunk) {
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        rows[i].load_codes(pipeline.b_half(half) + rows_on(i) * Pipeline<kFormat>::kRing.b_row_bytes(), first_row,
                           chunk);
      }
    };
    pipeline.wait_until_full();
    load_codes(0);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      rows[i].load_scales(pipeline.scales() + Scales::offset(half, first_row + rows_on(i)), misalignment);
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      auto& own = pairs[chunk % 2];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) rows[i].widen(chunk, own[i]);
      if (chunk + 1 < kChunks) load_codes(chunk + 1);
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
  }
  wgmma::pin<kRows / 2>(sums.blocks[0]);
  wgmma::pin<kRows / 2>(sums.blocks[1]);
}

}  // namespace shunt::cuda::gemm
