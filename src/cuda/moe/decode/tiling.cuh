// Cuts a decoding batch into tasks, on the host.
#pragma once

#include <algorithm>

#include "cuda/moe/decode/input_tasks.cuh"
#include "cuda/moe/route.cuh"

namespace shunt::cuda::decode {

constexpr int kMostWarpShift = 4;  // log2 of kWarps
constexpr int kPartialRowBytes = kTileRows * sizeof(float);

// The router's product gets the smallest tasks that still fit one wave, beside the rounding tasks.
inline void cut_input_tasks(Parameters& parameters, int blocks) {
  const DecodeParams& layer = parameters.layer;
  for (int set = 0; set < 2; ++set) {
    if (!layer.experts[set].writes_tokens) continue;
    parameters.rounding_tasks[set] = ceil_div(layer.num_tokens() * rounding_warps_per_token(layer.hidden), kWarps);
    parameters.input_tasks += parameters.rounding_tasks[set];
  }
  if (layer.logits.num_tokens == 0) return;
  const int token_groups = ceil_div(layer.num_tokens(), kLogitTokens);
  const auto strips = [&](int shift) { return ceil_div(layer.logits.num_experts, kWarps >> shift); };
  int shift = kMostWarpShift;
  while (shift > 0 && token_groups * strips(shift) + parameters.input_tasks > blocks) --shift;
  parameters.logit_shift = shift;
  parameters.logit_strips = Divisor(strips(shift));
  parameters.logit_tasks = token_groups * strips(shift);
  parameters.input_tasks += parameters.logit_tasks;
}

// Small tasks balance best, but a task must give every warp a piece, or too few bytes are in flight.
inline void cut_up_tasks(Parameters& parameters) {
  const DecodeParams& layer = parameters.layer;
  for (int set = 0; set < 2; ++set) {
    const DecodeExperts& experts = layer.experts[set];
    SetTiling& tiling = parameters.tilings[set];
    tiling.up_pieces = ceil_div(layer.hidden, piece_elements(experts.up.format));
    const auto is_even = [&](int parts) { return 4 * tiling.up_pieces >= 3 * round_up(tiling.up_pieces, parts); };
    tiling.up_shift = kMostWarpShift;
    while (tiling.up_shift > 0 &&
           (!is_even(1 << tiling.up_shift) || ceil_div(tiling.up_pieces, 1 << tiling.up_shift) < 1))
      --tiling.up_shift;
    tiling.up_strips = ceil_div(experts.intermediate, tiling.up_strip_columns());
  }
}

inline int count_partial_rows(const Parameters& parameters) {
  const SetTiling& last = parameters.tilings[1];
  return last.first_partial + parameters.layer.rows_of(1) * last.down_parts.value();
}

// One wave of tasks if that keeps most blocks busy, and parts of K that are short enough to keep all warps busy; both
// as far as shared memory holds the partial sums.
inline void cut_down_tasks(Parameters& parameters, int blocks) {
  constexpr int kItemsPerWarp = 4;
  const DecodeParams& layer = parameters.layer;
  const int all_tiles = ceil_div(layer.hidden, kTileRows);
  const int most_tiles = kScratchBytes / kPartialRowBytes / std::max(layer.rows_of(0) + layer.rows_of(1), 1);
  const int waves = ceil_div(all_tiles, blocks);
  int tiles = ceil_div(waves, ceil_div(waves, most_tiles));
  if (4 * all_tiles < 3 * tiles * blocks * ceil_div(waves, tiles)) tiles = 1;
  parameters.down_tiles = Divisor(tiles);
  parameters.down_tasks = ceil_div(all_tiles, tiles);

  const int groups[2] = {std::min(layer.num_choices(), layer.local_slots), 1};
  int64_t pieces = 0;
  for (int set = 0; set < 2; ++set) {
    const DecodeExperts& experts = layer.experts[set];
    parameters.tilings[set].down_pieces = ceil_div(experts.intermediate, piece_elements(experts.down.format));
    pieces += int64_t{groups[set]} * tiles * parameters.tilings[set].down_pieces;
  }
  for (auto span = static_cast<int>(std::max<int64_t>(pieces / (kWarps * kItemsPerWarp), 1));; span *= 2) {
    for (SetTiling& tiling : parameters.tilings) {
      tiling.down_parts = Divisor(std::max(ceil_div(tiling.down_pieces, span), 1));
      tiling.down_span = ceil_div(tiling.down_pieces, tiling.down_parts.value());
    }
    parameters.tilings[1].first_partial = layer.rows_of(0) * parameters.tilings[0].down_parts.value();
    if (int64_t{count_partial_rows(parameters)} * tiles * kPartialRowBytes <= kScratchBytes) return;
  }
}

inline Parameters cut_into_tasks(const DecodeParams& layer, int blocks) {
  Parameters parameters{.layer = layer};
  const int key_bytes = TokenRouter::shared_words(layer.route.rule) * static_cast<int>(sizeof(uint32_t));
  parameters.routing_warps = std::min({layer.num_tokens(), kWarps, kScratchBytes / key_bytes});
  cut_input_tasks(parameters, blocks);
  cut_up_tasks(parameters);
  cut_down_tasks(parameters, blocks);

  const int64_t up_task_bytes =
      2 * parameters.tilings[0].up_strip_columns() * layer.experts[0].up.format.code_bytes(layer.hidden);
  parameters.prefetch_distance = static_cast<int>(blocks * 0 * 1024 / up_task_bytes);
  parameters.down_prefetch_bytes = 0 * 1024;
  parameters.shared_prefetch_bytes = 48 * 1024;
  return parameters;
}

inline size_t scratch_bytes(const Parameters& parameters) {
  const size_t keys =
      parameters.routing_warps * TokenRouter::shared_words(parameters.layer.route.rule) * sizeof(uint32_t);
  const size_t up_partials = 2 * kThreads * sizeof(float4);
  const size_t down_partials =
      size_t{kPartialRowBytes} * count_partial_rows(parameters) * parameters.down_tiles.value();
  return std::max({keys, up_partials, down_partials});
}

}  // namespace shunt::cuda::decode
