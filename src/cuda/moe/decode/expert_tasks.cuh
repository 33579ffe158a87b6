// The decoding kernel's second and third phases: the experts' two products.
//
// An up task is a strip of one group's gate and up. A down task is a strip of the output's columns for all groups, so
// that one block has every term of its sums, and adds them in order with no further exchange.
#pragma once

#include "cuda/moe/decode/groups.cuh"
#include "cuda/moe/decode/product.cuh"

namespace shunt::cuda::decode {

SHUNT_DEVICE float round_to_bf16(float value) {
  return unpack_pair<SHUNT_DTYPE_BF16>(pack_pair<SHUNT_DTYPE_BF16>(value, 0.0F)).x;
}

// Starts to bring some rows of an expert, and their scales, into L2: at most `most_bytes`, and nothing if wide gaps lie
// between the rows.
SHUNT_DEVICE void prefetch_rows(const Weights& weights, int expert, int first, int rows, int k, int most_bytes) {
  with_decoded_format(weights.format, [&]<shunt_format kFormat> {
    constexpr Format kKnown{kFormat};
    const auto prefetch = [&](const std::byte* start, int count, int64_t stride, int64_t bytes) {
      if (stride <= 2 * bytes) prefetch_range(start, smaller<int64_t>((count - 1) * stride + bytes, most_bytes));
    };
    prefetch(weights.row(expert, first), rows, weights.row_stride, kKnown.code_bytes(k));
    if constexpr (kKnown.has_scales()) {
      const int first_block = not_negative(first) / kKnown.weight_block_rows();
      prefetch(weights.scales + expert * weights.scale_expert_stride + first_block * weights.scale_row_stride,
               not_negative(first + rows - 1) / kKnown.weight_block_rows() - first_block + 1, weights.scale_row_stride,
               kKnown.blocks(k) * kKnown.scale_bytes());
    }
  });
}

// The tasks in the order in which they are claimed: the shared experts' up tasks, the routed ones', the down tasks.
class ExpertTasks {
 public:
  SHUNT_DEVICE ExpertTasks(const Parameters& parameters, const Groups& groups)
      : parameters_(parameters), layer_(parameters.layer), groups_(groups) {}

  SHUNT_DEVICE int count_up() const { return up_tasks_of(kShared) + up_tasks_of(kRouted); }
  SHUNT_DEVICE int count() const { return count_up() + parameters_.down_tasks; }

  // Keeps HBM busy while blocks are between tasks, and above all while they wait for the last activations.
  SHUNT_DEVICE void prefetch(int task) const {
    const int warp = warp_index();
    if (task < count_up()) {
      if (warp >= 2) return;
      const Strip strip = locate(task);
      const DecodeExperts& experts = layer_.experts[strip.set];
      const int columns = smaller(tiling(strip.set).up_strip_columns(), experts.intermediate - strip.first_column);
      const Weights& weights = warp == 0 ? experts.gate : experts.up;
      if (elect_one()) prefetch_rows(weights, strip.group.slot, strip.first_column, columns, layer_.hidden, 1 << 17);
    } else if (task < count() && groups_of(kRouted) > 0) {
      const DecodeExperts& experts = layer_.experts[kRouted];
      const int first = (task - count_up()) * down_columns();
      const int columns = smaller(down_columns(), layer_.hidden - first);
      const int64_t room = parameters_.down_prefetch_bytes - warp * columns * experts.down.row_stride;
      if (warp >= groups_of(kRouted) || room <= 0) return;
      const int slot = groups_[groups_of(kShared) + warp].slot;
      if (elect_one()) prefetch_rows(experts.down, slot, first, columns, experts.intermediate, room);
    }
  }

  // The warps divide the strip's tiles, and each tile's K. It takes the block's next task on the way.
  SHUNT_DEVICE int run_up(int task, Claims& claims) const {
    const auto [set, group, first_column] = locate(task);
    const DecodeExperts& experts = layer_.experts[set];
    const int parts = 1 << tiling(set).up_shift;
    const int warp = warp_index();
    const int part = warp & (parts - 1);
    const int quad = lane_index() / 4;
    const int column = first_column + (warp >> tiling(set).up_shift) * kUpTileColumns + quad;
    const bool has_tile = column - quad < experts.intermediate;
    const Operands operands{{{experts.gate, group.slot, column}, {experts.up, group.slot, column}},
                            quad < group.size ? experts.tokens.row(group.members[quad].token) : nullptr,
                            layer_.hidden};
    auto* partials = scratch<float4[kWarpSize]>() + claims.parity() * kWarps;
    if (has_tile) partials[warp][lane_index()] = multiply(operands, {part, tiling(set).up_pieces, parts});
    const int next = claims.sync_and_take();
    if (!has_tile || part != parts - 1) return next;  // the last part has the fewest pieces

    float4 sums{};
#pragma unroll 4
    for (int other = warp - part; other <= warp; ++other) {
      const float4 partial = partials[other][lane_index()];
      sums = {sums.x + partial.x, sums.y + partial.y, sums.z + partial.z, sums.w + partial.w};
    }
#pragma unroll 1
    for (int i = 0, member = lane_index() % 4 * 2; i < 2 && member < group.size; ++i, ++member) {
      const float gate = round_to_bf16(operands.rows[0].finish(i == 0 ? sums.x : sums.y));
      const float up = round_to_bf16(operands.rows[1].finish(i == 0 ? sums.z : sums.w));
      store_element(experts.activations.row(group.members[member].row), column, SHUNT_DTYPE_BF16,
                    experts.activation(gate, up));
    }
    return next;
  }

