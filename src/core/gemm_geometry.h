// The shapes of the GEMM's tiles and buffers, which the planner and the kernel must agree on.
#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "core/formats.h"

namespace shunt {

// The operands are swapped on the tensor cores: rows of B (weights) are wgmma's M, and rows of A (tokens) are its N,
// which can change from tile to tile. So a group is padded to 16 rows, not to 128.
constexpr int kRowQuantum = 16;
constexpr int kMaxTileM = 128;
constexpr int kHalfN = 128;         // rows of B for each of the two math warpgroups: one FP8 scale block
constexpr int kTileN = 2 * kHalfN;  // in a gated GEMM, one half is the gate's and the other the up's
constexpr int kSchedulerStages = 2;
constexpr int kMaxSplitK = 16;
constexpr int kMaxGrid = 1024;
constexpr int kSwizzleBytes = 128;

// Elements of K in a pipeline stage.
SHUNT_HD constexpr int tile_k(Format weights) { return weights.id == SHUNT_FORMAT_BF16 ? 64 : kFp8Block; }

struct GemmConfig {
  int32_t tile_m = kMaxTileM;
  int32_t cta_group = 1;
  int32_t pipeline_stages = 0;
  int32_t split_k = 1;
  int32_t band = 0;
  int32_t grid = 0;
};

// How a math warpgroup's half of a tile leaves: in chunks of `tma_bm` rows through alternating buffers. A chunk lies in
// its buffer either as swizzled boxes, for a tensor map, or as whole rows, for one copy each.
struct Staging {
  static constexpr int kSwizzleBytes = shunt::kSwizzleBytes;
  static constexpr int kNumBuffers = 2;
  static constexpr int kChunkBytes = 8192;
  // Whole rows lie in 8 bands, by row mod 8, each 16 bytes further round the banks than the last.
  static constexpr int kBandBytes = kChunkBytes / 8 + kVectorBytes;
  static constexpr int kBufferBytes = 8 * kBandBytes;

  int32_t element_bytes;

  SHUNT_HD constexpr int row_bytes() const { return kHalfN * element_bytes; }
  SHUNT_HD constexpr int tma_bm() const { return kChunkBytes / row_bytes(); }
  SHUNT_HD constexpr int stage_n() const { return kSwizzleBytes / element_bytes; }
  SHUNT_HD constexpr int box_bytes() const { return tma_bm() * kSwizzleBytes; }
  SHUNT_HD constexpr int row_offset(int row) const { return row % 8 * kBandBytes + row / 8 * row_bytes(); }
};

// The ring of operand buffers in shared memory. A stage is two halves of B, then A; all stages' scales follow the ring.
struct Ring {
  static constexpr int kSharedBytes = 227 * 1024;
  static constexpr int kMaxStages = 8;
  static constexpr int kControlBytes = 448;  // barriers and scheduled tiles
  static constexpr int kReservedBytes = 2 * Staging::kNumBuffers * Staging::kBufferBytes + kControlBytes;

  Format format;  // of B
  int32_t tile_m = 0;

  SHUNT_HD constexpr int b_row_bytes() const { return static_cast<int>(format.code_bytes(tile_k(format))); }
  SHUNT_HD constexpr int half_bytes() const { return kHalfN * b_row_bytes(); }

  // A arrives in boxes, so that a short tile loads little more than its rows.
  SHUNT_HD constexpr int a_box_rows() const { return tile_m % 32 == 0 ? 32 : kRowQuantum; }
  SHUNT_HD constexpr int a_spans() const {
    return static_cast<int>(format.activations().code_bytes(tile_k(format))) / kSwizzleBytes;
  }
  SHUNT_HD constexpr int a_span_bytes() const { return tile_m * kSwizzleBytes; }
  SHUNT_HD constexpr int stage_bytes() const { return 2 * half_bytes() + a_spans() * a_span_bytes(); }

  // A row's one-byte scales are fetched as aligned words, so one more word than they fill.
  SHUNT_HD constexpr int scale_words_per_row() const { return tile_k(format) / format.block() / 4 + 1; }
  SHUNT_HD constexpr int scale_bytes() const {
    if (!format.has_scales()) return 0;
    return format.id == SHUNT_FORMAT_FP8 ? kVectorBytes + tile_m * 4 : kTileN * scale_words_per_row() * 4;
  }

  SHUNT_HD constexpr int max_stages() const {
    return smaller((kSharedBytes - kReservedBytes) / (stage_bytes() + scale_bytes()), kMaxStages);
  }
};

// What the general layout keeps in the workspace for each group: its tensor maps and checked operands.
constexpr int kGeneralGroupBytes = 512;

}  // namespace shunt
