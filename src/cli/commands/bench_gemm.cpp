#include <algorithm>
#include <numeric>

#include "commands/bench.h"
#include "commands/commands.h"
#include "data/random.h"
#include "moe/routing.h"
#include "ranks/timing.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

constexpr int64_t kSampledGroups = 4;
constexpr int64_t kSampledRows = 3;  // of each

using Loads = std::vector<std::vector<int64_t>>;  // for each call, the rows of every group

struct Problem {
  int64_t n;
  int64_t k;
  shunt_format format;
  Loads loads;
};

// One rank's share of the groups.
class RankGemm {
 public:
  RankGemm(const Rank& rank, Range groups, const Problem& problem, const RandomWeights& weights, const Options& options)
      : rank_(rank), groups_(groups), weights_(weights) {
    const bool is_masked = options.layout == SHUNT_GEMM_LAYOUT_MASKED;
    int64_t max_rows = 1;
    for (const std::vector<int64_t>& load : problem.loads) {
      const std::vector<int32_t> counts(load.begin() + groups.first, load.begin() + groups.end());
      std::vector<int32_t> offsets(counts.size() + 1);
      std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
      max_rows = std::max<int64_t>(max_rows, is_masked ? std::ranges::max(counts) : offsets.back());
      calls_.push_back({offsets, rank.upload(is_masked ? counts : offsets)});
    }
    const auto config = sized<shunt_gemm_config>({.tile_m = options.tile_m, .cta_group = options.cta_group});
    desc_ = sized<shunt_gemm_desc>({.max_rows = max_rows,
                                    .n = problem.n,
                                    .k = problem.k,
                                    .config = &config,
                                    .num_groups = static_cast<int32_t>(groups.count),
                                    .layout = options.layout,
                                    .format = problem.format,
                                    .c_dtype = options.dtype.value_or(SHUNT_DTYPE_BF16)});
    plan_ = Plan(shunt_gemm_plan, rank.context(), &desc_);
    desc_.config = nullptr;
    workspace_ = rank.workspace_for(plan_);

    const int64_t rows = is_masked ? max_rows * groups.count : max_rows;
    std::vector<int32_t> ids(groups.count);
    std::iota(ids.begin(), ids.end(), groups.first);
    a_.emplace(rank, problem.format, rows, problem.k, options.seed);
    b_ = weights.upload(rank, ids, memory_);
    c_ = rank.allocate(rows * row_bytes());
    rank.poison(c_);
  }

  void queue(int call) const {
    const Call& sizes = calls_[call % calls_.size()];
    auto args =
        sized<shunt_gemm_args>({.a = a_->rows(), .b = &b_, .c = c_.data(), .expected_rows = sizes.offsets.back()});
    (desc_.layout == SHUNT_GEMM_LAYOUT_MASKED ? args.counts : args.offsets) = sizes.on_device.data<int32_t>();
    check(shunt_gemm_execute(plan_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream()));
  }

  void finish() const { rank_.finish(plan_); }

  // Checks sampled rows of call 0, and returns the largest error.
  double check_result() const {
    const std::vector<int32_t>& offsets = calls_[0].offsets;
    std::vector<int> busy;
    for (int group = 0; group < groups_.count; ++group) {
      if (offsets[group + 1] > offsets[group]) busy.push_back(group);
    }
    double largest = 0;
    for (const int64_t at : sample(std::ssize(busy), kSampledGroups)) {
      const int group = busy[at];
      const int id = static_cast<int>(groups_.first) + group;
      const int64_t first = desc_.layout == SHUNT_GEMM_LAYOUT_MASKED ? group * desc_.max_rows : offsets[group];
      std::vector<int64_t> rows = sample(offsets[group + 1] - offsets[group], kSampledRows);
      for (int64_t& row : rows) row += first;
      const Table expected = weights_.multiply(a_->read(rank_, rows), id);
      for (int64_t index = 0; index < expected.rows; ++index) {
        const Table got = decode(rank_.download(c_, {rows[index] * row_bytes(), row_bytes()}), desc_.n, desc_.c_dtype);
        const std::string what = text("group {}, row {}", id, rows[index] - first);
        largest = std::max(largest, check_row(got, expected.slice(index, 1), kProductTolerance, what));
      }
    }
    return largest;
  }

