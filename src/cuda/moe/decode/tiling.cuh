// Cuts a decoding batch into tasks, on the host.
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/gemm/kernel_format.h"
#include "cuda/moe/decode/input_tasks.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

constexpr int kMostWarpShift = 4;  // log2 of kWarps
constexpr int kMostBoxRowBytes = 1024;
constexpr int kMostBoxBandBytes = 256 * kMapElementBytes;
constexpr int kPartialRowBytes = kTileRows * sizeof(float);
static_assert((DecodeLimits::kMaxChoices + DecodeLimits::kMaxTokens) * kPartialRowBytes <= kScratchBytes);

// The router's product gets the smallest tasks that still leave a block for each of the other tasks.
inline InputTiling cut_input_tasks(const DecodeParams& layer, int blocks) {
  InputTiling tiling;
  for (int set = 0; set < 2; ++set) {
    if (!layer.experts[set].writes_tokens) continue;
    tiling.encoding_tasks[set] = ceil_div(layer.num_tokens() * encoding_warps_per_token(layer.hidden), kWarps);
    tiling.all_encoding_tasks += tiling.encoding_tasks[set];
  }
  if (layer.logits.num_tokens > 0) {
    tiling.logit_tiles = Divisor(ceil_div(layer.logits.num_experts, kTileRows));
    const int tiles = tiling.logit_tiles.value() * ceil_div(layer.num_tokens(), kGroupRows);
    const int spare_blocks = blocks - tiling.all_encoding_tasks - layer.num_tokens();
    const int most_parts =
        DecodeLimits::most_logit_parts(layer.logits.hidden, int64_t{layer.num_tokens()} * layer.logits.num_experts);
    int parts = std::clamp(spare_blocks / tiles, 1, most_parts);
    tiling.logit_parts = Divisor(parts);
    tiling.logit_part_steps = ceil_div(layer.logits.hidden, parts * kLogitStepItems * kItemElements);
    tiling.logit_tasks = tiles * parts;
  }
  tiling.first_routing_task = tiling.logit_tasks + tiling.all_encoding_tasks;
  tiling.tasks = tiling.first_routing_task + layer.num_tokens();
  return tiling;
}

// Scales that serve whole rows are mostly dense, and then a half's lie in one line.
inline int count_scale_rows(Format format) {
  if (!format.has_scales()) return 0;
  return format.has_row_scales() ? 1 : ceil_div(kHalfRows, format.weight_block_rows());
}

// Small tasks balance best, but a round should give nearly every warp a piece, or too few bytes are in flight. And the
// loader takes nearly a round to set up a task, which counts for more than balance once there are many waves.
inline SetTiling cut_up_tasks(const DecodeExperts& experts, int hidden, int groups, int blocks) {
  constexpr int kManyWaves = 6;
  const Format format = experts.format();
  SetTiling tiling{
      .format = static_cast<uint8_t>(kernel_format(format)),
      .group_shift = static_cast<uint8_t>(std::countr_zero(static_cast<uint32_t>(format.block()))),
      .band_shift = std::countr_zero(static_cast<uint32_t>(format.band_rows())),
      .row_bytes = kPieceRowBytes * format.band_rows(),
      .scale_bytes = format.has_scales() ? piece_elements(format) / format.block() * format.scale_bytes() : 0,
      .scale_shift = std::countr_zero(static_cast<uint32_t>(format.weight_block_rows())),
      .scale_rows = count_scale_rows(format),
      .up_pieces = ceil_div(hidden, piece_elements(format)),
      .up_shift = kMostWarpShift,
      .up_tile_columns = experts.has_gate() ? kHalfRows : kTileRows,
      .down_pieces = ceil_div(experts.intermediate, piece_elements(format))};
  while (4 * tiling.up_pieces < 3 * round_up(tiling.up_pieces, 1 << tiling.up_shift)) --tiling.up_shift;
  tiling.up_tiles = ceil_div(experts.intermediate, tiling.up_tile_columns);
  const bool has_many_waves = (int64_t{groups} * tiling.up_tiles << tiling.up_shift) >= kManyWaves * kWarps * blocks;
  if (has_many_waves && tiling.up_pieces <= 1 << tiling.up_shift && tiling.up_shift > 0) --tiling.up_shift;
  // Four-bit rounds are bound by arithmetic, so there an idle warp costs as much as a busy one.
  while (has_many_waves && format.code_bits() == 4 && tiling.up_shift > 1 &&
         tiling.up_pieces % (1 << tiling.up_shift) != 0) {
    --tiling.up_shift;
  }
  const int most_box_bytes = format.is_packed() ? kMostBoxBandBytes : kMostBoxRowBytes;
  tiling.up_box_pieces = Boxes::kAreLarge ? std::min(1 << tiling.up_shift, most_box_bytes / tiling.row_bytes) : 1;
  tiling.up_strips = ceil_div(tiling.up_tiles, kWarps >> tiling.up_shift);
  return tiling;
}

