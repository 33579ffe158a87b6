// What the layer promises beyond its values: repeatable bits, overrides, load counters and expert maps.
#include <algorithm>
#include <cmath>

#include "dispatch/exchange.h"
#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

BACKEND_CASES(
    Moe, SplitsTheSecondGemm,
    in_bf16_and_fp8({{.name = "r1", .desc = {.intermediate = 400, .shared_intermediate = 32}, .has_bias = true},
                     {.name = "reduce_r2",
                      .tokens = {9, 20},
                      .desc = {.intermediate = 400, .dtype = SHUNT_DTYPE_F32, .combine = SHUNT_COMBINE_REDUCE},
                      .has_bias = true}})) {
  Problem problem(param);
  const auto given = sized<shunt_gemm_config>({.tile_m = 32, .split_k = 3});
  problem.model.desc.down_config = &given;
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  auto gate_up = sized<shunt_gemm_config>();
  auto down = gate_up;
  REQUIRE_OK(shunt_moe_get_config(layer[0].plan().get(), param.tokens[0], &gate_up, &down));
  EXPECT_TRUE(down.tile_m == 32 && down.split_k == 3 && gate_up.split_k == 1)
      << describe_configs(layer, param.tokens[0]);
  problem.check(layer.run(problem.batches));
}

BACKEND_CASES(
    MoeRanks, OrderedGivesTheSameBits,
    in_bf16_and_fp8({
        {.name = "r1", .tokens = {150}, .desc = {.shared_intermediate = 32, .dtype = SHUNT_DTYPE_F32}},
        {.name = "deep_r1", .tokens = {2}, .desc = {.hidden = 64, .intermediate = 2048, .num_experts = 3}},
        {.name = "r3", .tokens = {60, 3, 41}, .desc = {.dtype = SHUNT_DTYPE_F32}, .source = Source::kMatrix},
        {.name = "scatter_r3", .tokens = {20, 20, 20}, .desc = {.token_mode = SHUNT_TOKENS_REPLICATED_SCATTER}},
    })) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  const std::vector<Table> first = layer.run(problem.batches);
  problem.check(first);
  const std::vector<MoeCall> calls = layer.prepare(problem.batches);
  Random random;
  for (int round = 0; round < 6; ++round) {
    for (const MoeCall& call : calls) call.moe.workspace().fill(static_cast<uint8_t>(round * 0x31));
    for (const MoeCall& call : calls) {
      call.moe.rank().delay(random.below(300));
      call.execute();
    }
    layer.finish();
    for (size_t rank = 0; rank < calls.size(); ++rank) EXPECT_TRUE(is_equal(calls[rank].output.read(), first[rank]));
  }
}

BACKEND_CASES(
    Moe, DirtyPadding,
    in_bf16_and_fp8({{.name = "r1"},
                     {.name = "r2", .tokens = {23, 9}},
                     {.name = "matrix_r1", .desc = {.shared_intermediate = 32}, .source = Source::kMatrix}})) {
  Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  std::vector<Table> expected = layer.run(problem.batches);
  problem.batches[0].tokens.fill_row(11, NAN);
  expected[0].fill_row(11, NAN);
  const std::vector<Table> got = layer.run(problem.batches);
  for (size_t rank = 0; rank < got.size(); ++rank) EXPECT_TRUE(is_equal(got[rank], expected[rank]));
}

BACKEND_CASES(Moe, CountsTheLoad,
              in_bf16_and_fp8({{.name = "r1", .source = Source::kMatrix}, {.name = "r2", .tokens = {23, 9}}})) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  std::vector<MoeCall> calls = layer.prepare(problem.batches);
  std::vector<DeviceArray> loads;
  for (MoeCall& call : calls) {
    call.args.expert_load = loads.emplace_back(call.moe.rank(), std::vector<int64_t>(6, 100)).data<int64_t>();
  }
  for (const MoeCall& call : calls) call.execute();
  layer.finish();
  for (size_t rank = 0; rank < calls.size(); ++rank) {
    std::vector<int64_t> expected(6, 100);
    for (int32_t id = 0; id < 6; ++id) expected[id] += std::ranges::count(problem.routings[rank].ids, id);
    EXPECT_EQ(loads[rank].read<int64_t>(), expected);
  }
}