  // A warp takes one part of K of one tile of one group at a time. The parts are the same whatever the routing, so a
  // token's bits do not depend on the other tokens. It takes the block's next task on the way.
  SHUNT_DEVICE int run_down(int task, Claims& claims) const {
    const int first_column = (task - count_up()) * down_columns();
    const int shared_items = down_items_of(kShared);
    const int items = shared_items + down_items_of(kRouted);
#pragma unroll 1
    for (int item = warp_index(); item < items; item += kWarps) {
      const bool is_shared = item < shared_items;
      multiply_down(is_shared ? kShared : kRouted, is_shared ? item : item - shared_items, first_column);
    }
    const int next = claims.sync_and_take();
    for (int index = thread_index(); index < layer_.num_tokens() * down_columns(); index += kThreads) {
      const auto [token, tile] = parameters_.down_tiles.divide(index / kTileRows);
      const int column = tile * kTileRows + index % kTileRows;
      if (first_column + column >= layer_.hidden) continue;
      store_element(layer_.output.row(token), first_column + column, layer_.output.dtype, sum_terms(token, column));
    }
    return next;
  }

 private:
  static constexpr int kRouted = DecodeParams::kRouted;
  static constexpr int kShared = DecodeParams::kShared;

  struct Strip {
    int set;
    const Group& group;
    int first_column;
  };

  SHUNT_DEVICE const SetTiling& tiling(int set) const { return parameters_.tilings[set]; }
  SHUNT_DEVICE int groups_of(int set) const {
    return set == kShared ? Groups::count_shared(layer_) : groups_.count_routed();
  }
  SHUNT_DEVICE const Group& group_of(int set, int index) const {
    return groups_[index + (set == kShared ? 0 : groups_of(kShared))];
  }
  SHUNT_DEVICE int up_tasks_of(int set) const { return groups_of(set) * tiling(set).up_strips; }
  SHUNT_DEVICE int down_columns() const { return parameters_.down_tiles.value() * kTileRows; }
  SHUNT_DEVICE int down_items_of(int set) const {
    return groups_of(set) * parameters_.down_tiles.value() * tiling(set).down_parts.value();
  }

  // The group varies fastest, so the groups of one expert read its weights at about the same time, and HBM's once.
  SHUNT_DEVICE Strip locate(int task) const {
    const int set = task < up_tasks_of(kShared) ? kShared : kRouted;
    const auto [strip, group] = divide(set == kShared ? task : task - up_tasks_of(kShared), groups_of(set));
    return {set, group_of(set, group), strip * tiling(set).up_strip_columns()};
  }

  SHUNT_DEVICE float* partial_row(int set, int row, int part) const {
    return scratch<float>() +
           (tiling(set).first_partial + row * tiling(set).down_parts.value() + part) * down_columns();
  }

  SHUNT_DEVICE void multiply_down(int set, int item, int first_column) const {
    const DecodeExperts& experts = layer_.experts[set];
    const auto [tiles, part] = tiling(set).down_parts.divide(item);
    const auto [index, tile] = parameters_.down_tiles.divide(tiles);
    if (first_column + tile * kTileRows >= layer_.hidden) return;
    const Group& group = group_of(set, index);
    const int quad = lane_index() / 4;
    const int column = tile * kTileRows + quad;
    const int last = layer_.hidden - 1;  // the width may end in the middle of a tile
    const Operands operands{{{experts.down, group.slot, first_column + column},
                             {experts.down, group.slot, smaller(first_column + column + kTileRows / 2, last)}},
                            quad < group.size ? experts.activations.row(group.members[quad].row) : nullptr,
                            experts.intermediate};
    const int first = part * tiling(set).down_span;
    const float4 sums = multiply(operands, {first, smaller(first + tiling(set).down_span, tiling(set).down_pieces), 1});
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int member = lane_index() % 4 * 2 + i;
      if (member >= group.size) break;
      float* partial = partial_row(set, group.members[member].row, part) + column;
      partial[0] = operands.rows[0].finish(i == 0 ? sums.x : sums.y, part == 0);
      partial[kTileRows / 2] = operands.rows[1].finish(i == 0 ? sums.z : sums.w, part == 0);
    }
  }

  SHUNT_DEVICE float result(int set, int row, int column) const {
    const float* partial = partial_row(set, row, 0) + column;
    float sum = partial[0];
#pragma unroll 2
    for (int part = 1; part < tiling(set).down_parts.value(); ++part) sum += partial[part * down_columns()];
    return round_to_bf16(sum);
  }

  SHUNT_DEVICE float sum_terms(int token, int column) const {
    const int top_k = layer_.route.rule.top_k;
    float sum = 0.0F;
#pragma unroll 2
    for (int choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      if (groups_.is_served(choice)) sum = fmaf(groups_.weight(choice), result(kRouted, choice, column), sum);
    }
    return groups_of(kShared) > 0 ? sum + result(kShared, token, column) : sum;
  }

  const Parameters& parameters_;
  const DecodeParams& layer_;
  const Groups& groups_;
};

}  // namespace shunt::cuda::decode
