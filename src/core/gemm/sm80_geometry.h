// The shapes of the portable GEMM's tiles and buffers, which its configuration and its kernel must agree on.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/device/code_path.h"
#include "core/formats/formats.h"
#include "core/gemm/config.h"

namespace shunt::sm80 {

// Rows of B in a tile: of one matrix or, if the launch has two, half as many of each.
constexpr int kTileN = 256;
static_assert(kTileN >= kLeastGeneralTileN);

// A stage has four vectors of each row of B, one for each lane of a quad.
constexpr int kStageRowBytes = 4 * kVectorBytes;
constexpr int kStageWeightBytes = kTileN * kStageRowBytes;

// Elements of K in a pipeline stage.
SHUNT_HD constexpr int tile_k(Format weights) { return 4 * weights.width_multiple(); }

// Dequantising takes registers, and the more so with a scale for each few codes. 64 rows already hide its time.
// In FP8, more than 80 would leave no registers to overlap one octet's mmas with the next one's.
SHUNT_HD constexpr int tallest_tile(Format weights) {
  return !weights.has_scales() ? kMaxTileM : weights.scale_type() == ScaleType::kF32 ? 80 : 64;
}

// A block works out this many tiles at a time, unless it claims them.
constexpr int kTurnJobs = 20;

// The ring of operand buffers in shared memory, after the jobs and barriers. A stage is B, a panel, A in BF16, and A's
// scales.
struct Ring {
  static constexpr int kMaxStages = 8;
  static constexpr int kOffset = 3072;

  Format format;  // of B
  int32_t tile_m = 0;

  // A panel has the scales of B for one stage or several: one F32 of each row, or else 16 bytes. It holds the two
  // aligned vectors that cover those, and then the three aligned words that cover INT4's zero points.
  SHUNT_HD constexpr int panel_scales() const {
    return format.scale_bytes() % kWordBytes == 0 ? 1 : kVectorBytes / format.scale_bytes();
  }
  SHUNT_HD constexpr int panel_row_bytes() const {
    return panel_scales() == 1 ? format.scale_bytes() : 2 * kVectorBytes;
  }
  SHUNT_HD constexpr int zero_point_row_bytes() const {
    return format.code_type() == CodeType::kInt4 ? 3 * kWordBytes : 0;
  }

  SHUNT_HD constexpr int zero_points_offset() const { return kStageWeightBytes + kTileN * panel_row_bytes(); }
  SHUNT_HD constexpr int rows_offset() const { return zero_points_offset() + kTileN * zero_point_row_bytes(); }
  SHUNT_HD constexpr int scales_offset() const {
    return rows_offset() + tile_m * tile_k(format) * bytes_of(SHUNT_DTYPE_BF16);
  }
  SHUNT_HD constexpr int stage_bytes() const {
    return round_up(scales_offset() + tile_m * format.activations().scale_bytes(), kCacheLineBytes);
  }
  SHUNT_HD constexpr int max_stages(int shared_bytes) const {
    return smaller((shared_bytes - kOffset) / stage_bytes(), kMaxStages);
  }
};
static_assert(Ring{{SHUNT_FORMAT_INT4_G32_W4A8}, 64}.max_stages(kLeastSharedBytes) == 2 &&
              Ring{{SHUNT_FORMAT_FP8}, 80}.max_stages(kLeastSharedBytes) == 3 &&
              Ring{{SHUNT_FORMAT_BF16}, kMaxTileM}.max_stages(kLeastSharedBytes) == 4);

// What the general layout keeps in the workspace for each group: its checked operands.
constexpr int kGeneralGroupBytes = 256;

}  // namespace shunt::sm80
