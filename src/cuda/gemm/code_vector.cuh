// Dequantises weights in registers, for mma.sync. A product does not care in which order it takes K, so a thread can
// take 16 neighbouring bytes of a row, provided that it takes the same elements of the other operand.
#pragma once

#include "cuda/gemm/widener.cuh"

namespace shunt::cuda {

template <shunt_format kFormat>
SHUNT_DEVICE const std::byte* scales_of_row(const Weights& weights, int expert, int row) {
  return weights.scales + expert * weights.scale_expert_stride +
         row / Format{kFormat}.weight_block_rows() * weights.scale_row_stride;
}

// 16 bytes of one row of weights.
template <shunt_format kFormat>
class CodeVector {
 public:
  static constexpr int kWords = 4;
  static constexpr int kElements = Format{kFormat}.width_multiple();
  static constexpr int kSteps = kElements / 4;  // an mma takes four elements of a row from each thread

  CodeVector() = default;

  // Codes that are packed for FP8 go back to the stored order, in one instruction for each word.
  SHUNT_DEVICE explicit CodeVector(const uint4& codes) : words_{codes.x, codes.y, codes.z, codes.w} {
    if constexpr (kTraits.packing == Packing::kForFp8) {
      words_ = {__byte_perm(codes.x, codes.y, 0x5410), __byte_perm(codes.z, codes.w, 0x5410),
                __byte_perm(codes.x, codes.y, 0x7632), __byte_perm(codes.z, codes.w, 0x7632)};
    }
  }

  // One step's weights, as the mma's operand.
  template <bool kIsLong>
  SHUNT_DEVICE static uint4 fragments(const CodeVector* rows, const CodeScales<kFormat>* scales, int step) {
    const Widener<kFormat> upper(scales[0], kIsLong);
    const Widener<kFormat> lower(scales[1], kIsLong);
    return {rows[0].pair<kIsLong>(upper, step, 0), rows[1].pair<kIsLong>(lower, step, 0),
            rows[0].pair<kIsLong>(upper, step, 1), rows[1].pair<kIsLong>(lower, step, 1)};
  }

  // The elements of the other operand that go with a step's pairs, out of the eight that it shares with another step.
  SHUNT_DEVICE static uint2 partners(const uint4& eight, int step) {
    if constexpr (bits_of(kTraits.code) == 4 && !kPairsNeighbours) {
      const uint32_t low = step % 2 == 0 ? eight.x : eight.y;
      const uint32_t high = step % 2 == 0 ? eight.z : eight.w;
      return {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
    } else {
      return step % 2 == 0 ? uint2{eight.x, eight.y} : uint2{eight.z, eight.w};
    }
  }

 private:
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr bool kPairsNeighbours = kTraits.packing == Packing::kForBf16;

  // Pair 0 or 1 of a step, in BF16.
  template <bool kIsLong>
  SHUNT_DEVICE uint32_t pair(const Widener<kFormat>& widener, int step, int index) const {
    if constexpr (kTraits.code == CodeType::kBf16) {
      return words_[2 * step + index];
    } else if constexpr (kTraits.code == CodeType::kE4m3) {
      return widener.e4m3_pair(words_[step], index);
    } else {
      // A four-bit pair is nibbles i and i + 4 of a word. As stored, a word serves two steps; packed, each i does.
      const uint32_t word = words_[kPairsNeighbours ? step % 2 * 2 + index : step / 2];
      const int nibble = kPairsNeighbours ? step / 2 : step % 2 * 2 + index;
      if constexpr (kTraits.code == CodeType::kInt4) {
        return widener.template int4_pair<kIsLong>(word, nibble);
      } else {
        static_assert(kTraits.code == CodeType::kE2m1);
        return widener.template e2m1_pair<kIsLong>(tiny_e2m1_pair(word, nibble), step / 4);
      }
    }
  }

  SHUNT_DEVICE static uint32_t tiny_e2m1_pair(uint32_t word, int nibble) {
    if constexpr (kPairsNeighbours) return packed_e2m1_pair(word, nibble);
    // One multiplication copies a nibble to where its magnitude belongs, and to where its sign does.
    const uint32_t nibbles = word >> nibble / 2 * 8 & 0x000F000F << nibble % 2 * 4;
    return nibbles * (0x1040 >> nibble % 2 * 4) & kTinyE2m1Bits;
  }

  CodeWords words_;
};

}  // namespace shunt::cuda
