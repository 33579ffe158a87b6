#include "ops/gemm/sm90_config.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/arguments.h"

namespace shunt {
namespace {

// Rates of a Hopper SM, per clock cycle. They only rank configurations, so they need not be exact.
constexpr double kSmLoadBytes = 20;       // of weights that one SM streams, held back by HBM's latency
constexpr double kMemoryBytesPerSm = 14;  // of HBM's rate
constexpr double kTileCycles = 2000;      // a tile's epilogue, and refilling the pipeline after it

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
    n_tiles = static_cast<double>(ceil_div(shape.n, shape.gated ? kHalfN : kTileN));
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

// Sharing an operand spares L2, which is the limit where groups are tall, unless the weights must be widened. An odd
// n-tile would leave many a block idle.
int choose_cta_group(const GemmShape& shape, const Workload& work, int blocks) {
  const bool pairs_up = blocks % 2 == 0 && (std::fmod(work.n_tiles, 2) == 0 || work.n_tiles > 32);
  return pairs_up && !Ring{shape.format}.has_panels() && work.rows_per_group > 3 * kRowQuantum ? 2 : 1;
}

// B is read again for each band, so a band is as much of A as stays in L2; but 16 x 8 tiles at a time are about square.
int32_t choose_band(const GemmShape& shape) {
  constexpr int64_t kBandBytes = int64_t{14} << 20;
  const int64_t tile_bytes = std::max<int64_t>(kMaxTileM * shape.format.activations().code_bytes(shape.k), 1);
  return static_cast<int32_t>(std::clamp<int64_t>(kBandBytes / tile_bytes, 16, 64));
}

// Room for tall tiles leaves four-bit weights three thin stages, too few bytes in flight to hide HBM's latency.
int32_t choose_tile_m(const GemmShape& shape) {
  constexpr int kShortTile = kMaxTileM / 2;
  constexpr double kSkew = 4;  // of a busy group's rows to the mean
  const bool streams = shape.format.code_bits() == 4 && Workload(shape, kMaxTileM).rows_per_group * kSkew <= kShortTile;
  return static_cast<int32_t>(
      std::clamp<int64_t>(round_up(shape.most_rows, kRowQuantum), kRowQuantum, streams ? kShortTile : kMaxTileM));
}

// It keeps A, C and the code in L2. But L2 fetches B in pieces wider than a stage, and beside much other traffic the
// rest of a piece is gone before the next stage asks for it. Four-bit rows have the most of that.
bool should_evict_weights_first(const GemmShape& shape, const Workload& work, const shunt_context_info& device) {
  constexpr int64_t kRoomPerSm = 96 << 10;  // about a quarter of L2
  if (shape.format.code_bits() == 4) return work.tiles <= device.sm_budget;
  const int64_t row_bytes = shape.format.activations().code_bytes(shape.k) + shape.n * bytes_of(SHUNT_DTYPE_BF16);
  return shape.expected_rows * row_bytes <= kRoomPerSm * device.sm_budget;
}

int32_t or_else(int32_t given, int32_t chosen) { return given != 0 ? given : chosen; }

}  // namespace

shunt_gemm_config checked_gemm_override(const shunt_gemm_config* config, Format format, int32_t max_split_k,
                                        std::string_view name) {
  constexpr int32_t kAny = std::numeric_limits<int32_t>::max();
  const shunt_gemm_config given = read_optional_struct(config, name);
  const auto field = [&](const char* field_name) { return text("{}.{}", name, field_name); };
  check_range(given.tile_m, 0, kMaxTileM, field("tile_m"));
  check_multiple(given.tile_m, kRowQuantum, field("tile_m"));
  check_range(given.cta_group, 0, 2, field("cta_group"));
  if (given.pipeline_stages != 0) {
    const Ring ring{format, or_else(given.tile_m, kRowQuantum)};
    check_range(given.pipeline_stages, 2, ring.max_stages(), field("pipeline_stages"));
  }
  check_range(given.split_k, 0, max_split_k, field("split_k"));
  check_range(given.band, 0, kAny, field("band"));
  check_range(given.grid, 0, kMaxGrid, field("grid"));
  check_multiple(given.grid, or_else(given.cta_group, 1), field("grid"));
  return given;
}

void check_gemm_grid(const shunt_gemm_config& override, const shunt_context_info& device, std::string_view name) {
  if (device.backend != SHUNT_BACKEND_CUDA) return;
  require(override.grid <= device.sm_budget, "{}.grid is {}, above the SM budget of {}", name, override.grid,
          device.sm_budget);
  require(override.cta_group <= device.sm_budget, "{}.cta_group is {}, above the SM budget of {}", name,
          override.cta_group, device.sm_budget);
}

GemmConfig choose_gemm_config(const GemmShape& shape, const shunt_context_info& device,
                              const shunt_gemm_config& override) {
  GemmConfig config;
  config.tile_m = or_else(override.tile_m, choose_tile_m(shape));
  while (Ring{shape.format, config.tile_m}.max_stages() < override.pipeline_stages) config.tile_m -= kRowQuantum;
  config.pipeline_stages = or_else(override.pipeline_stages, Ring{shape.format, config.tile_m}.max_stages());

  const Workload work(shape, config.tile_m);
  const int blocks = or_else(override.grid, device.sm_budget);
  config.split_k = override.split_k != 0 ? override.split_k : choose_split_k(shape, work, device);
  config.cta_group = or_else(override.cta_group, choose_cta_group(shape, work, blocks));
  config.band = or_else(override.band, choose_band(shape));
  config.grid = std::max(blocks / config.cta_group, 1) * config.cta_group;
  config.evicts_weights_first = should_evict_weights_first(shape, work, device);
  return config;
}

shunt_gemm_config to_public(const GemmConfig& config) {
  return {.struct_size = sizeof(shunt_gemm_config),
          .tile_m = config.tile_m,
          .cta_group = config.cta_group,
          .pipeline_stages = config.pipeline_stages,
          .split_k = config.split_k,
          .band = config.band,
          .grid = config.grid};
}

}  // namespace shunt