// One wave of tasks if that keeps most blocks busy, and as far as shared memory holds their partial sums.
inline int choose_down_tiles(const DecodeParams& layer, int blocks) {
  const int all_tiles = ceil_div(layer.hidden, kTileRows);
  const int most_tiles = kScratchBytes / kPartialRowBytes / (layer.rows_of(kRouted) + layer.rows_of(kShared));
  const int waves = ceil_div(all_tiles, blocks);
  // Long tasks end far apart, since SMs differ in speed. Single tiles even that out, if they make nearly whole waves.
  constexpr int64_t kLongTask = 32 * kWarps * 256;  // elements of K, for all rows
  const bool is_long = int64_t{layer.num_choices()} * layer.experts[kRouted].intermediate >= kLongTask;
  if (is_long && 10 * all_tiles >= 9 * waves * blocks) return 1;
  const int tiles = ceil_div(waves, ceil_div(waves, most_tiles));
  return 3 * all_tiles >= 2 * tiles * blocks * ceil_div(waves, tiles) ? tiles : 1;
}

// K is cut into the parts that take the fewest rounds, as far as shared memory holds their sums. Rounds that
// the ring holds all at once cost less than more parts would.
inline void cut_down_tasks(Parameters& parameters, int blocks) {
  const DecodeParams& layer = parameters.layer;
  auto& [routed, shared] = parameters.tilings;
  const int tiles = choose_down_tiles(layer, blocks);
  const int routed_groups = std::min(layer.num_choices(), layer.experts[kRouted].count);
  const auto parts = [](const SetTiling& tiling, int span) { return std::max(ceil_div(tiling.down_pieces, span), 1); };
  const auto rounds = [&](int span) {
    const int runs = routed_groups * parts(routed, span) + Groups::count_shared(layer) * parts(shared, span);
    return std::max(span * ceil_div(runs * tiles, kWarps), parameters.stages());
  };
  const int longest = std::max(routed.down_pieces, shared.down_pieces);
  int best = longest;
  for (int most_parts = 2; most_parts <= std::min(longest, kWarps); ++most_parts) {
    const int span = ceil_div(longest, most_parts);
    const int rows = layer.rows_of(kRouted) * parts(routed, span) + layer.rows_of(kShared) * parts(shared, span);
    if (rows * tiles * kPartialRowBytes > kScratchBytes) break;
    if (rounds(span) < rounds(best)) best = span;
  }
  parameters.down_tiles = Divisor(tiles);
  parameters.down_span = best;
  parameters.down_tasks = ceil_div(layer.hidden, tiles * kTileRows);
  routed.down_parts = Divisor(parts(routed, best));
  shared.down_parts = Divisor(parts(shared, best));
  shared.first_partial = layer.rows_of(kRouted) * routed.down_parts.value();
}

// It leaves the maps empty.
inline Parameters cut_into_tasks(const DecodeParams& layer, int blocks, int room) {
  const int groups = std::min(layer.num_choices(), layer.experts[kRouted].count);
  Parameters parameters{.layer = layer,
                        .top_k = Divisor(layer.route.rule.top_k),
                        .input = cut_input_tasks(layer, blocks),
                        .tilings = {cut_up_tasks(layer.experts[kRouted], layer.hidden, groups, blocks),
                                    cut_up_tasks(layer.experts[kShared], layer.hidden, 1, blocks)},
                        .ring_stages = std::min((room - shared_bytes(0)) / kStageBytes, kMostStages)};
  cut_down_tasks(parameters, blocks);
  return parameters;
}

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
