#include "moe/moe_job.h"

#include <algorithm>

#include "ranks/timing.h"

namespace shunt::cli {

MoeJob::MoeJob(Team& team, shunt_moe_desc desc, const ExpertMap& map,
               const std::function<LayerWeights(const Rank&)>& load)
    : team_(team), desc_(desc), parts_(team.size()), num_tokens_(desc.max_tokens) {
  desc_.max_tokens = std::max<int64_t>(tokens_of(0).count, 1);
  desc_.num_slots = static_cast<int32_t>(map.slot_experts.size());
  desc_.max_replicas = map.max_replicas;
  team.each([&](const Rank& rank) {
    Part& part = parts_[rank.index()];
    part.plan = Plan(shunt_moe_plan, rank.context(), rank.mesh(), &desc_);
    part.workspace = rank.workspace_for(part.plan);
    part.expert_map = rank.upload(map.slots);
    part.expert_load = rank.allocate(desc_.num_experts * sizeof(int64_t));
    part.weights = load(rank);
  });
  team.connect();
}

Range MoeJob::tokens_of(int rank) const {
  return desc_.token_mode == SHUNT_TOKENS_SHARDED ? share_of(num_tokens_, rank, team_.size()) : Range{0, num_tokens_};
}

Range MoeJob::results_of(int rank) const {
  return desc_.token_mode == SHUNT_TOKENS_REPLICATED ? Range{0, num_tokens_}
                                                     : share_of(num_tokens_, rank, team_.size());
}

void MoeJob::set_input(const Bytes& tokens, const std::vector<Routing>& routings, const RouterInputs& router) {
  const int64_t row_bytes = desc_.hidden * bytes_of(desc_.dtype);
  num_tokens_ = std::ssize(tokens) / row_bytes;
  num_routings_ = static_cast<int>(routings.size());
  const Bytes states = to_bytes(router.states, desc_.dtype);
  team_.each([&](const Rank& rank) {
    Part& part = parts_[rank.index()];
    const Range own = tokens_of(rank.index());
    part.input = rank.upload(rows_of(tokens, own, row_bytes));
    part.router_states = states.empty() ? Array() : rank.upload(rows_of(states, own, row_bytes));
    part.token_ids = router.token_ids.empty() ? Array() : rank.upload(rows_of(router.token_ids, own, 1));
    part.output = rank.allocate(results_of(rank.index()).count * row_bytes);
    part.logits.clear();
    for (const Routing& routing : routings)
      part.logits.push_back(rank.upload(rows_of(routing.logits, own, num_choices(desc_))));
  });
  team_.barrier();
}

void MoeJob::queue(const Rank& rank, int routing, bool counts_load) const {
  const Part& part = parts_[rank.index()];
  const auto args = sized<shunt_moe_args>({.num_tokens = tokens_of(rank.index()).count,
                                           .input = part.input.data(),
                                           .output = part.output.data(),
                                           .weights = part.weights.get(),
                                           .logits = part.logits.empty() ? nullptr : part.logits[routing].data(),
                                           .expert_map = part.expert_map.data<int32_t>(),
                                           .expert_load = counts_load ? part.expert_load.data<int64_t>() : nullptr,
                                           .logits_dtype = SHUNT_DTYPE_F32,
                                           .router_input = part.router_states.data(),
                                           .token_ids = part.token_ids.data<int32_t>()});
  check(shunt_moe_execute(part.plan.get(), &args, part.workspace.data(), part.workspace.size(), rank.stream()));
}

void MoeJob::send_exact_sizes(bool is_enabled) {
  team_.each([&](const Rank& rank) {
    check(shunt_plan_send_exact_sizes(parts_[rank.index()].plan.get(), is_enabled ? 1 : 0));
  });
}

MoeJob::Result MoeJob::run(int routing) {
  PerRank<Bytes> outputs(team_.size());
  PerRank<std::vector<int64_t>> loads(team_.size());
  team_.each([&](const Rank& rank) {
    rank.poison(parts_[rank.index()].output);
    rank.fill(parts_[rank.index()].expert_load, 0);
  });
  team_.each([&](const Rank& rank) {
    queue(rank, routing, true);
    rank.finish(parts_[rank.index()].plan);
  });
  team_.each([&](const Rank& rank) {
    const Part& part = parts_[rank.index()];
    outputs[rank.index()] = rank.download(part.output, {0, std::ssize(part.output)});
    loads[rank.index()] = rank.download<int64_t>(part.expert_load, {0, desc_.num_experts});
  });
  team_.share(outputs);
  team_.share(loads);

  // Adding a value to -0 keeps its bits, so one loop both concatenates the ranks' parts and adds their partial sums.
  Result result{Table(num_tokens_, desc_.hidden, -0.0), std::vector<int64_t>(desc_.num_experts)};
  for (int rank = 0; rank < team_.size(); ++rank) {
    const auto add = [](const auto& values, auto sums) {
      std::transform(values.begin(), values.end(), sums, sums, std::plus());
    };
    add(decode(outputs[rank], desc_.hidden, desc_.dtype).values, result.output[results_of(rank).first]);
    if (rank == 0 || desc_.token_mode == SHUNT_TOKENS_SHARDED) add(loads[rank], result.load.begin());
  }
  return result;
}

double MoeJob::time() {
  const double microseconds =
      time_calls(team_, std::max(num_routings_, 1), [&](const Rank& rank, int call) { queue(rank, call, false); });
  team_.each([&](const Rank& rank) { rank.finish(parts_[rank.index()].plan); });
  return microseconds;
}

double MoeJob::host_time(double microseconds) {
  const double on_host = time_queueing(team_, microseconds, [&](const Rank& rank) { queue(rank, 0, false); });
  team_.each([&](const Rank& rank) { rank.finish(parts_[rank.index()].plan); });
  return on_host;
}

}  // namespace shunt::cli
