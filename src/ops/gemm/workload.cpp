#include "ops/gemm/workload.h"

#include <algorithm>
#include <cmath>

namespace shunt {
namespace {

// Rates of a Hopper SM, per clock cycle.
constexpr double kSmLoadBytes = 20;       // of weights that one SM streams, held back by HBM's latency
constexpr double kMemoryBytesPerSm = 14;  // of HBM's rate
constexpr double kTileCycles = 2000;      // a tile's epilogue, and refilling the pipeline after it

// A wave of tiles takes as long as its slowest resource: the tensor cores, one SM's loads, or HBM.
double estimate_cycles(const GemmShape& shape, const Workload& work, const StageCost& stage, int sms, int split_k) {
  const double rows = work.rows_per_group / work.m_tiles;
  const double alone = std::max(rows * stage.cycles_per_row, stage.weight_bytes / kSmLoadBytes);
  const double memory_rate = kMemoryBytesPerSm * sms;
  const auto k_tiles = static_cast<double>(ceil_div(ceil_div(shape.k, stage.tile_k), split_k));
  const auto wave = [&](double tiles) {
    if (tiles == 0) return 0.0;
    return k_tiles * std::max(alone, tiles * stage.weight_bytes / work.m_tiles / memory_rate) +
           kTileCycles * rows / kMaxTileM;
  };
  const double tiles = work.tiles * split_k;
  const double partial_bytes = split_k > 1 ? 8.0 * split_k * static_cast<double>(shape.expected_rows * shape.n) : 0;
  return std::floor(tiles / sms) * wave(sms) + wave(std::fmod(tiles, sms)) + partial_bytes / memory_rate;
}

}  // namespace

Workload::Workload(const GemmShape& shape, int tile_m, int tile_n) {
  const auto rows = static_cast<double>(std::max<int64_t>(shape.expected_rows, 1));
  const auto groups = static_cast<double>(std::max<int64_t>(shape.num_groups, 1));
  const double busy_groups = std::min(rows, groups * (1 - std::pow(1 - 1 / groups, rows)));
  rows_per_group = rows / busy_groups;
  m_tiles = std::ceil(rows_per_group / tile_m);
  n_tiles = static_cast<double>(ceil_div(shape.n, tile_n));
  tiles = std::ceil(busy_groups) * m_tiles * n_tiles;
}

int32_t choose_split_k(const GemmShape& shape, const Workload& work, const StageCost& stage,
                       const shunt_context_info& device) {
  constexpr int kLeastKTiles = 4;
  constexpr double kWorthwhile = 0.93;
  int best = 1;
  if (device.backend != SHUNT_BACKEND_CUDA) return best;
  double best_cycles = estimate_cycles(shape, work, stage, device.sm_budget, best);
  const int64_t most = std::min<int64_t>(shape.max_split_k, shape.k / stage.tile_k / kLeastKTiles);
  for (int split_k = 2; split_k <= most; split_k *= 2) {
    const double cycles = estimate_cycles(shape, work, stage, device.sm_budget, split_k);
    if (cycles < kWorthwhile * best_cycles) {
      best = split_k;
      best_cycles = cycles;
    }
  }
  return best;
}

// B is read again for each band, so a band is as much of A as stays in L2. It has at least 16 m-tiles: the tiles in
// flight then cover about 16 x 8, which is square in elements and so loads the least.
int32_t choose_band(const GemmShape& shape) {
  constexpr int64_t kBandBytes = int64_t{14} << 20;
  const int64_t tile_bytes = std::max<int64_t>(kMaxTileM * shape.format.activations().code_bytes(shape.k), 1);
  return static_cast<int32_t>(std::clamp<int64_t>(kBandBytes / tile_bytes, 16, 64));
}

}  // namespace shunt
