// The packed forms of four-bit weights. Packing only moves the codes' bits, within each band of 8 rows; the scales and
// zero points stay as they are. Callers are promised nothing of this layout.
//
// A vector is 16 bytes: 32 neighbouring codes of one row. A band holds the first vector of each of its rows, then the
// second of each, and so on. So 128 elements of K are 512 neighbouring bytes, where stored rows give 8 runs of 64.
// Within a vector, word q holds the 8 codes that lane q of a quad gives to the tensor cores.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/formats/formats.h"

namespace shunt {

constexpr int kVectorCodes = 32;
using CodeWords = std::array<uint32_t, 4>;

// Of a row's vector, from the start of a dense matrix. Each run of a band is rotated, so that neither the same vector
// of 8 rows (ldmatrix) nor four vectors of 2 rows (a 128-bit load) meet in a bank of shared memory.
template <class Index>
SHUNT_HD constexpr Index packed_offset(Index row, Index vector, Index row_bytes) {
  return row / kBandRows * kBandRows * row_bytes + (vector * kBandRows + (row + 2 * vector) % kBandRows) * kVectorBytes;
}

// The row of a band whose vector lies at this place of its run.
SHUNT_HD constexpr int packed_row(int place, int vector) { return (place - 2 * vector) & (kBandRows - 1); }

// Moving an E2M1's sign and magnitude to the two ends of a BF16's exponent field gives 2^-126 times its value, also for
// the subnormal codes.
constexpr uint32_t kTinyE2m1Bits = 0x81C081C0;

// Four such masks cannot tile a word. Three rotated ones leave a fourth with one bit displaced, so that a word's four
// pairs take 9 instructions.
SHUNT_HD constexpr uint32_t packed_e2m1_pair(uint32_t word, int index) {
  if (index == 3) return (word & 0x81808180) | (word >> 8 & 0x00400040);
  return (index == 0 ? word << 6 : index == 1 ? word << 2 : word >> 4 | word << 28) & kTinyE2m1Bits;
}

// A vector's codes, from the stored order to that of `format`, and back.
class VectorPacking {
 public:
  SHUNT_HD constexpr explicit VectorPacking(Format format)
      : is_for_fp8_(format.packing() == Packing::kForFp8), is_e2m1_(format.code_type() == CodeType::kE2m1) {}

  SHUNT_HD constexpr CodeWords pack(const CodeWords& stored) const {
    if (is_for_fp8_) {
      return {lows(stored[0], stored[2]), highs(stored[0], stored[2]), lows(stored[1], stored[3]),
              highs(stored[1], stored[3])};
    }
    CodeWords words = transpose_bytes(stored);
    for (uint32_t& word : words) {
      word = swap_bits(swap_bits(word, 0x00F000F0, 4), 0x0000FF00, 8);  // pair i is now nibbles i and i + 4
      if (is_e2m1_) word = spread_e2m1(word);
    }
    return words;
  }

  SHUNT_HD constexpr CodeWords unpack(CodeWords words) const {
    if (is_for_fp8_) {
      return {lows(words[0], words[1]), lows(words[2], words[3]), highs(words[0], words[1]), highs(words[2], words[3])};
    }
    for (uint32_t& word : words) {
      word = swap_bits(swap_bits(is_e2m1_ ? gather_e2m1(word) : word, 0x0000FF00, 8), 0x00F000F0, 4);
    }
    return transpose_bytes(words);
  }

 private:
  SHUNT_HD static constexpr uint32_t lows(uint32_t first, uint32_t second) { return (first & 0xFFFF) | second << 16; }
  SHUNT_HD static constexpr uint32_t highs(uint32_t first, uint32_t second) {
    return first >> 16 | (second & 0xFFFF0000);
  }

  // Exchanges the bits of `mask` with those `distance` above them.
  SHUNT_HD static constexpr uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
    const uint32_t difference = (word ^ word >> distance) & mask;
    return word ^ difference ^ difference << distance;
  }

  SHUNT_HD static constexpr CodeWords transpose_bytes(const CodeWords& words) {
    const auto evens = [](uint32_t a, uint32_t b) { return (a & 0x00FF00FF) | (b & 0x00FF00FF) << 8; };
    const auto odds = [](uint32_t a, uint32_t b) { return (a >> 8 & 0x00FF00FF) | (b & 0xFF00FF00); };
    const auto [a, b, c, d] = words;
    return {lows(evens(a, b), evens(c, d)), lows(odds(a, b), odds(c, d)), highs(evens(a, b), evens(c, d)),
            highs(odds(a, b), odds(c, d))};
  }

  SHUNT_HD static constexpr uint32_t spread_e2m1(uint32_t nibbles) {
    const auto tiny = [&](int index) { return (nibbles >> 4 * index & 0x000F000F) * 0x1040 & kTinyE2m1Bits; };
    return tiny(0) >> 6 | tiny(1) >> 2 | tiny(2) << 4 | tiny(2) >> 28 | (tiny(3) & 0x81808180) |
           (tiny(3) & 0x00400040) << 8;
  }

  SHUNT_HD static constexpr uint32_t gather_e2m1(uint32_t word) {
    uint32_t nibbles = 0;
    for (int index = 0; index < 4; ++index) {
      const uint32_t tiny = packed_e2m1_pair(word, index);
      nibbles |= ((tiny >> 6 | tiny >> 12) & 0x000F000F) << 4 * index;
    }
    return nibbles;
  }

  bool is_for_fp8_;
  bool is_e2m1_;
};

// Packs a stack of [n, k] matrices, in place or into dense ones. Strides are in bytes.
struct RepackParams {
  // A GPU block holds this much of a band in its registers, so only rows up to this long can be packed in place.
  static constexpr int kMostInPlace = 32768;

  const std::byte* input = nullptr;
  int64_t row_stride = 0;
  int64_t expert_stride = 0;
  std::byte* output = nullptr;
  int64_t output_expert_stride = 0;
  int32_t num_experts = 1;
  int32_t expert_bands = 0;
  int32_t row_vectors = 0;
  Format format;

  SHUNT_HD int64_t num_bands() const { return int64_t{num_experts} * expert_bands; }
  SHUNT_HD const std::byte* band_input(int64_t band) const {
    return input + band / expert_bands * expert_stride + band % expert_bands * kBandRows * row_stride;
  }
  SHUNT_HD std::byte* band_output(int64_t band) const {
    return output + band / expert_bands * output_expert_stride +
           band % expert_bands * kBandRows * row_vectors * kVectorBytes;
  }

  // Of one dense matrix.
  static RepackParams dense(const std::byte* input, std::byte* output, int64_t n, int64_t k, Format format) {
    return {.input = input,
            .row_stride = format.code_bytes(k),
            .output = output,
            .expert_bands = static_cast<int32_t>(n / kBandRows),
            .row_vectors = static_cast<int32_t>(k / kVectorCodes),
            .format = format};
  }
};

// These run on the host, and need no alignment. In place, a band is at most kMostInPlace wide.
void pack_band(const RepackParams& params, int64_t band);
void pack_bands(const RepackParams& params);

// Some vectors of a row of packed weights, in the stored order.
void unpack_row(const Weights& weights, int expert, int32_t n, int32_t first_vector, int32_t vectors, std::byte* codes);

}  // namespace shunt
