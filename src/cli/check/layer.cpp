// Dispatch, combine and the whole layer. Every round has other tokens and another routing.
#include <memory>

#include "check/checks.h"
#include "commands/bench.h"
#include "moe/exchange.h"
#include "moe/layer_source.h"
#include "ranks/timing.h"

namespace shunt::cli {

Checked check_dispatch_and_combine(Team& team, const Options& options, int64_t tokens, int rounds) {
  const shunt_moe_desc moe = choose_model(options, bench_model_name(team.on_gpu())).desc;
  const auto desc = sized<shunt_dispatch_desc>({.max_tokens = share_of(tokens, 0, team.size()).count,
                                                .hidden = moe.hidden,
                                                .num_experts = moe.num_experts,
                                                .top_k = moe.top_k,
                                                .format = Format(moe.format).activations});
  ExchangeData data{{desc.dtype, derive(options.seed, 0)},
                    {desc.dtype, derive(options.seed, 1)},
                    {SHUNT_DTYPE_F32, derive(options.seed, 2)}};
  PerRank<std::unique_ptr<Exchange>> parts(team.size());
  team.each([&](const Rank& rank) {
    parts[rank.index()] = std::make_unique<Exchange>(rank, team.size(), desc, data, /*halves=*/false);
  });
  team.connect();

  const auto queue = [&](const Rank& rank, int call) {
    parts[rank.index()]->queue_dispatch(call);
    parts[rank.index()]->queue_combine();
  };
  for (int round = 0; round < rounds; ++round) {
    if (round > 0) data.tokens = {desc.dtype, derive(options.seed, 2 + round)};
    const std::vector<Routing> routings =
        random_routings(tokens, moe.num_experts, moe.top_k, /*skew=*/round % 2, derive(options.seed, round));
    const PerRank<Arrivals> arrivals = expected_arrivals(routings[0], moe.top_k, team.size());
    team.each([&](const Rank& rank) { parts[rank.index()]->prepare(tokens, routings); });
    team.barrier();
    team.each([&](const Rank& rank) { parts[rank.index()]->queue_dispatch(0); });
    team.each([&](const Rank& rank) { parts[rank.index()]->queue_combine(); });
    team.each([&](const Rank& rank) {
      parts[rank.index()]->finish();
      parts[rank.index()]->check_combine(arrivals);
      parts[rank.index()]->check_dispatch(arrivals[rank.index()]);
    });
  }
  return {rounds, time_calls(team, calls_per_graph(team, static_cast<double>(tokens * moe.top_k * moe.hidden)), queue)};
}

Checked check_layer(Team& team, const Options& options, int64_t tokens, int rounds) {
  const LayerSource source(options, bench_model_name(team.on_gpu()));
  shunt_moe_desc desc = source.model().desc;
  desc.max_tokens = tokens;
  const RandomValues values(desc.dtype, options.seed);
  MoeJob job = source.start(team, desc, ExpertMap::identity(desc.num_experts));
  for (int round = 0; round < rounds; ++round) {
    const uint64_t seed = derive(options.seed, round);
    const std::vector<Routing> routings =
        random_routings(tokens, desc.num_experts, desc.top_k, /*skew=*/round % 2, seed);
    const Bytes input = values.bytes(round, {0, tokens * desc.hidden});
    job.set_input(input, routings);
    job.send_exact_sizes(round < rounds / 2);
    source.random()->check_output(decode(input, desc.hidden, desc.dtype), routings[0].logits, job.run().output,
                                  team.spans_hosts());
  }
  return {rounds, job.time()};
}

}  // namespace shunt::cli
