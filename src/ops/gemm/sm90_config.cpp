#include "ops/gemm/sm90_config.h"

#include <algorithm>
#include <cmath>

#include "core/gemm/sm90_geometry.h"

namespace shunt::sm90 {
namespace {

// Rates of a Hopper SM, per clock cycle. They only rank configurations, so they need not be exact.
constexpr double kSmLoadBytes = 20;       // of weights that one SM streams, held back by HBM's latency
constexpr double kMemoryBytesPerSm = 14;  // of HBM's rate
constexpr double kTileCycles = 2000;      // a tile's epilogue, and refilling the pipeline after it

// The matrices share a tile's rows of B, so two matrices give half as many columns.
int32_t tile_n(const GemmShape& shape) { return kTileN / shape.num_matrices; }

// The tiles of a typical launch, if rows fall on groups at random.
struct Workload {
  double rows_per_group;
  double m_tiles;  // of a group that has rows
  double n_tiles;
  double tiles;

  Workload(const GemmShape& shape, int tile_m) {
    const auto rows = static_cast<double>(std::max<int64_t>(shape.expected_rows, 1));
    const auto groups = static_cast<double>(std::max<int64_t>(shape.num_groups, 1));
    const double busy_groups = std::min(rows, groups * (1 - std::pow(1 - 1 / groups, rows)));
    rows_per_group = rows / busy_groups;
    m_tiles = std::ceil(rows_per_group / tile_m);
    n_tiles = static_cast<double>(ceil_div(shape.n, tile_n(shape)));
    tiles = std::ceil(busy_groups) * m_tiles * n_tiles;
  }
};

// A wave of tiles takes as long as its slowest resource: the tensor cores, one SM's loads, or HBM.
double estimate_cycles(const GemmShape& shape, const Workload& work, const shunt_context_info& device, int split_k) {
  const Ring ring{shape.format, kMaxTileM};
  const double rows = work.rows_per_group / work.m_tiles;
  const double weight_bytes = 2.0 * ring.half_bytes();
  const double alone = std::max(12 * rows * ring.a_spans(), weight_bytes / kSmLoadBytes);
  const double memory_rate = kMemoryBytesPerSm * device.sm_budget;
  const auto k_tiles = static_cast<double>(ceil_div(ceil_div(shape.k, tile_k(shape.format)), split_k));
  const auto wave = [&](double tiles) {
    if (tiles == 0) return 0.0;
    return k_tiles * std::max(alone, tiles * weight_bytes / work.m_tiles / memory_rate) +
           kTileCycles * rows / kMaxTileM;
  };
  const double tiles = work.tiles * split_k;
  const double partial_bytes = split_k > 1 ? 8.0 * split_k * static_cast<double>(shape.expected_rows * shape.n) : 0;
  return std::floor(tiles / device.sm_budget) * wave(device.sm_budget) + wave(std::fmod(tiles, device.sm_budget)) +
         partial_bytes / memory_rate;
}

int choose_split_k(const GemmShape& shape, const Workload& work, const shunt_context_info& device) {
  constexpr int kLeastKTiles = 4;
  constexpr double kWorthwhile = 0.93;
  int best = 1;
  if (device.backend != SHUNT_BACKEND_CUDA) return best;
  double best_cycles = estimate_cycles(shape, work, device, best);
  const int64_t most = std::min<int64_t>(shape.max_split_k, shape.k / tile_k(shape.format) / kLeastKTiles);
  for (int split_k = 2; split_k <= most; split_k *= 2) {
    const double cycles = estimate_cycles(shape, work, device, split_k);
    if (cycles < kWorthwhile * best_cycles) {
      best = split_k;
      best_cycles = cycles;
    }
  }
  return best;
}

// A pair of blocks loads a shared operand once, which helps where groups are tall and L2's bandwidth is the limit. With
// weights to dequantise the limit is the arithmetic. An odd number of n-tiles leaves one block of each last pair idle.
int choose_cta_group(const GemmShape& shape, const Workload& work, int blocks) {
  const bool pairs_up = blocks % 2 == 0 && (std::fmod(work.n_tiles, 2) == 0 || work.n_tiles > 32);
  return pairs_up && !Ring{shape.format}.has_panels() && work.rows_per_group > 3 * kRowQuantum ? 2 : 1;
}

// B is read again for each band, so a band is as much of A as stays in L2. It has at least 16 m-tiles: the tiles in
// flight then cover about 16 x 8, which is square in elements and so loads the least.
int32_t choose_band(const GemmShape& shape) {
  constexpr int64_t kBandBytes = int64_t{14} << 20;
  const int64_t tile_bytes = std::max<int64_t>(kMaxTileM * shape.format.activations().code_bytes(shape.k), 1);
  return static_cast<int32_t>(std::clamp<int64_t>(kBandBytes / tile_bytes, 16, 64));
}

// With 128-row tiles only three stages fit, too few to hide HBM's latency for 4-bit weights. So short groups get 64.
int32_t choose_tile_m(const GemmShape& shape) {
  constexpr int kShortTile = kMaxTileM / 2;
  constexpr double kSkew = 4;  // of a busy group's rows to the mean
  const bool streams = shape.format.code_bits() == 4 && Workload(shape, kMaxTileM).rows_per_group * kSkew <= kShortTile;
  return static_cast<int32_t>(
      std::clamp<int64_t>(round_up(shape.most_rows, kRowQuantum), kRowQuantum, streams ? kShortTile : kMaxTileM));
}

// Evicting the weights first keeps A, C and the kernel's code in L2. But L2 fetches more of a row of B than one stage
// needs, and under heavy traffic it would evict the rest before the next stage reads it. 4-bit rows suffer most.
bool should_evict_weights_first(const GemmShape& shape, const Workload& work, const shunt_context_info& device) {
  constexpr int64_t kRoomPerSm = 96 << 10;  // about a quarter of L2
  if (shape.format.code_bits() == 4) return work.tiles <= device.sm_budget;
  const Format rows = shape.format.activations();
  // With two matrices, C is encoded, and A is mostly gathered from far fewer tokens.
  const int64_t row_bytes = shape.num_matrices == 2 ? rows.code_bytes(shape.n)
                                                    : rows.code_bytes(shape.k) + shape.n * bytes_of(SHUNT_DTYPE_BF16);
  return shape.expected_rows * row_bytes <= kRoomPerSm * device.sm_budget;
}

// Only tall groups have tiles of unequal cost, and several tiles that read the same weights. But a pair's claim takes
// as long as a few stages of full tiles, which a short K cannot hide.
bool should_claim_tiles(const GemmShape& shape, const Workload& work, const GemmConfig& config) {
  constexpr int kFewStages = 12;
  const bool is_hurried = config.cta_group == 2 && work.m_tiles > 1 && shape.k <= kFewStages * config.tile_k;
  return config.tile_m == kMaxTileM && !is_hurried;
}

int32_t or_else(int32_t given, int32_t chosen) { return given != 0 ? given : chosen; }

int32_t max_pipeline_stages(Format weights, int32_t tile_m) { return Ring{weights, tile_m}.max_stages(); }

GemmConfig choose_config(const GemmShape& shape, const shunt_context_info& device, const shunt_gemm_config& override) {
  GemmConfig config{.tile_m = or_else(override.tile_m, choose_tile_m(shape)),
                    .tile_n = tile_n(shape),
                    .tile_k = tile_k(shape.format),
                    .scheduler_stages = kSchedulerStages,
                    .architecture = Architecture::kSm90};
  while (max_pipeline_stages(shape.format, config.tile_m) < override.pipeline_stages) config.tile_m -= kRowQuantum;
  config.pipeline_stages = or_else(override.pipeline_stages, max_pipeline_stages(shape.format, config.tile_m));

  const Workload work(shape, config.tile_m);
  const int blocks = or_else(override.grid, device.sm_budget);
  config.split_k = override.split_k != 0 ? override.split_k : choose_split_k(shape, work, device);
  config.cta_group = or_else(override.cta_group, choose_cta_group(shape, work, blocks));
  config.band = or_else(override.band, choose_band(shape));
  config.grid = std::max(blocks / config.cta_group, 1) * config.cta_group;
  config.evicts_weights_first = should_evict_weights_first(shape, work, device);
  config.claims_tiles = should_claim_tiles(shape, work, config);
  return config;
}

}  // namespace

constexpr GemmArchitecture kGemmArchitecture{.general_group_bytes = kGeneralGroupBytes,
                                             .max_pipeline_stages = max_pipeline_stages,
                                             .choose_config = choose_config};

}  // namespace shunt::sm90
