#include "ops/gemm/sm90_config.h"

#include <algorithm>
#include <cmath>

#include "core/gemm/sm90_geometry.h"
#include "ops/gemm/workload.h"

namespace shunt::sm90 {
namespace {

// The matrices share a tile's rows of B, so two matrices give half as many columns.
int32_t tile_n(const GemmShape& shape) { return kTileN / shape.num_matrices; }

// A pair of blocks loads a shared operand once, which helps where groups are tall and L2's bandwidth is the limit. With
// weights to dequantise the limit is the arithmetic. An odd number of n-tiles leaves one block of each last pair idle.
int choose_cta_group(const GemmShape& shape, const Workload& work, int blocks) {
  const bool pairs_up = blocks % 2 == 0 && (std::fmod(work.n_tiles, 2) == 0 || work.n_tiles > 32);
  return pairs_up && !Ring{shape.format}.has_panels() && work.rows_per_group > 3 * kRowQuantum ? 2 : 1;
}

// With 128-row tiles only three stages fit, too few to hide HBM's latency for 4-bit weights. So short groups get short
// tiles. A busy group is then cut into more of them, but 64 rows cost little more for each row than 128 do.
int32_t tallest_tile(const GemmShape& shape) {
  if (shape.format.code_bits() != 4) return kMaxTileM;
  const double rows = Workload(shape, kMaxTileM, tile_n(shape)).rows_per_group;
  if (rows <= 48) return rows <= 8 ? 32 : 64;
  return kMaxTileM;
}

int32_t choose_tile_m(const GemmShape& shape) {
  return static_cast<int32_t>(
      std::clamp<int64_t>(round_up(shape.most_rows, kRowQuantum), kRowQuantum, tallest_tile(shape)));
}

// Claims even out tiles of unequal cost and SMs of unequal speed. But one takes longer than two stages do, unless they
// are dequantised. So it then takes two tiles, as long as a block still makes many claims.
int32_t choose_tiles_per_claim(const GemmShape& shape, const Workload& work, const GemmConfig& config) {
  constexpr int kManyWaves = 16;
  const bool is_quick = shape.k <= 2 * config.tile_k && !Ring{shape.format}.has_panels();
  return is_quick && work.tiles >= kManyWaves * config.grid ? 2 : 1;
}

int32_t max_pipeline_stages(Format weights, int32_t tile_m, int32_t /*shared_bytes*/) {
  return Ring{weights, tile_m}.max_stages();
}

GemmConfig choose_config(const GemmShape& shape, const shunt_context_info& device, const shunt_gemm_config& override) {
  GemmConfig config{.tile_m = or_else(override.tile_m, choose_tile_m(shape)),
                    .tile_n = tile_n(shape),
                    .tile_k = tile_k(shape.format),
                    .scheduler_stages = kSchedulerStages};
  while (Ring{shape.format, config.tile_m}.max_stages() < override.pipeline_stages) config.tile_m -= kRowQuantum;
  const Ring ring{shape.format, config.tile_m};
  config.pipeline_stages = or_else(override.pipeline_stages, ring.max_stages());

  const Workload work(shape, config.tile_m, config.tile_n);
  const StageCost stage{config.tile_k, 2.0 * ring.half_bytes(), 12.0 * ring.a_spans()};
  const int blocks = or_else(override.grid, device.sm_budget);
  config.split_k = override.split_k != 0 ? override.split_k : choose_split_k(shape, work, stage, device);
  config.cta_group = or_else(override.cta_group, choose_cta_group(shape, work, blocks));
  config.band = or_else(override.band, choose_band(shape));
  config.grid = std::max(blocks / config.cta_group, 1) * config.cta_group;
  config.tiles_per_claim = choose_tiles_per_claim(shape, work, config);
  return config;
}

}  // namespace

constexpr GemmArchitecture kGemmArchitecture{.general_group_bytes = kGeneralGroupBytes,
                                             .max_pipeline_stages = max_pipeline_stages,
                                             .choose_config = choose_config};

}  // namespace shunt::sm90