// Two slots on each of four ranks: expert 0 has one on every rank, and takes most of the tokens.
BACKEND_CASES(Moe, ReplicatingTheHotExpert,
              in_bf16_and_fp8({{.name = "r4",
                                .tokens = {32, 32, 32, 32},
                                .desc = {.num_experts = 5, .top_k = 2, .num_slots = 8, .max_replicas = 4}}})) {
  Problem problem(param);
  problem.model.slot_experts = {0, 1, 0, 2, 0, 3, 0, 4};
  std::vector<Ids> ids;
  for (size_t rank = 0; rank < 4; ++rank) {
    for (size_t token = 0; token < 32; ++token) problem.batches[rank].ids[2 * token] = 0;
    problem.routings[rank].ids = ids.emplace_back(problem.batches[rank].ids);
  }
  const std::vector<int32_t> alone{0, -1, -1, -1, 1, -1, -1, -1, 3, -1, -1, -1, 5, -1, -1, -1, 7, -1, -1, -1};
  std::vector<int32_t> replicated = alone;
  std::ranges::copy(std::vector{0, 2, 4, 6}, replicated.begin());

  const Layer layer(backend, 4, problem.model);
  layer.set_expert_map(alone);
  const std::vector<Table> before = layer.run(problem.batches);
  problem.check(before);
  layer.set_expert_map(replicated);
  const std::vector<Table> after = layer.run(problem.batches);
  for (size_t rank = 0; rank < 4; ++rank) EXPECT_TRUE(is_equal(after[rank], before[rank]));

  const Exchange exchange(backend,
                          {.tokens = param.tokens, .num_experts = 5, .top_k = 2, .num_slots = 8, .max_replicas = 4});
  const auto busiest = [&](const std::vector<int32_t>& map) {
    Random random;
    const Step step(exchange, random, ids, map);
    step.queue();
    exchange.finish();
    int32_t rows = 0;
    for (int rank = 0; rank < 4; ++rank) rows = std::max(rows, step.offsets(rank).back());
    return rows;
  };
  EXPECT_LT(2 * busiest(replicated), busiest(alone));
}

BACKEND_CASES(Moe, ReplicatedTokensFollowAMap,
              in_bf16_and_fp8({{.name = "r3",
                                .tokens = {20, 20, 20},
                                .desc = {.num_experts = 3,
                                         .top_k = 2,
                                         .token_mode = SHUNT_TOKENS_REPLICATED_SCATTER,
                                         .num_slots = 6,
                                         .max_replicas = 3}}})) {
  Problem problem(param);
  problem.model.slot_experts = {2, 0, 0, 1, 0, 2};
  const Layer layer(backend, 3, problem.model);
  layer.set_expert_map({1, 2, 4, 3, -1, -1, 5, 0, -1});
  problem.check(layer.run(problem.batches));
}

// Rank 0 alone has the shared experts, so the ranks' partial sums lie at different offsets in their workspaces.
BACKEND_TEST(MoeRanks, ScattersFromAWorkspaceInABuffer) {
  const Problem problem(
      {.tokens = {150, 150},
       .desc = {.hidden = 256, .shared_intermediate = 32, .token_mode = SHUNT_TOKENS_REPLICATED_SCATTER}});
  const Layer layer(backend, 2, problem.model);
  const size_t bytes = layer[0].workspace().size();
  std::vector<Handle<shunt_buffer, shunt_buffer_destroy>> buffers;
  for (const Rank& rank : layer.ranks()) {
    shunt_buffer* buffer = nullptr;
    REQUIRE_OK(shunt_buffer_create(rank.mesh(), bytes, &buffer));
    buffers.emplace_back(buffer);
  }
  layer.ranks().connect();
  const std::vector<MoeCall> calls = layer.prepare(problem.batches);
  for (int rank = 0; rank < 2; ++rank) {
    void* workspace = nullptr;
    REQUIRE_OK(shunt_buffer_get_pointer(buffers[rank].get(), &workspace));
    EXPECT_OK(
        shunt_moe_execute(layer[rank].plan().get(), &calls[rank].args, workspace, bytes, layer[rank].rank().stream()));
  }
  layer.finish();
  problem.check({calls[0].output.read(), calls[1].output.read()});
}

}  // namespace
}  // namespace shunt::test
