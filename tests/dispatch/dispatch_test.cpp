// Dispatch, and the combine that answers it.
#include <algorithm>
#include <cmath>

#include "dispatch/exchange.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

void run_and_check(const Exchange& exchange, const Step& step) {
  step.queue();
  exchange.finish();
  step.check_dispatch();
  step.check_combine();
}

// Each case on one, two, three and eight ranks, with uneven batches of about `tokens[0]`, of which one is empty.
std::vector<ExchangeCase> on_each_mesh(const std::vector<ExchangeCase>& shapes) {
  std::vector<ExchangeCase> cases;
  for (const ExchangeCase& shape : shapes) {
    for (const int ranks : {1, 2, 3, 8}) {
      ExchangeCase& added = cases.emplace_back(shape);
      added.name += (shape.name.empty() ? "r" : "_r") + std::to_string(ranks);
      for (int rank = 1; rank < ranks; ++rank) added.tokens.push_back(rank == 2 ? 0 : shape.tokens[0] * rank / 7 + 1);
    }
  }
  return cases;
}

std::vector<ExchangeCase> shape_cases() {
  std::vector<ExchangeCase> shapes = for_each_activation_format<ExchangeCase>({{.name = "plain", .tokens = {21}}});
  for (const ExchangeCase& shape : std::vector<ExchangeCase>{
           {.name = "bf16_narrowest",
            .tokens = {9},
            .hidden = 8,
            .num_experts = 2,
            .top_k = 1,
            .dtype = SHUNT_DTYPE_F16},
           {.name = "fp8_most_choices",
            .tokens = {19},
            .hidden = 16,
            .num_experts = SHUNT_MAX_EXPERTS,
            .top_k = 32,
            .format = SHUNT_FORMAT_FP8},
           {.name = "fp8_many_tokens",
            .tokens = {1300},
            .hidden = 16,
            .num_experts = 70,
            .top_k = 4,
            .format = SHUNT_FORMAT_FP8},
           {.name = "bf16_much_spare", .tokens = {3}, .hidden = 16, .max_tokens = 2000},
       }) {
    shapes.push_back(shape);
  }
  std::vector<ExchangeCase> cases = on_each_mesh(shapes);
  for (const ExchangeCase& param : for_each_activation_format<ExchangeCase>({
           {.name = "f32_padded_r2",
            .tokens = {7, 12},
            .hidden = 288,
            .dtype = SHUNT_DTYPE_F32,
            .row_dtype = SHUNT_DTYPE_F32,
            .layout = RowsLayout::kPadded,
            .gap = 8},
           {.name = "f16_block_major_r2",
            .tokens = {7, 3},
            .hidden = 2880,
            .dtype = SHUNT_DTYPE_F16,
            .layout = RowsLayout::kBlockMajor},
           {.name = "f16_rows_padded_r1",
            .tokens = {7},
            .row_dtype = SHUNT_DTYPE_F16,
            .layout = RowsLayout::kPadded,
            .gap = 16},
       })) {
    cases.push_back(param);
  }
  return cases;
}

BACKEND_CASES(Dispatch, MatchesTheReference, shape_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  run_and_check(exchange, Step(exchange, random, exchange.random_ids(random)));
}

std::vector<ExchangeCase> mesh_cases() { return on_each_mesh({{.tokens = {13}, .format = SHUNT_FORMAT_FP8}}); }

BACKEND_CASES(Dispatch, OneExpertTakesEveryRow, mesh_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  const Ids full(exchange.param.max_tokens * param.top_k, param.num_experts - 1);
  run_and_check(exchange, Step(exchange, random, std::vector(param.tokens.size(), full)));
  run_and_check(exchange, Step(exchange, random, std::vector(param.tokens.size(), Ids())));
  run_and_check(exchange, Step(exchange, random, std::vector(param.tokens.size(), Ids(full.size(), -1))));
}

std::vector<ExchangeCase> role_cases() {
  std::vector<ExchangeCase> shapes;
  for (const int64_t hidden : {2048, 4096, 6144, 7168}) {
    shapes.push_back({.name = "h" + std::to_string(hidden) + "_r2", .tokens = {3, 2}, .hidden = hidden, .top_k = 2});
  }
  shapes.push_back(
      {.name = "h6144_given_r1", .tokens = {3}, .hidden = 6144, .top_k = 2, .block_size = 384, .n_trips = 3});
  shapes.push_back(
      {.name = "h512_many_r2", .tokens = {290, 1}, .hidden = 512, .top_k = 1, .block_size = 160, .n_trips = 2});
  return for_each_activation_format(shapes);
}

