// How one launch of the grouped GEMM runs, on any architecture.
#pragma once

#include <cstdint>

namespace shunt {

// The limits that the API sets on a shunt_gemm_config. Every architecture's kernel serves all of this range.
constexpr int kRowQuantum = 16;  // tile_m is a multiple of it
constexpr int kMaxTileM = 128;
constexpr int kMaxSplitK = 16;
constexpr int kMaxGrid = 1024;

// No architecture cuts the general layout into narrower tiles. The limit on that layout's sizes rests on this.
constexpr int kLeastGeneralTileN = 256;

struct GemmConfig {
  int32_t tile_m = 0;
  int32_t tile_n = 0;  // columns of the output, for one block
  int32_t tile_k = 0;  // elements of K in a pipeline stage
  int32_t cta_group = 1;
  int32_t pipeline_stages = 0;
  int32_t scheduler_stages = 0;  // tiles that a block may work out ahead
  int32_t split_k = 1;
  int32_t band = 0;
  int32_t grid = 0;
  int32_t tiles_per_claim = 1;        // from a tile counter, if the launch has one; 0 leaves it unused
  bool evicts_weights_first = false;  // from L2, where they are read only once; Hopper's kernel decides for each tile
  bool is_batch_invariant = false;    // a row is summed in the same order in a tile of any height
};

}  // namespace shunt
