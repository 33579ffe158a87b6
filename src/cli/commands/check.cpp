// Every operation among the ranks of this machine or job: checked under random delays, and then timed.
#include <cmath>
#include <functional>
#include <stdexcept>
#include <utility>

#include "check/checks.h"
#include "check/nccl.h"
#include "commands/bench.h"
#include "commands/commands.h"
#include "ranks/placement.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

// The small sizes take the low-latency paths, and the large ones are bound by the links.
struct Workload {
  std::vector<int64_t> tensor_bytes;
  std::vector<int64_t> tokens_per_rank;
  std::vector<int64_t> mnk;
  ModelOptions model;
  int collective_rounds;
  int layer_rounds;
  ModelOptions format_model;
  std::vector<int64_t> format_tokens;
};

Workload workload_for(const Team& team) {
  if (team.on_gpu()) {
    return {{8 << 10, 512 << 10, 16 << 20}, {1, 256}, {2048, 2048, 1024}, {}, 16, 6, {.name = "tiny"}, {2, 48, 1024}};
  }
  const ModelOptions small{.hidden = 128, .intermediate = 32};
  return {{2 << 10, 96 << 10}, {3}, {16, 32, 128}, small, 2, 2, small, {3}};
}

// One rank on each GPU, or else a few that share what there is.
int default_check_ranks(const TeamOptions& options) {
  const int gpus = options.backend != SHUNT_BACKEND_CPU ? count_gpus() : 0;
  return gpus > 1 ? gpus : 4;
}

class CheckTable {
 public:
  explicit CheckTable(Report& report) : report_(report) {}

  void add(const char* operation, const char* variant, const std::string& size, const std::function<Checked()>& run) {
    Checked checked;
    try {
      checked = run();
    } catch (const std::runtime_error& error) {
      fail("{} ({}, {}): {}", operation, variant, size, error.what());
    }
    Fields row = {{"operation", operation},
                  {"variant", variant},
                  {"size", size},
                  {"checked", checked.calls},
                  {"us", checked.microseconds, 1},
                  {"nccl_us", checked.nccl_microseconds.value_or(NAN), 1}};
    if (!checked.nccl_microseconds) row.back().shown = "-";
    if (std::exchange(is_empty_, false)) print(row, &Field::name);
    print(row, &Field::shown);
    report_.record_row(row);
  }

 private:
  void print(const Fields& row, std::string Field::* part) const {
    report_.say(text("{:19}", row[0].*part), text("{:>18} {:>15} {:>8} {:>10} {:>10}", row[1].*part, row[2].*part,
                                                  row[3].*part, row[4].*part, row[5].*part));
  }

  Report& report_;
  bool is_empty_ = true;
};

void add_collectives(CheckTable& table, Team& team, Options options, const Workload& workload, const NcclRanks& nccl) {
  const RandomValues values(SHUNT_DTYPE_BF16, options.seed);
  const int64_t unit = int64_t{8} * team.size();
  for (const auto& collective : {std::pair{Collective::kReduceScatter, "reduce-scatter"},
                                 {Collective::kAllGather, "all-gather"},
                                 {Collective::kAllReduce, "all-reduce"}}) {
    for (const int64_t bytes : workload.tensor_bytes) {
      const int64_t elements = (bytes / 2 + unit - 1) / unit * unit;
      for (const bool staged : {true, false}) {
        options.collective.staged = staged;
        table.add(collective.second, staged ? "staged" : "peer-visible", text("{} KiB", elements / 512), [&] {
          return check_collective(team, options, collective.first, elements, workload.collective_rounds, values, nccl);
        });
      }
    }
  }
  const std::vector<int64_t>& mnk = workload.mnk;
  for (const bool staged : {true, false}) {
    options.collective.staged = staged;
    table.add("gemm-reduce-scatter", staged ? "staged" : "peer-visible", text("{}x{}x{}", mnk[0], mnk[1], mnk[2]), [&] {
      const FusedTimes times = measure_gemm_reduce_scatter(team, options, mnk);
      return Checked{times.checked_calls, times.fused};
    });
  }
}

void add_layers(CheckTable& table, Team& team, Options options, const Workload& workload) {
  options.model = workload.model;
  for (const int64_t each : workload.tokens_per_rank) {
    const int64_t tokens = each * team.size();
    const std::string size = text("{} tokens", tokens);
    table.add("dispatch", "with combine", size,
              [&] { return check_dispatch_and_combine(team, options, tokens, workload.layer_rounds); });
    const auto add_layer = [&](const char* variant, const LayerOptions& layer) {
      Options chosen = options;
      chosen.layer = layer;
      table.add("moe", variant, size, [&] { return check_layer(team, chosen, tokens, workload.layer_rounds); });
    };
    add_layer("ordered", {});
    add_layer("reduce", {.combine = SHUNT_COMBINE_REDUCE});
    add_layer("replicated-scatter", {.token_mode = SHUNT_TOKENS_REPLICATED_SCATTER});
  }
}

// Each format has kernels of its own. With replicated tokens the smallest batch is decoded in one launch, and the
// others make short and tall tiles.
void add_formats(CheckTable& table, Team& team, Options options, const Workload& workload) {
  options.model = workload.format_model;
  options.layer = {.token_mode = SHUNT_TOKENS_REPLICATED_SCATTER};
  options.format = 0;
  for (const std::string& name : format_names()) {
    for (const int64_t tokens : workload.format_tokens) {
      table.add("moe", name.c_str(), text("{} tokens", tokens), [&] { return check_layer(team, options, tokens, 1); });
    }
    ++*options.format;
  }
}

}  // namespace

void check_machine(const Options& options) {
  Team team(options.team, default_check_ranks(options.team));
  Report report(team.is_root(), options.json);
  team.connect();
  report.say("backend", team.describe());
  if (!team.why_cpu().empty()) report.say("fallback", team.why_cpu());
  report.record(team.fields());
  report_topology(team, report);

  NcclRanks nccl(team);
  if (!nccl.obstacle().empty()) {
    report.say("nccl", "not timed: " + nccl.obstacle());
    report.record({{"why_no_nccl_times", nccl.obstacle()}});
  }
  team.start_pausing(options.seed);
  const Workload workload = workload_for(team);
  CheckTable table(report);
  add_collectives(table, team, options, workload, nccl);
  nccl.close();
  add_layers(table, team, options, workload);
  add_formats(table, team, options, workload);
  team.barrier();
  report.say("result", "every operation is right");
  report.save();
}

}  // namespace shunt::cli