 private:
  struct Call {
    std::vector<int32_t> offsets;
    Array on_device;  // offsets or counts, by the layout
  };

  int64_t row_bytes() const { return desc_.n * bytes_of(desc_.c_dtype); }

  const Rank& rank_;
  Range groups_;
  const RandomWeights& weights_;
  std::vector<Call> calls_;
  shunt_gemm_desc desc_{};
  Plan plan_;
  Array workspace_;
  std::optional<RandomActivations> a_;
  shunt_weights b_{};
  std::vector<Array> memory_;
  Array c_;
};

// The groups are spread over the ranks, which run at once.
Fields measure(Team& team, const Problem& problem, const Options& options) {
  const std::vector<int64_t>& load = problem.loads[0];
  if (std::ssize(load) < team.size()) fail<UsageError>("{} groups are too few for {} ranks", load.size(), team.size());
  const RandomWeights weights(problem.format, problem.n, problem.k, derive(options.seed, 0));
  PerRank<std::optional<RankGemm>> gemms(team.size());
  team.each([&](const Rank& rank) {
    gemms[rank.index()].emplace(rank, share_of(std::ssize(load), rank.index(), team.size()), problem, weights, options);
  });
  const double error = team.largest([&](const Rank& rank) {
    gemms[rank.index()]->queue(0);
    gemms[rank.index()]->finish();
    return gemms[rank.index()]->check_result();
  });
  const double microseconds = time_calls(team, static_cast<int>(problem.loads.size()),
                                         [&](const Rank& rank, int call) { gemms[rank.index()]->queue(call); });
  team.each([&](const Rank& rank) { gemms[rank.index()]->finish(); });

  const int64_t rows = std::accumulate(load.begin(), load.end(), int64_t{0});
  return {
      {"groups", std::ssize(load)},
      {"rows", rows},
      {"n", problem.n},
      {"k", problem.k},
      {"us", microseconds, 1},
      {"tflops", 2 * static_cast<double>(rows) * static_cast<double>(problem.n * problem.k) / microseconds / 1e6, 3},
      {"error", error, 4}};
}

void bench_shape(Team& team, const Options& options) {
  const shunt_format format = options.format.value_or(SHUNT_FORMAT_FP8);
  const std::vector<int64_t>& mnk = options.shape;
  if (mnk[0] > SHUNT_MAX_ROWS / options.groups) fail<UsageError>("the groups may have {} rows in all", SHUNT_MAX_ROWS);
  Report report = start_report(team, options, "gemm",
                               {{"format", Format(format).name},
                                {"dtype", kDtypeNames[options.dtype.value_or(SHUNT_DTYPE_BF16)]},
                                {"layout", kLayoutNames[options.layout]}});
  const Loads loads(team.on_gpu() ? 4 : 1, std::vector(options.groups, mnk[0]));
  report.add_row(measure(team, {mnk[1], mnk[2], format, loads}, options));
  report.save();
}

// A layer's two GEMMs, with the group sizes that routing gives them.
void bench_layer(Team& team, const Options& options) {
  const Model model = choose_model(options, bench_model_name(team.on_gpu()));
  const shunt_moe_desc& desc = model.desc;
  Fields settings = model_fields(model, options);
  settings.emplace_back("layout", kLayoutNames[options.layout]);
  Report report = start_report(team, options, "gemm", settings);
  for (const int64_t tokens : bench_tokens(options, team.on_gpu())) {
    Loads loads;
    for (const Routing& routing : random_routings(tokens, desc.num_experts, desc.top_k, options.skew, options.seed)) {
      loads.push_back(routing.load);
    }
    const auto add = [&](const char* name, int64_t n, int64_t k) {
      Fields row = measure(team, {n, k, desc.format, loads}, options);
      row.insert(row.begin(), {{"tokens", tokens}, {"gemm", name}});
      report.add_row(row);
    };
    add("gate_up", 2 * desc.intermediate, desc.hidden);
    add("down", desc.hidden, desc.intermediate);
  }
  report.save();
}

}  // namespace

void bench_gemm(const Options& options) {
  Team team(options.team, 1);
  if (options.shape.empty()) {
    bench_layer(team, options);
  } else {
    bench_shape(team, options);
  }
}

}  // namespace shunt::cli
