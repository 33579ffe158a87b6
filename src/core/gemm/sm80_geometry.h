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

// A block works out this many tiles at a time.
constexpr int kQueuedJobs = 32;
constexpr int kJobBytes = 48;

// The ring of operand buffers in shared memory, after the jobs. A stage is B, then A in BF16, then A's scales.
struct Ring {
  static constexpr int kMaxStages = 8;
  static constexpr int kOffset = kQueuedJobs * kJobBytes;

  Format format;  // of B
  int32_t tile_m = 0;

  SHUNT_HD constexpr int scales_offset() const {
    return kStageWeightBytes + tile_m * tile_k(format) * bytes_of(SHUNT_DTYPE_BF16);
  }
  SHUNT_HD constexpr int stage_bytes() const { return scales_offset() + tile_m * format.activations().scale_bytes(); }
  SHUNT_HD constexpr int max_stages(int shared_bytes) const {
    return smaller((shared_bytes - kOffset) / stage_bytes(), kMaxStages);
  }
};
static_assert(Ring{{SHUNT_FORMAT_MXFP4_W4A8}, kMaxTileM}.max_stages(kLeastSharedBytes) == 2 &&
              Ring{{SHUNT_FORMAT_FP8}, kMaxTileM}.max_stages(kLeastSharedBytes) == 3);

// What the general layout keeps in the workspace for each group: its checked operands.
constexpr int kGeneralGroupBytes = 256;

}  // namespace shunt::sm80
