// shunt_plan_limit_tokens: what it refuses, and what it saves between hosts.
#include "collectives/scatter_trial.h"
#include "mesh/round_trip.h"
#include "mesh/workloads.h"
#include "moe/fixture.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

BACKEND_TEST(TokenLimit, RefusesALargerBatchUntilItIsLifted) {
  const Ranks ranks(backend, 2);
  std::vector<std::unique_ptr<Trial>> layers;
  for (const Rank& rank : ranks) layers.emplace_back(moe_trial().make(rank))->prepare(2);  // 7 and 14 tokens
  ranks.connect();
  const auto run_with = [&](int64_t limit) {
    for (const auto& layer : layers) REQUIRE_OK(shunt_plan_limit_tokens(layer->plan().get(), limit));
    for (const auto& layer : layers) layer->queue();
    for (const auto& layer : layers) REQUIRE_OK(layer->plan().finish());
    for (const auto& layer : layers) layer->check();
  };
  run_with(14);
  REQUIRE_OK(shunt_plan_limit_tokens(layers[1]->plan().get(), 13));
  EXPECT_INVALID(layers[1]->try_queue(), "shunt_plan_limit_tokens has promised no more");
  EXPECT_INVALID(shunt_plan_limit_tokens(layers[1]->plan().get(), -1), "tokens");
  EXPECT_INVALID(shunt_plan_limit_tokens(layers[1]->plan().get(), SHUNT_MAX_TOKENS), "the plan was made for no more");
  run_with(0);
}

BACKEND_TEST(TokenLimit, IsForPlansThatMoveTokens) {
  const Rank rank(backend);
  const RoundTrip trip(rank, {});
  REQUIRE_OK(shunt_plan_limit_tokens(trip.plan().get(), 1));
  REQUIRE_OK(shunt_plan_limit_tokens(trip.combine_plan().get(), 1));
  EXPECT_INVALID(trip.try_dispatch(), "num_tokens");
  EXPECT_INVALID(trip.try_combine(), "num_tokens");
  EXPECT_INVALID(shunt_plan_limit_tokens(ScatterTrial(rank, {.shape = {8}}).plan().get(), 1), "shunt_moe_plan");
  EXPECT_INVALID(shunt_plan_limit_tokens(nullptr, 1), "plan");
}

CPU_TEST(TokenLimit, ShrinksTheMessagesBetweenHosts) {
  constexpr int64_t kPlanned = 4096;
  constexpr int64_t kLimit = 14;
  const Ranks ranks(backend, 2, {.hosts = {1, 1}});
  std::vector<std::unique_ptr<Trial>> layers;
  for (const Rank& rank : ranks)
    layers.push_back(moe_trial(SHUNT_COMBINE_ORDERED, SHUNT_TOKENS_SHARDED, kPlanned).make(rank));
  ranks.connect();
  const auto bytes_of_a_call = [&](int round, int64_t limit) {
    const int64_t before = ranks[0].peer(1).nccl_bytes_sent;
    for (const auto& layer : layers) layer->prepare(round);
    for (const auto& layer : layers) REQUIRE_OK(shunt_plan_limit_tokens(layer->plan().get(), limit));
    for (const auto& layer : layers) layer->queue();
    for (const auto& layer : layers) REQUIRE_OK(layer->plan().finish());
    for (const auto& layer : layers) layer->check();
    return ranks[0].peer(1).nccl_bytes_sent - before;
  };
  // Two counts go out, and for each token two routes, two weights and a place, all in whole cache lines. Then each
  // token's message of two lines does, and a BF16 row comes back.
  const auto expected = [](int64_t tokens) {
    return (8 + 20 * tokens + 127) / 128 * 128 + tokens * (256 + 2 * FixtureShape{}.width);
  };
  EXPECT_EQ(bytes_of_a_call(2, kLimit), expected(kLimit));
  EXPECT_EQ(bytes_of_a_call(0, 0), expected(kPlanned));
  EXPECT_EQ(bytes_of_a_call(3, kLimit), expected(kLimit));
}

}  // namespace
}  // namespace shunt::test
