// Dispatch and combine across hosts.
#include "dispatch/exchange.h"
#include "hosts/layouts.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

ExchangeCase on_hosts(ExchangeCase param, const HostLayout& layout) {
  for (int rank = 0; rank < layout.num_ranks(); ++rank) param.tokens.push_back((13 + 7 * rank) % 20);
  return param;
}

void check(const Exchange& exchange, const Step& step) {
  exchange.finish();
  step.check_dispatch();
  step.check_combine();
}

std::vector<ExchangeCase> format_cases() {
  return for_each_activation_format<ExchangeCase>(
      {{.name = "plain"},
       {.name = "f32_rows", .row_dtype = SHUNT_DTYPE_F32, .layout = RowsLayout::kPadded, .gap = 8},
       {.name = "f32_tokens", .dtype = SHUNT_DTYPE_F32, .layout = RowsLayout::kBlockMajor}});
}

CPU_CASES(HostsSteps, MatchTheReference, format_cases()) {
  const HostLayout layout{"", {2, 1, 3}};
  Random random;
  const Exchange exchange(backend, on_hosts(param, layout), {.hosts = layout.sizes});
  for (const int32_t is_exact : {0, 1}) {
    const Step step(exchange, random, exchange.random_ids(random));
    on_threads(layout.num_ranks(), [&](int rank) {
      REQUIRE_OK(shunt_plan_send_exact_sizes(exchange.dispatch_plans[rank].get(), is_exact));
      REQUIRE_OK(shunt_plan_send_exact_sizes(exchange.combine_plans[rank].get(), is_exact));
      step.dispatch(rank);
      step.combine(rank);
    });
    check(exchange, step);
  }
}

CPU_CASES(HostsSteps, SendWithoutWaitingForPeers, host_layouts()) {
  Random random;
  const Exchange exchange(backend, on_hosts({}, param), {.hosts = param.sizes});
  for (int round = 0; round < 2; ++round) {
    const Step step(exchange, random, exchange.random_ids(random));
    for (const auto operation : {&Step::dispatch, &Step::combine}) {
      for (const Rank& rank : exchange.ranks) {
        (step.*operation)(rank.index(), SHUNT_PHASE_SEND);
        rank.synchronize();
      }
      for (const Rank& rank : exchange.ranks) (step.*operation)(rank.index(), SHUNT_PHASE_RECEIVE);
      exchange.ranks.synchronize();
    }
    check(exchange, step);
  }
}

// Nothing comes between two dispatches, or two combines, but their own barriers.
CPU_CASES(HostsSteps, RunAheadOfEachOther, host_layouts()) {
  Random random;
  const Exchange exchange(backend, on_hosts({}, param), {.hosts = param.sizes});
  std::deque<Step> steps;
  while (steps.size() < 5) steps.emplace_back(exchange, random, exchange.random_ids(random));
  for (const Rank& rank : exchange.ranks) {
    for (const auto operation : {&Step::dispatch, &Step::combine}) {
      for (const Step& step : steps) {
        if (random.below(3) == 0) rank.delay(random.below(1500));
        (step.*operation)(rank.index(), SHUNT_PHASE_BOTH);
      }
    }
  }
  for (const Step& step : steps) check(exchange, step);
}

// The hosts' sums are added in the order of the token's first choice on each. In F32, (2^24 + 1) - 2^24 is 0, and the
// hosts' own order would give 1.
CPU_TEST(HostsSteps, SumOrder) {
  Random random;
  const Exchange exchange(backend, {.tokens = {1, 1, 1}, .num_experts = 3, .dtype = SHUNT_DTYPE_F32},
                          {.hosts = {1, 1, 1}});
  const Step step(exchange, random, {{2, 0, 1}, {}, {}});
  const double by_expert[] = {1, -0x1p24, 0x1p24};
  for (int expert = 0; expert < 3; ++expert) step.set_result(expert, 0, by_expert[expert]);
  step.set_weights(0, 1.0);
  step.queue();
  exchange.finish();
  EXPECT_TRUE(is_equal(step.output(0), Table(1, exchange.param.hidden, 0.0)));
}

// Each rank has one token and one expert, whose row holds 1 + rank / 128. BF16 cannot hold the sum on the first host.
CPU_TEST(HostsSteps, RanksMayDifferInTheirOutputType) {
  constexpr int64_t kHidden = 8;
  const Ranks ranks(backend, 3, {.hosts = {2, 1}});
  std::deque<Plan> plans;
  const auto dtype_of = [](int rank) { return rank == 2 ? SHUNT_DTYPE_F32 : SHUNT_DTYPE_BF16; };
  for (const Rank& rank : ranks) {
    plans.emplace_back(rank, shunt_combine_plan,
                       sized<shunt_combine_desc>({.max_tokens = 1,
                                                  .hidden = kHidden,
                                                  .receive_capacity = 3,
                                                  .num_slots = 3,
                                                  .top_k = 3,
                                                  .dtype = dtype_of(rank.index())}));
  }
  ranks.connect();
  on_threads(3, [&](int index) {
    const Rank& rank = ranks[index];
    const DeviceMatrix rows(rank, Table(3, kHidden, 1 + index / 128.0), SHUNT_DTYPE_BF16);
    const DeviceMatrix output(rank, 1, kHidden, dtype_of(index));
    const DeviceArray offsets(rank, std::vector{0, 3});
    const DeviceArray origins(rank, std::vector{0, 0, index, 1, 0, index, 2, 0, index});
    const DeviceArray routes(rank, std::vector{0, 1, 2});
    const DeviceArray weights(rank, std::vector(3, 1.0F));
    const auto args = sized<shunt_combine_args>({.num_tokens = 1,
                                                 .rows = rows.data(),
                                                 .offsets = offsets.data<int32_t>(),
                                                 .origins = origins.data<int32_t>(),
                                                 .routes = routes.data<int32_t>(),
                                                 .weights = weights.data<float>(),
                                                 .output = output.data()});
    REQUIRE_OK(shunt_combine_execute(plans[index].get(), &args, rank.stream()));
    REQUIRE_OK(plans[index].finish());
    EXPECT_TRUE(is_equal(output.read(), Table(1, kHidden, index == 2 ? 3 + 3 / 128.0 : 3 + 4 / 128.0)));
  });
}

}  // namespace
}  // namespace shunt::test
