// The shapes of the GEMM's tiles and buffers, which the planner and the kernel must agree on.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/formats/formats.h"

namespace shunt {

// The operands are swapped on the tensor cores: rows of B (weights) are wgmma's M, and rows of A (tokens) are its N,
// which can change from tile to tile. So a group is padded to 16 rows, not to 128.
constexpr int kRowQuantum = 16;
constexpr int kMaxTileM = 128;
constexpr int kHalfN = 128;         // rows of B in one FP8 scale block; swapped, each math warpgroup has one half
constexpr int kTileN = 2 * kHalfN;  // in a gated GEMM, one half is the gate's and the other the up's
constexpr int kSchedulerStages = 4;
constexpr int kMaxSplitK = 16;
constexpr int kMaxGrid = 1024;
constexpr int kSwizzleBytes = 128;

// Elements of K in a pipeline stage.
SHUNT_HD constexpr int tile_k(Format weights) { return weights.id == SHUNT_FORMAT_BF16 ? 64 : kFp8Block; }

// A swapped row costs more than an upright one, in FP8 about a fifth, so taller tiles stand upright, padded to
// kMaxTileM. Widened weights can only be wgmma's M.
SHUNT_HD constexpr int most_swap_ab_rows(Format weights) {
  if (weights.id == SHUNT_FORMAT_FP8) return 96;
  return weights.id == SHUNT_FORMAT_BF16 ? 112 : kMaxTileM;
}

struct GemmConfig {
  int32_t tile_m = kMaxTileM;
  int32_t cta_group = 1;
  int32_t pipeline_stages = 0;
  int32_t split_k = 1;
  int32_t band = 0;
  int32_t grid = 0;
  bool evicts_weights_first = false;  // from L2, where they are read only once
};

// How a tile leaves: in chunks of `tma_bm` rows through two alternating buffers. One is set aside; the other, which
// only a tile of several chunks needs, is a stage borrowed from the ring. A chunk lies in its buffer either as swizzled
// boxes, for a tensor map, or as whole rows, for one copy each.
struct Staging {
  static constexpr int kSwizzleBytes = shunt::kSwizzleBytes;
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

// The one-byte scales of a tile's rows of B, for a stretch of K.
struct Panel {
  static constexpr int kNumBuffers = 2;
  static constexpr int kScales = 32;                        // of a row
  static constexpr int kRowBytes = kScales + kVectorBytes;  // they are fetched as aligned vectors
  static constexpr int kBytes = kTileN * kRowBytes;
};

// The ring of operand buffers in shared memory. A stage is two halves of B, then A. After the ring come the scales: in
// FP8 each stage's, and in the microscaled formats the panels.
struct Ring {
  static constexpr int kSharedBytes = 227 * 1024;
  static constexpr int kMaxStages = 8;
  static constexpr int kControlBytes = 832;  // barriers and scheduled tiles
  static constexpr int kReservedBytes = Staging::kBufferBytes + kControlBytes;

  Format format;  // of B
  int32_t tile_m = 0;

  SHUNT_HD constexpr int b_row_bytes() const { return static_cast<int>(format.code_bytes(tile_k(format))); }
  SHUNT_HD constexpr int half_bytes() const { return kHalfN * b_row_bytes(); }

  // A arrives in boxes, so that a short tile loads little more than its rows.
  SHUNT_HD constexpr int a_box_rows() const { return tile_m % 32 == 0 ? 32 : kRowQuantum; }
  SHUNT_HD constexpr int a_spans() const {
    return static_cast<int>(format.activations().code_bytes(tile_k(format))) / kSwizzleBytes;
  }
  // An upright tile reads its padding too, which must not be the next stage.
  SHUNT_HD constexpr int a_rows() const { return tile_m > most_swap_ab_rows(format) ? kMaxTileM : tile_m; }
  SHUNT_HD constexpr int a_span_bytes() const { return a_rows() * kSwizzleBytes; }
  SHUNT_HD constexpr int stage_bytes() const {
    const bool may_be_borrowed = tile_m > Staging{sizeof(float)}.tma_bm();
    return larger(2 * half_bytes() + a_spans() * a_span_bytes(),
                  may_be_borrowed ? round_up(Staging::kBufferBytes, 8 * kSwizzleBytes) : 0);
  }

  SHUNT_HD constexpr int micro_scales_per_stage() const { return tile_k(format) / format.block(); }
  SHUNT_HD constexpr int scale_bytes() const { return format.id == SHUNT_FORMAT_FP8 ? kVectorBytes + a_rows() * 4 : 0; }
  SHUNT_HD constexpr bool has_panels() const { return format.has_scales() && format.id != SHUNT_FORMAT_FP8; }

  SHUNT_HD constexpr int max_stages() const {
    const int room = kSharedBytes - kReservedBytes - (has_panels() ? Panel::kNumBuffers * Panel::kBytes : 0);
    return smaller(room / (stage_bytes() + scale_bytes()), kMaxStages);
  }
};
static_assert(Ring{{SHUNT_FORMAT_FP8}, 112}.scale_bytes() == kVectorBytes + kMaxTileM * 4 &&
              Ring{{SHUNT_FORMAT_FP8}, 112}.max_stages() == 4);

// What the general layout keeps in the workspace for each group: its tensor maps and checked operands.
constexpr int kGeneralGroupBytes = 512;

}  // namespace shunt
