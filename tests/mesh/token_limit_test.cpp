// shunt_plan_limit_tokens: what it refuses, and what it saves over NCCL.
#include "collectives/scatter_trial.h"
#include "mesh/nccl_calls.h"
#include "mesh/processes.h"
#include "mesh/round_trip.h"
#include "mesh/workloads.h"
#include "moe/fixture.h"
#include "support/backend.h"
#include "support/environment.h"
#include "support/exemptions.h"
#include "transport/all_to_all_spec.h"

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

// DeepSeek-V3's dispatch in FP8: a count and routes, weights, and messages.
TEST(TokenLimit, MessagesCoverTheTokensAndLittleElse) {
  using Runs = std::vector<std::pair<int64_t, int64_t>>;
  const auto runs = [](int64_t planned, int64_t tokens) {
    const int64_t table = 32 * planned;
    const AllToAllSpec spec{.segment_bytes = 128 + 2 * table + 7424 * planned,
                            .sections = {{{0, 128, 32}, {128 + table, 0, 32}, {128 + 2 * table, 0, 7424}}}};
    Runs found;
    spec.for_each_run(tokens, [&](int64_t offset, int64_t bytes) { found.emplace_back(offset, bytes); });
    return found;
  };
  EXPECT_EQ(runs(4096, 2), (Runs{{0, 192}, {131200, 64}, {262272, 14848}}));
  EXPECT_EQ(runs(128, 2), (Runs{{0, 8320 + 14848}}));
  EXPECT_EQ(runs(4096, 4096), (Runs{{0, 262272 + 7424 * 4096}}));
  EXPECT_EQ(runs(4096, 0), runs(4096, 4096));
}

int64_t bytes_sent_to_peer(const Rank& rank) {
  auto peer = sized<shunt_peer_info>();
  REQUIRE_OK(shunt_mesh_get_peer(rank.mesh(), 1 - rank.index(), &peer));
  return peer.nccl_bytes_sent;
}

EXEMPT_TEST(TokenLimit, ShrinksTheMessagesOfNccl, kComputeSanitizer);  // its ranks are other processes
CUDA_TEST(TokenLimit, ShrinksTheMessagesOfNccl) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(2, [&](Process& process) {
    constexpr int64_t kPlanned = 4096;
    constexpr int64_t kLimit = 14;
    process.pretend_to_be_a_host();
    const Rank rank(backend, process.index(), 2, {.timeout_ms = 20000 * slowdown()});
    for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
      const std::unique_ptr<Trial> layer = moe_trial(combine, SHUNT_TOKENS_SHARDED, kPlanned).make(rank);
      process.connect(rank);
      const auto bytes_of_a_call = [&](int round, int64_t limit) {
        const int64_t before = bytes_sent_to_peer(rank);
        layer->prepare(round);
        REQUIRE_OK(shunt_plan_limit_tokens(layer->plan().get(), limit));
        layer->queue();
        REQUIRE_OK(layer->plan().finish());
        layer->check();
        return bytes_sent_to_peer(rank) - before;
      };
      // Two routes, two weights and a message of two cache lines go out. One BF16 row comes back, or one per choice.
      const int64_t per_token = 16 + 256 + (combine == SHUNT_COMBINE_REDUCE ? 1 : 2) * 2 * FixtureShape{}.width;
      EXPECT_EQ(bytes_of_a_call(2, kLimit), 128 + kLimit * per_token);
      EXPECT_EQ(bytes_of_a_call(0, 0), 128 + kPlanned * per_token);
      EXPECT_EQ(bytes_of_a_call(3, kLimit), 128 + kLimit * per_token);
      process.meet();
    }
  });
}

}  // namespace
}  // namespace shunt::test
