// How each format's codes widen to BF16, in the order that wgmma takes its register operand. A row class serves one of
// a thread's rows of B for one stage, a chunk of 32 elements at a time. The mainloop calls:
//
//   for each stage   load_scales, then need_two_factors for all rows of the warp, and split_scales if they do
//   for each chunk   codes.load and load_chunk_scale, widen, and finish; the next chunk is loaded before the finish
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/gemm/sm90/scale_panels.cuh"

namespace shunt::cuda::sm90 {

// Of each chunk a thread needs the pairs 2 (lane % 4) + 0, 8, 16 and 24.
constexpr int kChunkElements = 32;
constexpr int kChunkPairs = 4;
using ChunkPairs = uint32_t[kChunkPairs];

// The codes of those pairs. Eight-bit codes are loaded pair by pair. A four-bit pair is byte lane % 4 of its word.
template <int kBits>
struct RowCodes {
  uint32_t words[kChunkPairs];

  // The offset of the thread's first bytes in a row, under the 128- or 64-byte swizzle.
  SHUNT_DEVICE static int offset(int row) {
    if constexpr (kBits == 8) return row * 128 + row % 8 * 16 + lane_index() % 4 * 2;
    return row * 64 + row / 2 % 4 * 16;
  }

  // `first` is the thread's first row, and this one lies `bytes_on` from it.
  SHUNT_DEVICE void load(SharedAddress first, int bytes_on, int chunk) {
    if constexpr (kBits == 8) {
#pragma unroll
      for (int i = 0; i < kChunkPairs; ++i) {
        words[i] = load_shared_half((first ^ (2 * chunk + i / 2) * 16) + bytes_on + i % 2 * 8);
      }
    } else {
      const uint4 vector = load_shared_vector((first ^ chunk * 16) + bytes_on);
      words[0] = vector.x;
      words[1] = vector.y;
      words[2] = vector.z;
      words[3] = vector.w;
    }
  }
};

// Packed codes: one ldmatrix brings the thread's word of each chunk of the stage.
struct PackedRowCodes {
  uint32_t words[4];

  // The offset of the vector that this lane names, in the band of `row`.
  SHUNT_DEVICE static int offset(int row) {
    return packed_offset(row - lane_index() / 4 + lane_index() % kBandRows, lane_index() / kBandRows, kFp8Block / 2);
  }

  SHUNT_DEVICE void load(SharedAddress first, int bytes_on, int chunk) {
    if (chunk > 0) return;
    const uint4 fragments = load_matrices(first + bytes_on);
    words[0] = fragments.x;
    words[1] = fragments.y;
    words[2] = fragments.z;
    words[3] = fragments.w;
  }
};

template <shunt_format kFormat>
using CodesOf = std::conditional_t<kIsPacked<kFormat>, PackedRowCodes, RowCodes<Format{kFormat}.code_bits()>>;

// Pair `index` of a chunk, as 2^-126 times its values.
SHUNT_DEVICE uint32_t tiny_e2m1_pair(const RowCodes<4>& codes, int /*chunk*/, int index) {
  // In each half a nibble at bits 4 to 7, and above it copies of its sign.
  const uint32_t word = codes.words[index];
  return permute_bytes(word << 4, word, 0xC480 + 0x1111 * (lane_index() % 4)) << 2 & kTinyE2m1Bits;
}

SHUNT_DEVICE uint32_t tiny_e2m1_pair(const PackedRowCodes& codes, int chunk, int index) {
  return packed_e2m1_pair(codes.words[chunk], index);
}

// Pair `index` of a chunk, at the bottom of each half. The multiplication copies a byte's high nibble there.
SHUNT_DEVICE uint32_t nibble_pair(const RowCodes<4>& codes, int /*chunk*/, int index) {
  return __byte_perm(codes.words[index], 0, 0x4440 + lane_index() % 4) * 0x1001;
}

SHUNT_DEVICE uint32_t nibble_pair(const PackedRowCodes& codes, int chunk, int index) {
  return codes.words[chunk] >> 4 * index;
}

// One-byte scales, from any address.
template <int kWords>
SHUNT_DEVICE void load_scale_words(SharedAddress scales, uint32_t (&words)[kWords]) {
  const SharedAddress aligned = scales & ~3;
  uint32_t low = load_shared(aligned);
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    const uint32_t high = load_shared(aligned + 4 * (i + 1));
    words[i] = __funnelshift_r(low, high, 8 * scales);  // the shift wraps at 32
    low = high;
  }
}

// Byte `index` of a word, plus `bias`, as the exponent field of both halves of a BF16 pair.
SHUNT_DEVICE uint32_t power_pair(uint32_t word, int index, uint32_t bias) {
  return repeat_half(__byte_perm(word, 0, 0x4240 + 0x0101 * (index % 2)) * 128 + bias * 0x00800080, index / 2);
}

