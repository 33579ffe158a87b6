// The fused GEMM + reduce-scatter, beside the GEMM followed by the reduce-scatter.
#include <algorithm>
#include <array>
#include <functional>

#include "commands/bench.h"
#include "commands/commands.h"
#include "data/random.h"
#include "ranks/timing.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

constexpr int64_t kRowsPerRank = 3;  // that are checked
constexpr int kRounds = 3;
constexpr shunt_format kFusedFormat = SHUNT_FORMAT_FP8;

struct FusedProblem {
  int64_t m;
  int64_t n;
  int64_t k;
  shunt_format format;
  shunt_dtype dtype;

  int64_t row_bytes() const { return n * bytes_of(dtype); }
};

struct FusedPart {
  FusedPart(const Rank& rank, const FusedProblem& problem, const RandomWeights& weights, int group_size,
            const Options& options) {
    const shunt_cluster_axis axis = cluster_axis_of(options.collective);
    const auto config = sized<shunt_gemm_config>({.tile_m = options.tile_m, .cta_group = options.cta_group});
    const auto [m, n, k, format, dtype] = problem;
    const auto fused_desc = sized<shunt_gemm_reduce_scatter_desc>(
        {.max_rows = m, .n = n, .k = k, .config = &config, .format = format, .c_dtype = dtype, .cluster_axis = axis});
    const auto gemm_desc = sized<shunt_gemm_desc>(
        {.max_rows = m, .n = n, .k = k, .config = &config, .num_groups = 1, .format = format, .c_dtype = dtype});
    const std::array shape = {m, n};
    const auto scatter_desc = sized<shunt_reduce_scatter_desc>(
        {.shape = shape.data(), .num_dims = 2, .has_dim = 1, .dtype = dtype, .cluster_axis = axis});
    fused = Plan(shunt_gemm_reduce_scatter_plan, rank.context(), rank.mesh(), &fused_desc);
    gemm = Plan(shunt_gemm_plan, rank.context(), &gemm_desc);
    scatter = Plan(shunt_reduce_scatter_plan, rank.context(), rank.mesh(), &scatter_desc);

    workspace = rank.workspace_for(gemm);
    offsets = rank.upload(std::vector{0, static_cast<int32_t>(m)});
    a.emplace(rank, format, m, k, options.seed);
    b = weights.upload(rank, std::array{rank.index()}, memory);
    product = allocate_tensor(rank, options.collective, m * problem.row_bytes());
    output = allocate_tensor(rank, options.collective, share_of(m, 0, group_size).count * problem.row_bytes());
  }

  Plan fused;
  Plan gemm;
  Plan scatter;
  Array workspace;
  Array offsets;
  std::optional<RandomActivations> a;
  shunt_weights b{};
  std::vector<Array> memory;
  Array product;
  Array output;
};

std::vector<int64_t> sampled_rows(Range part) {
  std::vector<int64_t> rows = sample(part.count, kRowsPerRank);
  for (int64_t& row : rows) row += part.first;
  return rows;
}

// Returns, for each rank, what the sampled rows of its part should be: [kRowsPerRank, n], padded with zeros.
PerRank<Table> expected_rows(Team& team, const PerRank<std::optional<FusedPart>>& parts, const FusedProblem& problem,
                             const RandomWeights& weights, const CollectiveOptions& collective) {
  const int group_size = Group(team, collective, 0).size();
  PerRank<std::vector<double>> products(team.size());  // [group_size, kRowsPerRank, n]
  team.each([&](const Rank& rank) {
    Table a(group_size * kRowsPerRank, problem.k);
    for (int owner = 0; owner < group_size; ++owner) {
      a.paste(owner * kRowsPerRank,
              parts[rank.index()]->a->read(rank, sampled_rows(share_of(problem.m, owner, group_size))));
    }
    products[rank.index()] = weights.multiply(a, rank.index()).values;
  });
  team.share(products);

  PerRank<Table> sums(team.size(), Table(kRowsPerRank, problem.n));
  for (int rank = 0; rank < team.size(); ++rank) {
    const Group group(team, collective, rank);
    std::vector<double>& sum = sums[rank].values;
    for (const int source : group.ranks) {
      std::ranges::transform(sum, std::span(products[source]).subspan(group.position * sum.size()), sum.begin(),
                             std::plus());
    }
  }
  return sums;
}

}  // namespace

