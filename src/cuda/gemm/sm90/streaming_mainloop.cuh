// The mainloop for E2M1 weights and a few rows, where dequantising is nearly all the work. With mma.sync the warps need
// not keep step, and a thread can take K in any order: it has 32 neighbouring codes, and dequantises them word by word.
#pragma once

#include "cuda/gemm/sm90/dequantising_mainloop.cuh"
#include "cuda/ptx/tma.cuh"

namespace shunt::cuda::sm90 {

// d[16, 8] += a[16, 16] * b[8, 16]^T. A thread's share of d is as in a wgmma.
SHUNT_DEVICE void multiply_fragments(float* d, const uint4& a, const uint2& b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// A thread's quarter of one row of a stage of B.
template <shunt_format kFormat>
class StreamedCodes {
 public:
  static_assert(kFormat == SHUNT_FORMAT_MXFP4 || kFormat == SHUNT_FORMAT_NVFP4,
                "Each format needs its own branch of pair().");
  static constexpr int kWords = 4;

  SHUNT_DEVICE void load(SharedAddress codes, SharedAddress scales) {
    const uint4 words = load_shared_vector(codes);
    words_[0] = words.x;
    words_[1] = words.y;
    words_[2] = words.z;
    words_[3] = words.w;
#pragma unroll
    for (int i = 0; i < kScales; ++i) scales_[i] = load_shared_byte(scales + lane_index() % 4 * kScales + i);
  }

  // As in DequantisingRow, 2^126 and the scale are one factor where a BF16 holds their product.
  SHUNT_DEVICE bool needs_two_factors() const { return kFormat == SHUNT_FORMAT_NVFP4 || scales_[0] > 127; }

  // Codes `index` and `index` + 4 of a word.
  template <bool kTwoFactors>
  SHUNT_DEVICE uint32_t pair(int word, int index) const {
    constexpr uint32_t kExponentsOne = 0x00800080;
    // One multiplication copies a nibble to where its magnitude belongs, and to where its sign does.
    const uint32_t nibbles = words_[word] >> index / 2 * 8 & 0x000F000F << index % 2 * 4;
    const uint32_t tiny = nibbles * (0x1040 >> index % 2 * 4) & kTinyE2m1Bits;
    if constexpr (kFormat == SHUNT_FORMAT_NVFP4) {
      return multiply_pairs(multiply_pairs(tiny, kTwoTo126), e4m3_pair_to_bf16(scales_[word / 2] * 0x0101));
    } else {
      const uint32_t folded = kTwoFactors ? smaller(scales_[0], 127U) : scales_[0];
      const uint32_t product = multiply_pairs(tiny, (folded + 126) * kExponentsOne);
      return kTwoFactors ? multiply_pairs(product, (scales_[0] - folded + 127) * kExponentsOne) : product;
    }
  }

 private:
  static constexpr int kScales = PanelReader<kFormat>::kStageBytes / 4;

  uint32_t words_[kWords];
  uint32_t scales_[kScales];
};

// Elements 2 step, + 4, + 1 and + 5 of eight: the order in which their codes are dequantised.
SHUNT_DEVICE uint2 interleave(const uint4& eight, int step) {
  const uint32_t low = step == 0 ? eight.x : eight.y;
  const uint32_t high = step == 0 ? eight.z : eight.w;
  return {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
}

template <int kRows, shunt_format kFormat>
SHUNT_DEVICE void stream(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half,
                         Accumulators& sums) {
  using Codes = StreamedCodes<kFormat>;
  constexpr int kOctets = kRows / 8;  // of A's rows
  const int quarter = lane_index() % 4;
  const int first_row = Accumulators::column(0, 0);
  const int codes_offset = DequantisingRow<kFormat>::offset(first_row) ^ quarter * kVectorBytes;
  PanelReader<kFormat> scales(parameters, job, half);
  const int tokens_offset = lane_index() / 4 * kSwizzleBytes + (quarter % 2 * 4 ^ lane_index() / 4) * kVectorBytes;

#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
    Codes rows[kOwnRows];
    uint4 tokens[Codes::kWords][kOctets];
    bool two_factors = false;
    pipeline.wait_until_full();
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      rows[i].load(pipeline.b_half(half) + codes_offset + own_row_step(i) * Pipeline<kFormat>::kRing.b_row_bytes(),
                   scales.address(pipeline, i));
      two_factors |= rows[i].needs_two_factors();
    }
#pragma unroll
    for (int word = 0; word < Codes::kWords; ++word) {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        tokens[word][octet] = load_shared_vector(pipeline.a_span(quarter / 2) + (tokens_offset ^ word * kVectorBytes) +
                                                 octet * 8 * kSwizzleBytes);
      }
    }
    // Nothing has used these loads yet, and TMA's next write could overtake them.
    fence_shared_for_tma();
    __syncwarp();
    pipeline.release(pipeline.slot());
    scales.advance(pipeline, left == 1);

    const auto accumulate = [&]<bool kTwoFactors> {
#pragma unroll
      for (int step = 0; step < 2 * Codes::kWords; ++step) {
#pragma unroll
        for (int block = 0; block < Accumulators::kBlocks; ++block) {
          const auto pair = [&](int row, int index) {
            return rows[2 * block + row].template pair<kTwoFactors>(step / 2, step % 2 * 2 + index);
          };
          const uint4 weights{pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)};
#pragma unroll
          for (int octet = 0; octet < kOctets; ++octet) {
            multiply_fragments(sums.blocks[block] + 4 * octet, weights, interleave(tokens[step / 2][octet], step % 2));
          }
        }
      }
    };
    if (kFormat == SHUNT_FORMAT_NVFP4 || __any_sync(kAllLanes, two_factors)) {
      accumulate.template operator()<true>();
    } else {
      accumulate.template operator()<false>();
    }
  }
}

}  // namespace shunt::cuda::sm90