// One-byte scales, whose products with the codes a BF16 holds exactly.
template <shunt_format kFormat>
class MicroscaledRow {
 public:
  static constexpr shunt_format kStored = Format{kFormat}.stored().id;
  static_assert(kStored == SHUNT_FORMAT_MXFP8 || kStored == SHUNT_FORMAT_MXFP4 || kStored == SHUNT_FORMAT_NVFP4,
                "Each format needs its own branch of widen().");
  using Panels = PanelReader<kFormat>;

  CodesOf<kFormat> codes;

  SHUNT_DEVICE void load_scales(const Pipeline<kFormat>& pipeline, const Panels& panels, int row) {
    load_scale_words(panels.address(pipeline, row), scales_);
  }

  // MXFP4 takes its 2^126 and its scale in one factor, which a BF16 holds only for scales up to 1. Weights seldom have
  // larger ones; there the excess is split off, for a multiplication of its own.
  SHUNT_DEVICE static bool need_two_factors(const MicroscaledRow (&rows)[kOwnRows], const Panels&) {
    uint32_t large_scales = 0;
#pragma unroll
    for (const MicroscaledRow& row : rows) large_scales |= row.scales_[0] & 0x80808080;
    return kStored == SHUNT_FORMAT_MXFP4 && __any_sync(kAllLanes, large_scales != 0);
  }

  SHUNT_DEVICE void split_scales() {
    excess_ = __vsubus4(scales_[0], 0x7F7F7F7F);
    scales_[0] -= excess_;
  }

  SHUNT_DEVICE void load_chunk_scale(const Pipeline<kFormat>&, const Panels&, int, int) {}

  SHUNT_DEVICE void widen(int chunk, ChunkPairs& pairs) const {
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) {
      if constexpr (kStored == SHUNT_FORMAT_MXFP8) {
        pairs[i] =
            multiply_pairs(e4m3_pair_to_bf16(codes.words[i]), max(power_pair(scales_[0], chunk, 0), kTwoToMinus127));
      } else if constexpr (kStored == SHUNT_FORMAT_MXFP4) {
        pairs[i] = multiply_pairs(tiny_e2m1_pair(codes, chunk, i), power_pair(scales_[0], chunk, 126));
      } else if constexpr (kStored == SHUNT_FORMAT_NVFP4) {
        const int block = 2 * chunk + i / 2;
        pairs[i] = multiply_pairs(multiply_pairs(tiny_e2m1_pair(codes, chunk, i), kTwoTo126),
                                  e4m3_pair_to_bf16(__byte_perm(scales_[block / 4], 0, 0x11 * (block % 4))));
      }
    }
  }

  template <bool kTwoFactors>
  SHUNT_DEVICE void finish(int chunk, ChunkPairs& pairs) const {
    if constexpr (kTwoFactors) {
#pragma unroll
      for (uint32_t& pair : pairs) pair = multiply_pairs(pair, power_pair(excess_, chunk, 127));
    }
  }

 private:
  static constexpr int kScaleWords = Panels::kStageBytes / 4;

  uint32_t scales_[kScaleWords];
  uint32_t excess_;
};

// Each chunk loads its own group's scale and zero point, so the same instructions serve all group sizes.
template <shunt_format kFormat>
class Int4Row {
 public:
  using Panels = PanelReader<kFormat>;

  CodesOf<kFormat> codes;

  SHUNT_DEVICE void load_scales(const Pipeline<kFormat>&, const Panels&, int) {}
  SHUNT_DEVICE static bool need_two_factors(const Int4Row (&)[kOwnRows], const Panels& panels) {
    return panels.has_f16_scales();
  }
  SHUNT_DEVICE void split_scales() {}

  SHUNT_DEVICE void load_chunk_scale(const Pipeline<kFormat>& pipeline, const Panels& panels, int row, int chunk) {
    panels.load_group(pipeline, row, chunk, loaded_);
  }

  SHUNT_DEVICE void widen(int chunk, ChunkPairs& pairs) {
    widened_ = loaded_;
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) pairs[i] = widened_.centre(nibble_pair(codes, chunk, i));
  }

  template <bool kTwoFactors>
  SHUNT_DEVICE void finish(int /*chunk*/, ChunkPairs& pairs) const {
#pragma unroll
    for (uint32_t& pair : pairs) pair = widened_.apply_scale<kTwoFactors>(pair);
  }

 private:
  Int4Group loaded_;
  Int4Group widened_;
};

template <shunt_format kFormat>
using DequantisingRow = std::conditional_t<kIsInt4<kFormat>, Int4Row<kFormat>, MicroscaledRow<kFormat>>;

}  // namespace shunt::cuda::sm90
