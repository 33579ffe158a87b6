// The shapes of the Hopper GEMM's tiles and buffers, which its configuration and its kernel must agree on.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/device/code_path.h"
#include "core/formats/formats.h"
#include "core/gemm/config.h"

namespace shunt::sm90 {

// A tile of B is two halves, each as tall as an FP8 scale block. They are neighbouring rows of one matrix or, if the
// launch has two matrices, the same rows of each.
constexpr int kHalfN = 128;
constexpr int kTileN = 2 * kHalfN;
constexpr int kSchedulerStages = 4;
constexpr int kSwizzleBytes = 128;
static_assert(kTileN >= kLeastGeneralTileN);

// How weights reach the tensor cores. Each mainloop asserts what else it needs of a format.
enum class Mainloop : uint8_t {
  kBf16,          // as they are
  kFp8,           // as they are; each stage's sums are scaled afterwards
  kDequantising,  // converted to BF16 in registers, with their scales
  kW4a8,          // converted to E4M3 in registers; each stage's sums are scaled afterwards
};

SHUNT_HD constexpr Mainloop mainloop_for(Format weights) {
  switch (weights.scale_type()) {
    case ScaleType::kNone: return Mainloop::kBf16;
    case ScaleType::kF32: return Mainloop::kFp8;
    case ScaleType::kE8m0:
    case ScaleType::kE4m3:
    case ScaleType::kHalf: return weights.packing() == Packing::kForFp8 ? Mainloop::kW4a8 : Mainloop::kDequantising;
  }
  __builtin_unreachable();
}

// Elements of K in a pipeline stage.
SHUNT_HD constexpr int tile_k(Format weights) {
  switch (mainloop_for(weights)) {
    case Mainloop::kBf16: return 64;
    case Mainloop::kFp8:
    case Mainloop::kDequantising:
    case Mainloop::kW4a8: return 128;
  }
  __builtin_unreachable();
}

// With swap-AB, rows of B (weights) are wgmma's M and rows of A (tokens) are its N, which can change from tile to tile.
// So a group is padded to 16 rows, not to 128. But each row costs more, in FP8 about a fifth, so tiles taller than this
// are multiplied unswapped, padded to kMaxTileM. Weights in registers can only be wgmma's M.
SHUNT_HD constexpr int most_swap_ab_rows(Format weights) {
  switch (mainloop_for(weights)) {
    case Mainloop::kBf16: return 112;
    case Mainloop::kFp8: return 96;
    case Mainloop::kDequantising:
    case Mainloop::kW4a8: return kMaxTileM;
  }
  __builtin_unreachable();
}

// A finished tile goes to global memory in chunks of `tma_bm` rows, through two alternating buffers. One buffer is set
// aside for this. Only a tile of several chunks needs the other, and borrows a pipeline stage for it. A chunk lies in
// its buffer either as swizzled boxes, for a tensor map, or as whole rows, for one copy each.
struct Staging {
  static constexpr int kSwizzleBytes = sm90::kSwizzleBytes;
  static constexpr int kNumBuffers = 2;
  static constexpr int kChunkBytes = 32768;
  // Whole rows lie in 8 bands, by row mod 8, each 16 bytes further round the banks than the last.
  static constexpr int kBandBytes = kChunkBytes / 8 + kVectorBytes;
  static constexpr int kBufferBytes = 8 * kBandBytes;

  int32_t element_bytes;  // 2 or 4

  SHUNT_HD constexpr int row_bytes() const { return kTileN * element_bytes; }
  SHUNT_HD constexpr int tma_bm() const { return elements_in(kChunkBytes) / kTileN; }
  SHUNT_HD constexpr int stage_n() const { return elements_in(kSwizzleBytes); }
  SHUNT_HD constexpr int box_bytes() const { return tma_bm() * kSwizzleBytes; }
  SHUNT_HD constexpr int row_offset(int row) const { return row % 8 * kBandBytes + row / 8 * row_bytes(); }

