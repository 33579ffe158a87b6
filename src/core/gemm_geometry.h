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

// Elements of K in a pipeline stage: one 128-byte swizzle span of A.
SHUNT_HD constexpr int tile_k(Format weights) { return weights.id == SHUNT_FORMAT_FP8 ? kFp8Block : 64; }

struct GemmConfig {
  int32_t tile_m = kMaxTileM;
  int32_t cta_group = 1;
  int32_t pipeline_stages = 0;
  int32_t split_k = 1;
  int32_t band = 0;
  int32_t grid = 0;
};

// How a math warpgroup's half of a tile leaves: in chunks of `tma_bm` rows through alternating buffers, each chunk as
// boxes of one swizzle span.
struct Staging {
  static constexpr int kSwizzleBytes = 128;
  static constexpr int kNumBuffers = 2;
  static constexpr int kChunkBytes = 8192;

  int32_t element_bytes;

  SHUNT_HD constexpr int row_bytes() const { return kHalfN * element_bytes; }
  SHUNT_HD constexpr int tma_bm() const { return kChunkBytes / row_bytes(); }
  SHUNT_HD constexpr int stage_n() const { return kSwizzleBytes / element_bytes; }
};

}  // namespace shunt
