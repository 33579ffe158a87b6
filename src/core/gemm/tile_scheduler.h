// Numbers the tiles of a grouped GEMM in one fixed order, and finds the tile that has a given number. By default a
// block takes every grid-th tile, with no communication. A block that claims its numbers from a counter uses step_by.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/base/divisor.h"

namespace shunt {

struct Problem {
  int32_t m = 0;
  int32_t n = 0;
  int32_t k = 0;
  int32_t l = 0;  // batches; 0 reads as 1
};

struct Tiling {
  Divisor tile_m;
  Divisor tile_n;  // of the pair of blocks, under cta_group 2
  Divisor tile_k;
  int32_t max_groups = 0;
  int32_t cta_group = 1;
  int32_t num_stages = 0;  // items that may be worked out ahead; 0 is a single wave
  int32_t band = 0;        // m-tiles swept across n before the next ones, so that they stay in L2; 0 is all

  SHUNT_HD constexpr int32_t m_tiles(const Problem& problem) const { return tile_m.divide_up(problem.m); }
  SHUNT_HD constexpr int32_t n_tiles(const Problem& problem) const { return tile_n.divide_up(problem.n); }
  SHUNT_HD constexpr int32_t k_tiles(const Problem& problem) const { return tile_k.divide_up(problem.k); }
  SHUNT_HD constexpr int64_t tiles(const Problem& problem) const {
    return int64_t{larger(problem.l, 1)} * m_tiles(problem) * n_tiles(problem);
  }
  SHUNT_HD constexpr int32_t over_cta_group(int32_t value) const { return cta_group == 2 ? value / 2 : value; }
};

struct WorkItem {
  int32_t group = 0;
  int32_t m = 0;
  int32_t n = 0;
  int32_t l = 0;
  int32_t k_tile_count = 0;
  bool group_changed = false;
  bool valid = false;
};

// `Problems` has size() and a Problem operator[](group). All tiles together number fewer than 2^31.
// On the device a whole warp shares one iterator, and all its lanes call next() together.
template <class Problems>
class TileScheduler {
 public:
  SHUNT_HD TileScheduler(const Tiling& tiling, const Problems& problems, int block, int grid)
      : tiling_(tiling), problems_(problems), tile_(tiling.over_cta_group(block)), step_(tiling.over_cta_group(grid)) {}

  SHUNT_HD WorkItem next() {
    const bool first = previous_group_ < 0;
    if ((!first && tiling_.num_stages == 0) || !seek()) return {};
    WorkItem item = locate(problems_[group_], static_cast<int32_t>(tile_));
    item.group = group_;
    item.group_changed = group_ != previous_group_;
    previous_group_ = group_;
    tile_ += step_;
    return item;
  }

  // Makes the next item the one `tiles` after the last, instead of one grid's worth after it: for blocks that claim
  // tiles.
  SHUNT_HD void step_by(uint32_t tiles) { tile_ += tiles - step_; }

 private:
  static constexpr int kGroupsPerLane = 8;

  SHUNT_HD int num_groups() const { return smaller(problems_.size(), tiling_.max_groups); }

  // Moves group_ to the group that holds tile_. After the first tile that is mostly one of the next 32. A small batch
  // leaves most groups empty, so beyond those it looks at 256 at a time.
  SHUNT_HD bool seek() {
    if (previous_group_ >= 0 && group_ < num_groups() && skip<1>()) return true;
    while (num_groups() - group_ > kWarpSize) {
      if (skip<kGroupsPerLane>()) break;
    }
    return group_ < num_groups() && skip<1>();
  }

  // Of the next 32 runs of kSpan groups, skips those that end before tile_. True if one of them holds it.
  template <int kSpan>
  SHUNT_HD bool skip() {
#ifdef __CUDA_ARCH__
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    uint32_t through = tiles_in<kSpan>(group_ + lane * kSpan);  // becomes the inclusive prefix sum
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const uint32_t below = __shfl_up_sync(~0U, through, distance);
      if (lane >= distance) through += below;
    }
    const int runs = __popc(__ballot_sync(~0U, through <= tile_));
    const uint32_t skipped = __shfl_sync(~0U, through, larger(runs - 1, 0));
    if (runs > 0) tile_ -= skipped;
#else
    int runs = 0;
    for (; runs < kWarpSize; ++runs) {
      const uint32_t tiles = tiles_in<kSpan>(group_ + runs * kSpan);
      if (tiles > tile_) break;
      tile_ -= tiles;
    }
#endif
    group_ += runs * kSpan;
    return runs < kWarpSize;
  }

  template <int kSpan>
  SHUNT_HD uint32_t tiles_in(int first_group) const {
    uint32_t tiles = 0;
    // No branch, so that a lane's loads overlap.
    for (int i = 0; i < kSpan; ++i) {
      const auto count = static_cast<uint32_t>(tiling_.tiles(problems_[smaller(first_group + i, num_groups() - 1)]));
      tiles += first_group + i < num_groups() ? count : 0;
    }
    return tiles;
  }

  // Within a band m varies fastest, then n; then come the other bands, then the other batches.
  SHUNT_HD WorkItem locate(const Problem& problem, int32_t index) const {
    const int32_t m_tiles = tiling_.m_tiles(problem);
    const int32_t n_tiles = tiling_.n_tiles(problem);
    const int32_t band = tiling_.band > 0 ? smaller(tiling_.band, m_tiles) : m_tiles;
    const Divided batch = divide(index, m_tiles * n_tiles);
    const Divided bands = divide(batch.remainder, band * n_tiles);
    const int32_t band_start = bands.quotient * band;
    const Divided column = divide(bands.remainder, smaller(band, m_tiles - band_start));
    return {.m = band_start + column.remainder,
            .n = column.quotient,
            .l = batch.quotient,
            .k_tile_count = tiling_.k_tiles(problem),
            .valid = true};
  }

  const Tiling& tiling_;
  const Problems& problems_;
  uint32_t tile_;  // counted from the start of group_
  uint32_t step_;
  int32_t group_ = 0;
  int32_t previous_group_ = -1;
};

// Rows of [M, N, K, L].
struct ProblemTable {
  const int32_t* rows = nullptr;
  int32_t num_groups = 0;

  SHUNT_HD int32_t size() const { return num_groups; }
  SHUNT_HD Problem operator[](int group) const {
    const int32_t* row = rows + int64_t{4} * group;
    return {row[0], row[1], row[2], row[3]};
  }
};

}  // namespace shunt
