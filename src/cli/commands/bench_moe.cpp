#include <algorithm>
#include <numeric>

#include "commands/bench.h"
#include "commands/commands.h"
#include "moe/cpu_check.h"

namespace shunt::cli {
namespace {

constexpr int64_t kCpuCheckedTokens = 16;

// Returns the bytes of the experts that a call reads, as a mean over the routings.
double touched_weight_bytes(const shunt_moe_desc& desc, const std::vector<Routing>& routings) {
  int64_t touched = 0;
  for (const Routing& routing : routings) touched += desc.num_experts - std::ranges::count(routing.load, 0);
  return static_cast<double>(touched * weights_of_an_expert(desc).bytes) / static_cast<double>(routings.size()) +
         static_cast<double>(shared_weights(desc).bytes);
}

// An identity expert costs no arithmetic, so the rows are counted and not taken for tokens * top_k.
double operations(const shunt_moe_desc& desc, int64_t tokens, const std::vector<int64_t>& load) {
  const auto rows = static_cast<double>(std::reduce(load.begin(), load.end()));
  return 2 * (rows * static_cast<double>(weights_of_an_expert(desc).elements) +
              static_cast<double>(tokens) * static_cast<double>(shared_weights(desc).elements));
}

}  // namespace

void bench_moe(const Options& options) {
  Team team(options.team, 1);
  const LayerSource source(options, bench_model_name(team.on_gpu()));
  const Model& model = source.model();
  const std::vector<int64_t> token_counts = bench_tokens(options, team.on_gpu());
  shunt_moe_desc desc = model.desc;
  desc.max_tokens = std::ranges::max(token_counts);
  const auto routings_for = [&](int64_t tokens) {
    std::vector<Routing> routings = random_routings(tokens, num_choices(desc), desc.top_k, options.skew, options.seed);
    for (Routing& routing : routings) routing.load.resize(desc.num_experts);
    return routings;
  };

  const int replicas = options.layer.replicas;
  const ExpertMap map = replicas > 0 ? ExpertMap::balanced(routings_for(desc.max_tokens)[0].load, replicas, team.size())
                                     : ExpertMap::identity(desc.num_experts);
  const RandomValues inputs(desc.dtype, derive(options.seed, 1));
  MoeJob job = source.start(team, desc, map);
  std::optional<CpuCheck> cpu;
  if (!source.random() && team.is_root()) cpu.emplace(source, desc, kCpuCheckedTokens);
  const auto check_output = [&](const Table& input, const RouterInputs& router, const std::vector<float>& logits,
                                const Table& output) {
    if (source.random()) return source.random()->check_output(input, logits, output, team.spans_hosts());
    check_finite(output);
    return cpu ? cpu->check_output(input, router, logits, output).error : 0.0;
  };

  Fields settings = model_fields(model, options);
  settings.insert(settings.end(), {{"activation", kActivationNames[desc.activation]},
                                   {"combine", kCombineNames[desc.combine]},
                                   {"token_mode", kTokenModeNames[desc.token_mode]},
                                   {"role_split", kToggleNames[desc.role_split]},
                                   {"replicas", replicas},
                                   {"transport", team.transport()},
                                   {"workspace_mb", static_cast<double>(job.workspace_bytes()) / 1e6, 1}});
  Report report = start_report(team, options, "moe", settings);
  for (const int64_t tokens : token_counts) {
    std::vector<Routing> routings = routings_for(tokens);
    const Bytes input = inputs.bytes(0, {0, tokens * desc.hidden});
    const RouterInputs router{.token_ids = random_token_ids(*job.local_weights().router, tokens, options.seed)};
    job.set_input(input, routings, router);
    const MoeJob::Result result = job.run();
    const double error =
        check_output(decode(input, desc.hidden, desc.dtype), router, routings[0].logits, result.output);
    // A checkpoint's groups and choice bias can pick other experts than those with the largest logits.
    for (int at = 0; !source.random() && at < std::ssize(routings); ++at) routings[at].load = job.run(at).load;
    const double microseconds = job.time();

    int64_t busiest = 0;
    for (int rank = 0; rank < team.size(); ++rank)
      busiest = std::max(busiest, map.rows_on(rank, team.size(), result.load));
    report.add_row({{"tokens", tokens},
                    {"us", microseconds, 1},
                    {"host_us", job.host_time(microseconds), 1},
                    {"tflops", operations(desc, tokens, result.load) / microseconds / 1e6, 3},
                    {"weights_gb_per_s", touched_weight_bytes(desc, routings) / microseconds / 1e3, 1},
                    {"busiest_rank_rows", busiest},
                    {"error", error, 4}});
  }
  report.save();
}

}  // namespace shunt::cli
