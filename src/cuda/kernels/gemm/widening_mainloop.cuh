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

// Sign and magnitude, moved to the ends of a BF16's exponent field, make 2^-126 times the value, subnormals included.
SHUNT_DEVICE uint32_t e2m1_pair_to_bf16(uint32_t byte) {
  constexpr uint32_t kTwoTo126 = 0x7E807E80;
  const uint32_t nibbles = byte * 0x1001 & 0x000F000F;
  return multiply_pairs(nibbles * (1 << 6 | 1 << 12) & 0x81C081C0, kTwoTo126);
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

  SHUNT_DEVICE void widen(SharedAddress half, int row, int chunk, uint32_t (&pairs)[kPairs]) const {
    const uint32_t quarter = lane_index() % 4;
    if constexpr (kFormat == SHUNT_FORMAT_MXFP8) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        const int vector = (2 * chunk + i / 2) ^ row % 8;
        pairs[i] = e4m3_pair_to_bf16(load_shared_half(half + row * 128 + vector * 16 + i % 2 * 8 + quarter * 2));
      }
    } else {
      const uint4 codes = load_shared_vector(half + row * 64 + (chunk ^ row / 2 % 4) * 16);  // the 64-byte swizzle
      const uint32_t words[kPairs] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
      for (int i = 0; i < kPairs; ++i) pairs[i] = e2m1_pair_to_bf16(__byte_perm(words[i], 0, 0x4440 + quarter));
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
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
};

template <int kRows, shunt_format kFormat>
SHUNT_DEVICE void multiply(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                           Accumulators& sums) {
  using Instruction = typename wgmma::Instructions<kRows>::Bf16FromRegisters;
  using Row = WideningRow<kFormat>;
  using Scales = MicroScales<kFormat>;
  constexpr int kChunks = tile_k({kFormat}) / Row::kChunkElements;
  constexpr int kChunkBytes = Row::kChunkElements * bytes_of(SHUNT_DTYPE_BF16);  // of A
  constexpr int kOwnRows = 2 * Accumulators::kBlocks;
  const auto own_row = [](int i) { return Accumulators::column(i / 2, i % 2 * 2); };
  const int misalignment = Scales::misalignment(Scales::of_row(parameters, job, half, own_row(0)));

  uint32_t pairs[2][kOwnRows][Row::kPairs];  // a wgmma reads its registers until it has completed
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Row rows[kOwnRows];
    pipeline.wait_until_full();
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      rows[i].load_scales(pipeline.scales() + Scales::offset(half, own_row(i)), misalignment);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      auto& own = pairs[chunk % 2];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) rows[i].widen(pipeline.b_half(half), own_row(i), chunk, own[i]);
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
    pipeline.release(pipeline.slot());
  }
  wgmma::pin<kRows / 2>(sums.blocks[0]);
  wgmma::pin<kRows / 2>(sums.blocks[1]);
}

}  // namespace shunt::cuda::gemm