 private:
  SHUNT_HD constexpr int elements_in(int bytes) const { return element_bytes == 2 ? bytes / 2 : bytes / 4; }
};

// The block scales of a tile's rows of B, for a stretch of K.
struct Panel {
  static constexpr int kNumBuffers = 2;
  static constexpr int kScaleBytes = 32;                        // of a row
  static constexpr int kRowBytes = kScaleBytes + kVectorBytes;  // they are fetched as aligned vectors
  static constexpr int kBytes = kTileN * kRowBytes;
  // In a launch with zero points a row holds half as many scales, and then their zero points, fetched as aligned words.
  static constexpr int kScaleBytesBesideZeroPoints = kScaleBytes / 2;
  static constexpr int kZeroPointsOffset = kScaleBytesBesideZeroPoints + kVectorBytes;
};

// The ring of operand buffers in shared memory. A stage is two halves of B, then A. After the ring come the scales:
// with FP8 rows each stage's, and then for dequantised weights the panels.
struct Ring {
  static constexpr int kSharedBytes = kHopperSharedBytes;
  static constexpr int kMaxStages = 8;
  static constexpr int kControlBytes = 832;  // barriers and scheduled tiles
  static constexpr int kReservedBytes = Staging::kBufferBytes + kControlBytes;

  Format format;  // of B
  int32_t tile_m = 0;

  SHUNT_HD constexpr int b_row_bytes() const { return static_cast<int>(format.code_bytes(tile_k(format))); }
  SHUNT_HD constexpr int half_bytes() const { return kHalfN * b_row_bytes(); }
  // TMA takes a band as one row. A box is at most 256 elements wide, so packed codes are mapped as words.
  SHUNT_HD constexpr int b_element_bytes() const { return format.is_packed() ? 4 : 1; }
  SHUNT_HD constexpr int64_t b_map_width(int64_t k) const {
    return format.code_bytes(k) * format.band_rows() / b_element_bytes();
  }
  SHUNT_HD constexpr int b_box_width() const { return static_cast<int>(b_map_width(tile_k(format))); }

  // A arrives in boxes, so that a short tile loads little more than its rows.
  SHUNT_HD constexpr int a_box_rows() const { return tile_m % 32 == 0 ? 32 : kRowQuantum; }
  SHUNT_HD constexpr int a_spans() const {
    return static_cast<int>(format.activations().code_bytes(tile_k(format))) / kSwizzleBytes;
  }
  // An unswapped tile reads all kMaxTileM rows, so the stage holds them: the padding must not lie in the next stage.
  SHUNT_HD constexpr int a_rows() const { return tile_m > most_swap_ab_rows(format) ? kMaxTileM : tile_m; }
  SHUNT_HD constexpr int a_span_bytes() const { return a_rows() * kSwizzleBytes; }
  SHUNT_HD constexpr int stage_bytes() const {
    const bool may_be_borrowed = tile_m > Staging{sizeof(float)}.tma_bm();
    return larger(2 * half_bytes() + a_spans() * a_span_bytes(),
                  may_be_borrowed ? round_up(Staging::kBufferBytes, 8 * kSwizzleBytes) : 0);
  }

  SHUNT_HD constexpr int panel_bytes_per_stage() const { return format.blocks(tile_k(format)) * format.scale_bytes(); }
  SHUNT_HD constexpr bool has_stage_scales() const { return format.activations().has_scales(); }
  SHUNT_HD constexpr int scale_bytes() const { return has_stage_scales() ? kVectorBytes + a_rows() * 4 : 0; }
  SHUNT_HD constexpr bool has_panels() const { return format.has_scales() && mainloop_for(format) != Mainloop::kFp8; }

  SHUNT_HD constexpr int max_stages() const {
    const int room = kSharedBytes - kReservedBytes - (has_panels() ? Panel::kNumBuffers * Panel::kBytes : 0);
    return smaller(room / (stage_bytes() + scale_bytes()), kMaxStages);
  }
};
static_assert(Ring{{SHUNT_FORMAT_FP8}, 112}.scale_bytes() == kVectorBytes + kMaxTileM * 4 &&
              Ring{{SHUNT_FORMAT_FP8}, 112}.max_stages() == 4);

// What the general layout keeps in the workspace for each group: its tensor maps and checked operands.
constexpr int kGeneralGroupBytes = 512;

}  // namespace shunt::sm90
