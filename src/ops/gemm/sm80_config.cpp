#include "ops/gemm/sm80_config.h"

#include <algorithm>
#include <cmath>

#include "core/gemm/sm80_geometry.h"
#include "ops/gemm/workload.h"

namespace shunt::sm80 {
namespace {

constexpr double kProductsPerCycle = 1024;  // of an A100's SM

int32_t tile_n(const GemmShape& shape) { return kTileN / shape.num_matrices; }

// Room for rows that do not come would cost stages, and short groups need those to hide the memory's latency. So a tile
// holds what a busy group is likely to have.
int32_t choose_tile_m(const GemmShape& shape) {
  constexpr double kSkew = 3;  // of a busy group's rows to the mean
  const double likely = kSkew * Workload(shape, kMaxTileM, tile_n(shape)).rows_per_group + kRowQuantum / 2.0;
  const auto rows = std::min<int64_t>(shape.most_rows, std::llround(likely));
  return static_cast<int32_t>(std::clamp<int64_t>(round_up(rows, kRowQuantum), kRowQuantum, kMaxTileM));
}

// Claims even out tiles of unequal height. But the loaders stop for each, which a short tile does not make up for, nor
// one with so few rows that it only streams weights.
bool should_claim(const GemmShape& shape, const Workload& work, const GemmConfig& config) {
  constexpr int kLeastK = 2048;
  return work.rows_per_group > kRowQuantum && shape.k / config.split_k >= kLeastK && config.cta_group == 1;
}

int32_t max_pipeline_stages(Format weights, int32_t tile_m, int32_t shared_bytes) {
  return Ring{weights, std::min(tile_m, tallest_tile(weights))}.max_stages(shared_bytes);
}

// There is no multicast, so a pair of blocks shares an operand only through L2, and is never the default.
GemmConfig choose_config(const GemmShape& shape, const shunt_context_info& device, const shunt_gemm_config& override) {
  GemmConfig config{.tile_m = or_else(override.tile_m, choose_tile_m(shape)),
                    .tile_n = tile_n(shape),
                    .tile_k = tile_k(shape.format),
                    .cta_group = or_else(override.cta_group, 1),
                    .scheduler_stages = 2 * kTurnJobs,
                    .band = or_else(override.band, choose_band(shape))};
  const auto most_stages = [&] { return max_pipeline_stages(shape.format, config.tile_m, device.shared_bytes); };
  while (config.tile_m > tallest_tile(shape.format) || most_stages() < std::max(override.pipeline_stages, 2)) {
    config.tile_m -= kRowQuantum;
  }
  config.pipeline_stages = or_else(override.pipeline_stages, most_stages());

  const StageCost stage{config.tile_k, kStageWeightBytes, kTileN * config.tile_k / kProductsPerCycle};
  const Workload work(shape, config.tile_m, config.tile_n);
  config.split_k = override.split_k != 0 ? override.split_k : choose_split_k(shape, work, stage, device);
  config.evicts_weights_first = work.m_tiles == 1;
  config.tiles_per_claim = should_claim(shape, work, config) ? 1 : 0;
  config.grid = std::max(or_else(override.grid, device.sm_budget) / config.cta_group, 1) * config.cta_group;
  return config;
}

}  // namespace

constexpr GemmArchitecture kGemmArchitecture{.general_group_bytes = kGeneralGroupBytes,
                                             .max_pipeline_stages = max_pipeline_stages,
                                             .choose_config = choose_config};

}  // namespace shunt::sm80
