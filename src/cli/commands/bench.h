// What the benchmarks share.
#pragma once

#include <cstdint>
#include <vector>

#include "moe/models.h"
#include "ranks/team.h"
#include "support/report.h"

namespace shunt::cli {

// Limits the relative error of a GEMM's row. BF16 output rounds by up to 0.2%, once for each rank that adds to it, and
// FP8 tensor cores accumulate with an error of about 0.1%.
constexpr double kProductTolerance = 0.015;

// Call it once the ranks have connected. `settings` follow the benchmark's name and the team's description.
Report start_report(const Team& team, const Options& options, const char* benchmark, const Fields& settings);

Fields model_fields(const Model& model, const Options& options);

// Returns enough calls to hide the cost of launching their graph, if each call moves about `bytes` a rank.
int calls_per_graph(const Team& team, double bytes);

// The ranks that work with `rank` under --cluster-axis.
struct Group {
  Group(const Team& team, const CollectiveOptions& options, int rank);

  int size() const { return static_cast<int>(ranks.size()); }

  std::vector<int> ranks;
  int position = 0;  // of `rank`
};

shunt_cluster_axis cluster_axis_of(const CollectiveOptions& options);
// Collective, so `bytes` is the same on all ranks. The memory is peer-visible, except under --staged.
Array allocate_tensor(const Rank& rank, const CollectiveOptions& options, int64_t bytes);
Fields mesh_fields(const Team& team, const Options& options, const std::vector<int64_t>& shape);

struct FusedTimes {
  double fused = 0;  // in microseconds
  double unfused = 0;
  double error = 0;
  int checked_calls = 0;  // of the fused plan
};

// Collective. Plans, connects, checks and times GEMM + reduce-scatter, and the two in turn.
FusedTimes measure_gemm_reduce_scatter(Team& team, const Options& options, const std::vector<int64_t>& mnk);

}  // namespace shunt::cli
