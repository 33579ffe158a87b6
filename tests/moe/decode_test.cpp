// Batches that the layer runs as one launch.
#include <algorithm>
#include <array>

#include "moe/fixture.h"
#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_moe_desc kGrouped{.hidden = 1056,
                                  .intermediate = 288,
                                  .shared_intermediate = 544,
                                  .num_experts = 16,
                                  .top_k = 4,
                                  .scoring = SHUNT_SCORING_SIGMOID,
                                  .renormalize = 1,
                                  .num_groups = 4,
                                  .top_groups = 2,
                                  .routed_scale = 2.5F};

std::vector<MoeCase> decode_cases() {
  std::vector<MoeCase> cases = for_each_format<MoeCase>({
      {.name = "one_token", .tokens = {1}, .desc = kGrouped, .source = Source::kMatrix},
      {.name = "biased", .tokens = {5}, .desc = {.shared_intermediate = 32}, .has_bias = true},
      {.name = "padded", .tokens = {8}, .source = Source::kLogits, .packing = Packing::kPadded, .gap = 8},
      {.name = "gpt_oss",
       .tokens = {3},
       .desc = {.hidden = 288, .intermediate = 288, .activation = SHUNT_ACTIVATION_GPT_OSS, .renormalize = 1},
       .source = Source::kMatrix,
       .packing = Packing::kInterleaved,
       .has_bias = true},
  });
  const shunt_moe_desc thin{
      .hidden = 48, .intermediate = 32, .shared_intermediate = 16, .num_experts = 300, .top_k = 8};
  std::vector<MoeCase> shapes{
      {.name = "full_groups", .tokens = {8}, .desc = {.num_experts = 2, .top_k = 2}},
      {.name = "shared_groups", .tokens = {19}, .desc = thin, .source = Source::kMatrix},
      {.name = "most_choices", .tokens = {32}, .desc = thin, .source = Source::kLogits},
      {.name = "most_experts",
       .tokens = {8},
       .desc = {.hidden = 16, .intermediate = 16, .num_experts = 1024, .top_k = SHUNT_MAX_TOP_K},
       .source = Source::kMatrix},
      {.name = "wide", .tokens = {2}, .desc = {.hidden = 8464, .intermediate = 48}, .source = Source::kMatrix},
      {.name = "deep", .tokens = {7}, .desc = {.hidden = 64, .intermediate = 4112, .num_experts = 3}},
      {.name = "reduce",
       .tokens = {4},
       .desc = {.max_tokens = 64, .shared_intermediate = 32, .combine = SHUNT_COMBINE_REDUCE}},
      // Each rank has 16 blocks, and so more up tasks than their first tickets stand for.
      {.name = "many_tasks",
       .tokens = std::vector<int64_t>(8, 4),
       .desc = {.hidden = 784,
                .intermediate = 1040,
                .shared_intermediate = 1808,
                .num_experts = 16,
                .top_k = 4,
                .token_mode = SHUNT_TOKENS_REPLICATED}},
      {.name = "idle_rank",
       .tokens = {3, 3, 3},
       .desc = {.shared_intermediate = 32, .num_experts = 2, .top_k = 1, .token_mode = SHUNT_TOKENS_REPLICATED},
       .source = Source::kMatrix}};
  for (const shunt_dtype dtype : {SHUNT_DTYPE_F16, SHUNT_DTYPE_F32}) {
    shapes.push_back({.name = dtype_name(dtype) + "_tokens",
                      .tokens = {6},
                      .desc = {.shared_intermediate = 32, .dtype = dtype},
                      .source = Source::kMatrix,
                      .gap = 8});
  }
  for (const MoeCase& param : in_bf16_and_fp8(shapes)) cases.push_back(param);
  cases.push_back({.name = "bf16_half_tile", .tokens = {2}, .desc = {.hidden = 136, .intermediate = 8}});
  return cases;
}

// The second run finds the counters as the first has left them.
EXEMPT_TEST(Decode, MatchesTheReference, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(Decode, MatchesTheReference, decode_cases()) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  const std::vector<Table> first = layer.run(problem.batches);
  problem.check(first);
  EXPECT_TRUE(is_equal(layer.run(problem.batches)[0], first[0]));
}