FusedTimes measure_gemm_reduce_scatter(Team& team, const Options& options, const std::vector<int64_t>& mnk) {
  const FusedProblem problem{mnk[0], mnk[1], mnk[2], options.format.value_or(kFusedFormat),
                             options.dtype.value_or(SHUNT_DTYPE_BF16)};
  const int group_size = Group(team, options.collective, 0).size();
  const RandomWeights weights(problem.format, problem.n, problem.k, derive(options.seed, 0));
  PerRank<std::optional<FusedPart>> parts(team.size());
  team.each([&](const Rank& rank) { parts[rank.index()].emplace(rank, problem, weights, group_size, options); });
  team.connect();
  const PerRank<Table> expected = expected_rows(team, parts, problem, weights, options.collective);

  const auto fused = [&](const Rank& rank, int /*call*/) {
    const FusedPart& part = *parts[rank.index()];
    const auto args = sized<shunt_gemm_reduce_scatter_args>(
        {.num_rows = problem.m, .a = part.a->rows(), .b = &part.b, .output = part.output.data()});
    check(shunt_gemm_reduce_scatter_execute(part.fused.get(), &args, rank.stream()));
  };
  const auto unfused = [&](const Rank& rank, int /*call*/) {
    const FusedPart& part = *parts[rank.index()];
    const auto gemm = sized<shunt_gemm_args>(
        {.a = part.a->rows(), .b = &part.b, .c = part.product.data(), .offsets = part.offsets.data<int32_t>()});
    const auto scatter = sized<shunt_reduce_scatter_args>({.input = part.product.data(), .output = part.output.data()});
    check(shunt_gemm_execute(part.gemm.get(), &gemm, part.workspace.data(), part.workspace.size(), rank.stream()));
    check(shunt_reduce_scatter_execute(part.scatter.get(), &scatter, rank.stream()));
  };
  const auto check_output = [&](const Rank& rank) {
    const FusedPart& part = *parts[rank.index()];
    for (const Plan* plan : {&part.fused, &part.gemm, &part.scatter}) rank.finish(*plan);
    const Range own = share_of(problem.m, Group(team, options.collective, rank.index()).position, group_size);
    int64_t next = 0;
    double largest = 0;
    for (const int64_t row : sampled_rows(own)) {
      const Bytes got = rank.download(part.output, {(row - own.first) * problem.row_bytes(), problem.row_bytes()});
      const std::string what = text("row {} on rank {}", row, rank.index());
      const Table right = expected[rank.index()].slice(next++, 1);
      largest = std::max(largest, check_row(decode(got, problem.n, problem.dtype), right, kProductTolerance, what));
    }
    return largest;
  };

  double error = 0;
  const auto measure = [&](const std::function<void(const Rank&, int)>& queue) {
    team.each([&](const Rank& rank) { rank.poison(parts[rank.index()]->output); });
    team.barrier();
    team.each([&](const Rank& rank) { queue(rank, 0); });
    error = std::max(error, team.largest(check_output));
    const double microseconds =
        time_calls(team, calls_per_graph(team, static_cast<double>(problem.m * problem.row_bytes())), queue);
    error = std::max(error, team.largest(check_output));
    return microseconds;
  };

  // The two take turns, since the card's clock falls as it warms up.
  std::vector<double> fused_times(kRounds);
  std::vector<double> unfused_times(kRounds);
  for (int round = 0; round < kRounds; ++round) {
    fused_times[round] = measure(fused);
    unfused_times[round] = measure(unfused);
  }
  return {median_of(fused_times), median_of(unfused_times), error, 2 * kRounds};
}

void bench_gemm_reduce_scatter(const Options& options) {
  Team team(options.team, 8);
  std::vector<int64_t> mnk = options.shape;
  if (mnk.empty()) mnk = team.on_gpu() ? std::vector<int64_t>{8192, 7168, 2048} : std::vector<int64_t>{256, 512, 256};
  const FusedTimes times = measure_gemm_reduce_scatter(team, options, mnk);

  Fields settings = mesh_fields(team, options, mnk);
  settings.emplace_back("format", Format(options.format.value_or(kFusedFormat)).name);
  Report report = start_report(team, options, "gemm-reduce-scatter", settings);
  const double operations = 2.0 * team.size() * static_cast<double>(mnk[0]) * static_cast<double>(mnk[1] * mnk[2]);
  report.add_row({{"us", times.fused, 1},
                  {"tflops", operations / times.fused / 1e6, 3},
                  {"unfused_us", times.unfused, 1},
                  {"speedup", times.unfused / times.fused, 3},
                  {"error", times.error, 4}});
  report.save();
}

}  // namespace shunt::cli
