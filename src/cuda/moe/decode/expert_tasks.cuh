// How the experts' two products are cut into tasks.
//
// An up task is a strip of one group's gate and up. A down task is a strip of the output's columns for all groups, so
// that one block has every term of its sums, and adds them in order with no further exchange. In each pass over a task,
// a math warp has one run of pieces, of which it multiplies one in each round.
#pragma once

#include "cuda/moe/decode/shared_memory.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

struct Task {
  bool is_down;
  int set;    // of an up task
  int group;  // likewise
  int first_column;
  int passes;
  int rounds;  // in each pass
};

// A tile, and the part of its K that one warp has.
struct TilePart {
  int set = kRouted;
  int group = 0;
  int column = 0;  // the tile's first
  int part = 0;
  int parts = 1;
  int pieces = 0;  // of all parts; 0 if the warp has nothing to do
};

// The shared experts' up tasks come before the routed ones'.
class ExpertTasks {
 public:
  SHUNT_DEVICE ExpertTasks(const Parameters& parameters, int routed_groups)
      : parameters_(parameters), layer_(parameters.layer), routed_groups_(routed_groups) {}

  SHUNT_DEVICE int count_up(int set) const { return groups(set) * tiling(set).up_strips; }
  SHUNT_DEVICE int count_up() const { return count_up(kShared) + count_up(kRouted); }
  SHUNT_DEVICE int count_up_tiles() const {
    return groups(kShared) * tiling(kShared).up_tiles + groups(kRouted) * tiling(kRouted).up_tiles;
  }
  SHUNT_DEVICE int down_columns() const { return parameters_.down_tiles.value() * kTileRows; }

  SHUNT_DEVICE Task down_task(int index) const {
    return {.is_down = true,
            .first_column = index * down_columns(),
            .passes = larger(ceil_div(down_runs(kShared) + down_runs(kRouted), kWarps), 1),
            .rounds = parameters_.down_span};
  }

  // The group varies fastest, so the groups of one expert read its weights at about the same time, and HBM's once.
  SHUNT_DEVICE Task up_task(int index) const {
    const int set = index < count_up(kShared) ? kShared : kRouted;
    const auto [strip, group] = divide(set == kShared ? index : index - count_up(kShared), groups(set));
    const SetTiling& cut = tiling(set);
    return {.set = set,
            .group = first_group(set) + group,
            .first_column = strip * (kWarps >> cut.up_shift) * cut.up_tile_columns,
            .passes = 1,
            .rounds = ((cut.up_pieces - 1) >> cut.up_shift) + 1};
  }

  // The warps divide the strip's tiles, and each tile's K.
  SHUNT_DEVICE TilePart up_part(const Task& task, int warp) const {
    const SetTiling& cut = tiling(task.set);
    const int column = task.first_column + (warp >> cut.up_shift) * cut.up_tile_columns;
    const int parts = 1 << cut.up_shift;
    const int part = warp & (parts - 1);
    const int end = column < layer_.experts[task.set].intermediate ? cut.up_pieces : 0;
    return {task.set, task.group, column, part, parts, end};
  }

  // The parts of K are the same whatever the routing, so a token's bits do not depend on the other tokens.
  SHUNT_DEVICE TilePart down_part(const Task& task, int pass, int warp) const {
    const int index = pass * kWarps + warp;
    const int set = index < down_runs(kShared) ? kShared : kRouted;
    const auto [tiles, part] = tiling(set).down_parts.divide(set == kShared ? index : index - down_runs(kShared));
    const auto [group, tile] = parameters_.down_tiles.divide(tiles);
    const int column = task.first_column + tile * kTileRows;
    if (group >= groups(set) || column >= layer_.hidden) return {};
    return {set, first_group(set) + group, column, part, tiling(set).down_parts.value(), tiling(set).down_pieces};
  }

 private:
  SHUNT_DEVICE const SetTiling& tiling(int set) const { return parameters_.tilings[set]; }
  SHUNT_DEVICE int groups(int set) const { return set == kShared ? Groups::count_shared(layer_) : routed_groups_; }
  SHUNT_DEVICE int first_group(int set) const { return set == kShared ? 0 : groups(kShared); }
  SHUNT_DEVICE int down_runs(int set) const {
    return groups(set) * parameters_.down_tiles.value() * tiling(set).down_parts.value();
  }

  const Parameters& parameters_;
  const DecodeParams& layer_;
  int routed_groups_;
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
