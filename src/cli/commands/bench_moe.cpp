#include <algorithm>

#include "commands/bench.h"
#include "commands/commands.h"
#include "moe/moe_job.h"

namespace shunt::cli {
namespace {

// The bytes of the experts that an average routing touches.
double touched_weight_bytes(const shunt_moe_desc& desc, const std::vector<Routing>& routings) {
  size_t data = 0;
  size_t scales = 0;
  check(shunt_weights_query_bytes(desc.format, desc.intermediate, desc.hidden, &data, &scales));
  double touched = 0;
  for (const Routing& routing : routings) {
    touched += static_cast<double>(desc.num_experts - std::ranges::count(routing.load, 0));
  }
  const double shared = static_cast<double>(desc.shared_intermediate) / static_cast<double>(desc.intermediate);
  return (touched / static_cast<double>(routings.size()) + shared) * 3 * static_cast<double>(data + scales);
}

}  // namespace

void bench_moe(const Options& options) {
  Team team(options.team, 1);
  const Model model = bench_model(options, team.on_gpu());
  const std::vector<int64_t> token_counts = bench_tokens(options, team.on_gpu());
  shunt_moe_desc desc = model.desc;
  desc.max_tokens = std::ranges::max(token_counts);
  const auto routings_for = [&](int64_t tokens) {
    return random_routings(tokens, desc.num_experts, desc.top_k, options.skew, options.seed);
  };

  const int replicas = options.layer.replicas;
  const ExpertMap map = replicas > 0 ? ExpertMap::balanced(routings_for(desc.max_tokens)[0].load, replicas, team.size())
                                     : ExpertMap::identity(desc.num_experts);
  const RandomLayer layer(model, derive(options.seed, 0));
  const RandomValues inputs(desc.dtype, derive(options.seed, 1));
  MoeJob job(team, desc, map,
             [&](const Rank& rank) { return layer.upload(rank, map.experts_on(rank.index(), team.size())); });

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
    const std::vector<Routing> routings = routings_for(tokens);
    const Bytes input = inputs.bytes(0, {0, tokens * desc.hidden});
    job.set_input(input, routings);
    const MoeJob::Result result = job.run();
    const double error = layer.check_output(widen(input, desc.dtype), routings[0].logits, result.output);
    const double microseconds = job.time();

    int64_t busiest = 0;
    for (int rank = 0; rank < team.size(); ++rank)
      busiest = std::max(busiest, map.rows_on(rank, team.size(), result.load));
    const int64_t width = desc.top_k * desc.intermediate + desc.shared_intermediate;
    report.add(
        {{"tokens", tokens},
         {"us", microseconds, 1},
         {"host_us", job.host_time(microseconds), 1},
         {"tflops", 6 * static_cast<double>(tokens * desc.hidden) * static_cast<double>(width) / microseconds / 1e6, 3},
         {"weights_gb_per_s", touched_weight_bytes(desc, routings) / microseconds / 1e3, 1},
         {"busiest_rank_rows", busiest},
         {"error", error, 4}});
  }
  report.save();
}

}  // namespace shunt::cli
