// What the GPU blocks of a layer's two GEMMs tell each other. The sort clears it.
#pragma once

#include <array>
#include <cstdint>

namespace shunt {

struct GemmSignals {
  static constexpr int kMaxBlocks = 248;
  static constexpr int kWords = 64;

  // For each GEMM. A block or pair claims the tiles after its first by adding to it.
  std::array<uint32_t, 2> tile_counters;
  // For each block of the first GEMM. It has finished its tiles of all groups before this many runs of them.
  std::array<uint8_t, kMaxBlocks> finished_runs;
};
static_assert(sizeof(GemmSignals) == GemmSignals::kWords * sizeof(uint32_t));

// A GEMM's last tiles leave SMs idle. On Hopper the second GEMM's blocks start there, on the groups that the first has
// finished. Both launches hold the same Handover.
struct Handover {
  uint8_t* finished_runs = nullptr;  // null if the second GEMM waits for all of the first
  int32_t blocks = 0;                // of the first
  int32_t run_shift = 0;             // log2 of the groups in a run
  int32_t free_rows = 0;             // of the second's C; further ones lie on what the first's other groups read
};

}  // namespace shunt