EXEMPT_TEST(Decode, TakesEveryRouterDtype, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(Decode, TakesEveryRouterDtype,
              in_bf16_and_fp8({{.name = "grouped", .tokens = {5}, .desc = kGrouped, .source = Source::kMatrix}})) {
  for (const shunt_dtype dtype : {SHUNT_DTYPE_F16, SHUNT_DTYPE_F32}) {
    MoeCase typed = param;
    typed.router_dtype = dtype;
    const Problem problem(typed);
    problem.check(Layer(backend, 1, problem.model).run(problem.batches));
  }
}

// A pruned expert has no slot, which is a fault only if a token chooses it.
BACKEND_TEST(Decode, OnlyChosenExpertsNeedASlot) {
  constexpr int kExperts = 64;
  const Problem problem(
      {.tokens = {1}, .desc = {.num_experts = kExperts, .top_k = 2, .max_replicas = 1}, .source = Source::kMatrix});
  const Layer layer(backend, 1, problem.model);
  std::vector<int32_t> map(kExperts, -1);
  for (const int32_t id : problem.routings[0].ids) map[id] = id;
  layer.set_expert_map(map);
  problem.check(layer.run(problem.batches));
}

// One expert then has 32 rows, which are four passes over its weights.
BACKEND_TEST(Decode, AllChoicesNameOneExpert) {
  const Model model = fixture_model({.max_tokens = 8, .top_k = 4}, {.ranks = 1});
  expect_rows(Layer(backend, 1, model), fixture_batch(model, 8, {2}), {3.0});
}

BACKEND_TEST(Decode, OtherTokensChangeNoBit) {
  Problem problem({.tokens = {8}, .format = SHUNT_FORMAT_FP8, .desc = kGrouped});
  const Layer layer(backend, 1, problem.model);
  const Table before = layer.run(problem.batches)[0];
  Ids& ids = problem.batches[0].ids;
  std::fill(ids.begin() + kGrouped.top_k, ids.end(), ids[0]);
  EXPECT_TRUE(is_equal(layer.run(problem.batches)[0].slice(0, 1), before.slice(0, 1)));
}

// More workspaces than the plan has counters for, on two streams at once.
BACKEND_TEST(Decode, ManyWorkspacesOverlap) {
  constexpr int kWorkspaces = 24;
  const Model model = fixture_model({.max_tokens = 2}, {.ranks = 1});
  const Layer layer(backend, 1, model);
  const Rank& rank = layer[0].rank();
  std::array<void*, 2> streams{rank.stream()};
  REQUIRE_OK(shunt_stream_create(rank.context(), &streams[1]));
  std::deque<DeviceArray> workspaces;
  std::deque<MoeCall> calls;
  for (int i = 0; i < kWorkspaces; ++i) {
    workspaces.emplace_back(rank, layer[0].workspace().size());
    calls.emplace_back(layer[0], fixture_batch(model, 2, {i % 4}));
  }
  rank.synchronize();
  for (int i = 0; i < 3 * kWorkspaces; ++i) {
    const DeviceArray& workspace = workspaces[i % kWorkspaces];
    REQUIRE_OK(shunt_moe_execute(layer[0].plan().get(), &calls[i % kWorkspaces].args, workspace.data(),
                                 workspace.size(), streams[i % 2]));
  }
  REQUIRE_OK(shunt_stream_destroy(rank.context(), streams[1]));
  layer.finish();
  for (int i = 0; i < kWorkspaces; ++i) EXPECT_TRUE(has_rows(calls[i].output.read(), {i % 4 + 1.0})) << i;
}

// Rank 0 of another layer waits on an SM for its peer, which comes only once the decoding launch has ended. So one of
// that launch's blocks cannot be resident together with all the others.
EXEMPT_TEST(Decode, EndsBesideAWaitingKernel, kComputeSanitizer);  // under it, the waiting rank times out first
CUDA_TEST(Decode, EndsBesideAWaitingKernel) {
  const Problem problem({.tokens = {4}, .format = SHUNT_FORMAT_FP8, .desc = kGrouped, .source = Source::kMatrix});
  const Layer decoding(backend, 1, problem.model);
  const std::vector<MoeCall> call = decoding.prepare(problem.batches);
  const Model model = fixture_model();
  const Layer waiting(backend, 2, model);
  const std::vector<MoeCall> peers = waiting.prepare(std::vector(2, fixture_batch(model, 4, {0, 1})));
  peers[0].execute();
  decoding[0].rank().delay(2000);
  call[0].execute();
  decoding.finish();
  peers[1].execute();
  waiting.finish();
  problem.check({call[0].output.read()});
}

}  // namespace
}  // namespace shunt::test
