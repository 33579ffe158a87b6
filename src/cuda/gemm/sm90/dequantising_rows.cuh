// A thread's four rows of a stage of B, widened to BF16 in the order that wgmma takes its register operand. A stage is
// four chunks of K. Each lane of a quad prepares the scales of one chunk, for all four lanes.
#pragma once

#include "cuda/gemm/sm90/stage_feed.cuh"

namespace shunt::cuda::sm90 {

// Of each chunk a thread needs the pairs 2 (lane % 4) + 0, 8, 16 and 24.
constexpr int kChunkElements = 32;
constexpr int kStageChunks = 4;
constexpr int kChunkPairs = 4;
using ChunkPairs = uint32_t[kOwnRows][kChunkPairs];

// Codes as they are stored. Eight-bit ones are loaded pair by pair. A four-bit pair is byte lane % 4 of its word.
template <int kBits>
struct RowCodes {
  uint32_t words[kStageChunks][kChunkPairs];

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
        words[chunk][i] = load_shared_half((first ^ (2 * chunk + i / 2) * 16) + bytes_on + i % 2 * 8);
      }
    } else {
      const uint4 vector = load_shared_vector((first ^ chunk * 16) + bytes_on);
      words[chunk][0] = vector.x;
      words[chunk][1] = vector.y;
      words[chunk][2] = vector.z;
      words[chunk][3] = vector.w;
    }
  }

  template <bool kIsLong, shunt_format kFormat>
  SHUNT_DEVICE uint32_t pair(const Widener<kFormat>& widener, int chunk, int index) const {
    const uint32_t word = words[chunk][index];
    if constexpr (kBits == 8) {
      return widener.e4m3_pair(word);
    } else if constexpr (kIsInt4<kFormat>) {
      // The multiplication copies the byte's high nibble to the second half.
      return widener.template int4_pair<kIsLong>(__byte_perm(word, 0, 0x4440 + lane_index() % 4) * 0x1001, 0);
    } else {
      // In each half a nibble at bits 4 to 7, and above it copies of its sign.
      const uint32_t spread = permute_bytes(word << 4, word, 0xC480 + 0x1111 * (lane_index() % 4));
      return widener.template e2m1_pair<kIsLong>(spread << 2 & kTinyE2m1Bits, index / 2);
    }
  }
};

// Packed codes: one ldmatrix brings the thread's word of each chunk of the stage.
struct PackedRowCodes {
  uint32_t words[kStageChunks];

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

  template <bool kIsLong, shunt_format kFormat>
  SHUNT_DEVICE uint32_t pair(const Widener<kFormat>& widener, int chunk, int index) const {
    if constexpr (kIsInt4<kFormat>) {
      return widener.template int4_pair<kIsLong>(words[chunk], index);
    } else {
      return widener.template e2m1_pair<kIsLong>(packed_e2m1_pair(words[chunk], index), index / 2);
    }
  }
};

// It works in batches of kAtOnce chunks, and loads each batch as soon as the one before is widened.
template <shunt_format kFormat, int kAtOnce>
class DequantisingRows {
 public:
  static constexpr int kBatches = kStageChunks / kAtOnce;
  using Batch = ChunkPairs[kAtOnce];

  SHUNT_DEVICE DequantisingRows(const StageFeed<kFormat>& feed, int half)
      : feed_(feed), offset_(half * Pipeline<kFormat>::kRing.half_bytes() + Codes::offset(Accumulators::column(0, 0))) {
    load_scales();
    is_long_ = any_needs_long_form(scales_);
    load_codes(0);
  }

  // The last batch reads from the stage ahead.
  SHUNT_DEVICE void widen(int batch, Batch& pairs) {
    const bool is_last = batch + 1 == kBatches;
    with_form<kFormat>(is_long_, [&]<bool kIsLong> {
      if (batch == 0) {
#pragma unroll
        for (int row = 0; row < kOwnRows; ++row) own_[row] = {scales_[row], kIsLong};
        share_wideners<kIsLong>(0);
      }
      if (is_last) load_scales();
#pragma unroll
      for (int i = 0; i < kAtOnce * kOwnRows; ++i) {
        const int chunk = i / kOwnRows;
        const int row = i % kOwnRows;
#pragma unroll
        for (int index = 0; index < kChunkPairs; ++index) {
          pairs[chunk][row][index] =
              codes_[row].template pair<kIsLong>(wideners_[chunk][row], batch * kAtOnce + chunk, index);
        }
      }
      if (!is_last) share_wideners<kIsLong>(batch + 1);
      if (is_last) is_long_ = any_needs_long_form(scales_);
      load_codes((batch + 1) % kBatches);
    });
#pragma unroll
    for (int i = 0; i < kAtOnce * kOwnRows; ++i) wgmma::pin<kChunkPairs>(pairs[i / kOwnRows][i % kOwnRows]);
  }

 private:
  using Codes = std::conditional_t<kIsPacked<kFormat>, PackedRowCodes, RowCodes<Format{kFormat}.code_bits()>>;
  static_assert(tile_k({kFormat}) == kStageChunks * kChunkElements);

  SHUNT_DEVICE void load_scales() {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) scales_[row] = feed_.scales(row);
  }

  SHUNT_DEVICE void load_codes(int batch) {
    if (batch == 0) {
      first_[0] = feed_.ahead().stage() + offset_;
      wgmma::pin<1>(first_);  // or each address would be worked out anew
    }
#pragma unroll
    for (int i = 0; i < kAtOnce * kOwnRows; ++i) {
      codes_[i % kOwnRows].load(first_[0], own_row_step(i % kOwnRows) * Pipeline<kFormat>::kRing.b_row_bytes(),
                                batch * kAtOnce + i / kOwnRows);
    }
  }

  template <bool kIsLong>
  SHUNT_DEVICE void share_wideners(int batch) {
#pragma unroll
    for (int i = 0; i < kAtOnce * kOwnRows; ++i) {
      wideners_[i / kOwnRows][i % kOwnRows] = own_[i % kOwnRows].of_lane(batch * kAtOnce + i / kOwnRows, kIsLong);
    }
  }

  const StageFeed<kFormat>& feed_;
  int offset_;
  SharedAddress first_[1];
  CodeScales<kFormat> scales_[kOwnRows];
  Codes codes_[kOwnRows];
  Widener<kFormat> own_[kOwnRows];
  Widener<kFormat> wideners_[kAtOnce][kOwnRows];
  bool is_long_;
};

}  // namespace shunt::cuda::sm90