EXEMPT_TEST(Dispatch, RoleSplitChangesNoByte, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Dispatch, RoleSplitChangesNoByte, role_cases()) {
  std::vector<Encoded> rows;
  for (const shunt_toggle toggle : {SHUNT_TOGGLE_ON, SHUNT_TOGGLE_OFF}) {
    SCOPED_TRACE(toggle == SHUNT_TOGGLE_ON ? "split on" : "split off");
    ExchangeCase forced = param;
    forced.role_split = toggle;
    if (toggle == SHUNT_TOGGLE_OFF) forced.n_trips = 0;
    const Exchange exchange(backend, forced);
    auto roles = sized<shunt_role_split_desc>();
    auto info = sized<shunt_role_split_info>();
    REQUIRE_OK(shunt_plan_get_role_split(exchange.dispatch_plans[0].get(), &roles));
    REQUIRE_OK(shunt_role_split_query(&roles, 0, &info));
    EXPECT_EQ(info.enabled != 0, toggle == SHUNT_TOGGLE_ON);
    EXPECT_TRUE(param.block_size == 0 || roles.block_size == param.block_size) << roles.block_size;

    Random random;
    const Step step(exchange, random, exchange.random_ids(random));
    run_and_check(exchange, step);
    for (int rank = 0; rank < exchange.ranks.size(); ++rank) rows.push_back(step.rows(rank));
  }
  for (size_t on = 0, off = param.tokens.size(); off < rows.size(); ++on, ++off) {
    EXPECT_TRUE(is_equal(rows[on].codes, rows[off].codes, rows[on].row_bytes()));
    EXPECT_TRUE(is_equal(rows[on].scales, rows[off].scales));
  }
}

// Each half runs to its end on one rank before the next rank is even called, so a half that waits too early times out.
BACKEND_CASES(Dispatch, SendDoesNotWaitForPeers, mesh_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  for (int round = 0; round < 3; ++round) {
    const Step step(exchange, random, exchange.random_ids(random));
    for (const auto operation : {&Step::dispatch, &Step::combine}) {
      for (const shunt_phase phase : {SHUNT_PHASE_SEND, SHUNT_PHASE_RECEIVE}) {
        for (const Rank& rank : exchange.ranks) {
          (step.*operation)(rank.index(), phase);
          rank.synchronize();
        }
      }
    }
    exchange.finish();
    step.check_dispatch();
    step.check_combine();
  }
}

