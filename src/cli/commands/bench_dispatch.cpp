#include <algorithm>

#include "commands/bench.h"
#include "commands/commands.h"
#include "moe/exchange.h"
#include "ranks/timing.h"

namespace shunt::cli {
namespace {

// --shape is each rank's input, tokens by hidden size.
Options with_shape_applied(Options options, int num_ranks) {
  if (options.shape.empty()) return options;
  options.model.hidden = options.shape.back();
  options.tokens = {num_ranks};
  for (const int64_t extent : std::span(options.shape).first(options.shape.size() - 1)) options.tokens[0] *= extent;
  return options;
}

}  // namespace

void bench_dispatch(const Options& options) {
  Team team(options.team, 8);
  const Options shaped = with_shape_applied(options, team.size());
  Model model = choose_model(shaped, bench_model_name(team.on_gpu()));
  shunt_moe_desc& moe = model.desc;
  moe.format = shaped.format.value_or(Format(moe.format).activations);
  const std::vector<int64_t> token_counts = bench_tokens(shaped, team.on_gpu());
  const auto desc =
      sized<shunt_dispatch_desc>({.max_tokens = share_of(std::ranges::max(token_counts), 0, team.size()).count,
                                  .hidden = moe.hidden,
                                  .num_experts = moe.num_experts,
                                  .top_k = moe.top_k,
                                  .dtype = moe.dtype,
                                  .format = moe.format,
                                  .role_split = moe.role_split});
  const ExchangeData data{{moe.dtype, derive(shaped.seed, 0)},
                          {moe.dtype, derive(shaped.seed, 1)},
                          {SHUNT_DTYPE_F32, derive(shaped.seed, 2)}};
  PerRank<std::unique_ptr<Exchange>> parts(team.size());
  team.each([&](const Rank& rank) {
    parts[rank.index()] = std::make_unique<Exchange>(rank, team.size(), desc, data, shaped.halves);
  });
  team.connect();

  const auto split = query<shunt_role_split_desc>(shunt_plan_get_role_split, parts[team.first().index()]->plan().get());
  const bool is_split = query<shunt_role_split_info>(shunt_role_split_query, &split, 0).enabled != 0;
  const double copy = copy_rate(team);
  Fields settings = model_fields(model, shaped);
  settings.insert(settings.end(), {{"transport", team.transport()},
                                   {"role_split", is_split ? "on" : "off"},
                                   {"calls", shaped.halves ? "send, then receive" : "whole"},
                                   {"copy_gb_per_s", copy / 1e3, 1}});
  Report report = start_report(team, shaped, "dispatch", settings);

  const Format format(moe.format);
  const int64_t row_bytes = format.code_bytes(moe.hidden) + format.scale_row_bytes(moe.hidden);
  for (const int64_t tokens : token_counts) {
    const std::vector<Routing> routings = random_routings(tokens, moe.num_experts, moe.top_k, shaped.skew, shaped.seed);
    const PerRank<Arrivals> arrivals = expected_arrivals(routings[0], moe.top_k, team.size());
    team.each([&](const Rank& rank) { parts[rank.index()]->prepare(tokens, routings); });
    team.barrier();
    team.each([&](const Rank& rank) {
      parts[rank.index()]->queue_dispatch(0);
      parts[rank.index()]->queue_combine();
      parts[rank.index()]->finish();
    });
    const double error = team.largest([&](const Rank& rank) {
      parts[rank.index()]->check_combine(arrivals);
      return parts[rank.index()]->check_dispatch(arrivals[rank.index()]);
    });

    const auto traffic = static_cast<double>(tokens * (moe.hidden * bytes_of(moe.dtype) + moe.top_k * row_bytes));
    const int calls = calls_per_graph(team, traffic);
    const double microseconds =
        time_calls(team, calls, [&](const Rank& rank, int call) { parts[rank.index()]->queue_dispatch(call); });
    const double combine =
        time_calls(team, calls, [&](const Rank& rank, int) { parts[rank.index()]->queue_combine(); });
    team.each([&](const Rank& rank) { parts[rank.index()]->finish(); });
    report.add_row({{"tokens", tokens},
                    {"us", microseconds, 2},
                    {"gb_per_s", traffic / microseconds / 1e3, 1},
                    {"fraction_of_copy", traffic / microseconds / copy, 3},
                    {"combine_us", combine, 2},
                    {"error", error, 4}});
  }
  report.save();
}

}  // namespace shunt::cli