// Whatever a late peer then writes, the experts must not be sent to rows that were never placed.
BACKEND_TEST(Dispatch, GivesNoRowsAfterATimeOut) {
  Random random;
  const Exchange exchange(backend, {.tokens = {40, 40}}, {.timeout_ms = 100});
  const Step step(exchange, random, exchange.random_ids(random));
  step.dispatch(0);
  EXPECT_STATUS(exchange.dispatch_plans[0].finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
  EXPECT_EQ(step.offsets(0), std::vector<int32_t>(7));
}

// Many steps are queued at once, some with no combine and some in halves, while each rank stalls at random.
BACKEND_CASES(DispatchRanks, RunAheadOfEachOther, mesh_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  std::deque<Step> steps;
  while (steps.size() < 8) steps.emplace_back(exchange, random, exchange.random_ids(random));
  const auto is_combined = [](size_t index) { return index >= 4 || index == 0; };
  for (size_t index = 0; index < steps.size(); ++index) {
    for (const Rank& rank : exchange.ranks) {
      const auto queue = [&](void (Step::*operation)(int, shunt_phase) const) {
        const bool in_halves = random.below(2) == 0;
        if (in_halves) (steps[index].*operation)(rank.index(), SHUNT_PHASE_SEND);
        if (random.below(4) == 0) rank.delay(random.below(1500));
        (steps[index].*operation)(rank.index(), in_halves ? SHUNT_PHASE_RECEIVE : SHUNT_PHASE_BOTH);
      };
      queue(&Step::dispatch);
      if (is_combined(index)) queue(&Step::combine);
    }
  }
  exchange.finish();
  for (size_t index = 0; index < steps.size(); ++index) {
    SCOPED_TRACE("step " + std::to_string(index));
    steps[index].check_dispatch();
    if (is_combined(index)) steps[index].check_combine();
  }
}

BACKEND_CASES(Dispatch, AddsToTheLoadCounters, mesh_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  const int64_t start = (int64_t{1} << 32) - 1;  // so that the first choice carries into the high word
  std::vector expected(param.tokens.size(), std::vector(param.num_experts, start));
  for (const DeviceArray& load : exchange.loads) load.write(expected[0]);
  for (int round = 0; round < 2; ++round) {
    const std::vector<Ids> ids = exchange.random_ids(random);
    run_and_check(exchange, Step(exchange, random, ids));
    for (size_t rank = 0; rank < ids.size(); ++rank) {
      for (int32_t id = 0; id < param.num_experts; ++id) expected[rank][id] += std::ranges::count(ids[rank], id);
      EXPECT_EQ(exchange.loads[rank].read<int64_t>(), expected[rank]) << "rank " << rank;
    }
  }
}

std::vector<ExchangeCase> map_cases() {
  return on_each_mesh(
      {{.tokens = {24}, .hidden = 32, .num_experts = 4, .top_k = 2, .num_slots = 9, .max_replicas = 3}});
}

BACKEND_CASES(Dispatch, FollowsAChangingExpertMap, map_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  for (const std::vector<int32_t>& map :
       {std::vector{8, -1, -1, 0, 4, 7, 2, 1, -1, 5, -1, -1}, std::vector{0, 3, 6, 8, -1, -1, 7, -1, -1, 1, 2, -1}}) {
    run_and_check(exchange, Step(exchange, random, exchange.random_ids(random), map));
  }
}

BACKEND_TEST(Dispatch, ReplicasTakeTurns) {
  Random random;
  const Exchange exchange(backend,
                          {.tokens = {30, 30, 30}, .num_experts = 1, .top_k = 1, .num_slots = 3, .max_replicas = 4});
  const Step step(exchange, random, std::vector(3, Ids(30, 0)), {2, 0, 1, -1});
  run_and_check(exchange, step);
  for (int rank = 0; rank < 3; ++rank) EXPECT_TRUE(is_equal(step.offsets(rank), {0, 30}));
}

BACKEND_CASES(Dispatch, ReportsAnExpertWithNoSlot, map_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  for (const int32_t bad_slot : {-1, 9, -7}) {
    const Step step(exchange, random, std::vector(param.tokens.size(), Ids{0, 2, 2, 3}),
                    {0, -1, -1, 1, -1, -1, bad_slot, -1, -1, 8, -1, -1});
    step.queue();
    exchange.finish(SHUNT_ERROR_BAD_INPUT, "expert 2");
    step.check_dispatch();
    step.check_combine();
  }
}

BACKEND_CASES(Dispatch, BadIds, mesh_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  for (const int32_t bad_id : {param.num_experts, -2, INT32_MAX, INT32_MIN}) {
    const Step step(exchange, random, std::vector(param.tokens.size(), Ids{0, bad_id, 10, bad_id, bad_id, bad_id}));
    step.queue();
    exchange.finish(SHUNT_ERROR_BAD_INPUT, std::to_string(bad_id));
    step.check_dispatch();
    step.check_combine();
  }
  run_and_check(exchange, Step(exchange, random, exchange.random_ids(random)));
}

BACKEND_CASES(Dispatch, OverflowIsReportedOnEveryRank,
              on_each_mesh({{.tokens = {30}, .top_k = 1, .receive_capacity = 24}})) {
  Random random;
  const Exchange exchange(backend, param);
  const int ranks = exchange.ranks.size();
  std::vector ids(ranks, Ids(24 / ranks, param.num_experts - 1));
  run_and_check(exchange, Step(exchange, random, ids));

  ids[0].push_back(param.num_experts - 1);
  const Step overfull(exchange, random, ids);
  overfull.queue();
  exchange.finish(SHUNT_ERROR_OVERFLOW, "rank " + std::to_string(ranks - 1));
  EXPECT_EQ(overfull.offsets(ranks - 1).back(), 24);

  ids[0].pop_back();
  run_and_check(exchange, Step(exchange, random, ids));
}

// In F32, (2^24 + 1) - 2^24 is 0; any other order gives 1.
BACKEND_TEST(Combine, SumOrder) {
  for (const auto& [ranks, tokens, token] : {std::tuple{1, 1, 0}, {1, 64, 37}, {3, 1, 0}, {3, 64, 37}}) {
    Random random;
    const Exchange exchange(
        backend, {.tokens = std::vector<int64_t>(ranks, tokens), .num_experts = 3, .dtype = SHUNT_DTYPE_F32});
    std::vector ids(ranks, Ids());
    for (int at = 0; at < tokens; ++at) ids[0].insert(ids[0].end(), {2, 0, 1});
    const Step step(exchange, random, ids);
    const double by_expert[] = {1, -0x1p24, 0x1p24};
    for (int expert = 0; expert < 3; ++expert) {
      step.set_result(expert % ranks, (ranks == 1 ? expert * tokens : 0) + token, by_expert[expert]);
    }
    step.set_weights(0, 1.0);
    for (int round = 0; round < 4; ++round) {
      step.queue();
      exchange.finish();
      EXPECT_TRUE(is_equal(step.output(0).slice(token, 1), Table(1, exchange.param.hidden, 0.0))) << ranks << " ranks";
    }
  }
}

BACKEND_CASES(Combine, ReportsABadOrigin, mesh_cases()) {
  Random random;
  const Exchange exchange(backend, param);
  const int ranks = exchange.ranks.size();
  const auto max_tokens = static_cast<int32_t>(exchange.param.max_tokens);
  const Step step(exchange, random, std::vector(ranks, Ids{0, 0, 0}));
  for (const auto& origin : {std::vector{ranks, 0, 0}, {0, max_tokens, 0}, {0, 0, 3}, {-1, 0, 0}, {0, INT32_MIN, 0}}) {
    for (int rank = 0; rank < ranks; ++rank) step.dispatch(rank);
    exchange.finish();
    step.origins(0).write(origin);
    for (int rank = 0; rank < ranks; ++rank) step.combine(rank);
    exchange.ranks.synchronize();
    // One rank alone has no use for the origins.
    EXPECT_STATUS(exchange.combine_plans[0].finish(), ranks > 1 ? SHUNT_ERROR_BAD_INPUT : SHUNT_OK, "origins");
  }
}

}  // namespace
}  // namespace shunt::test
