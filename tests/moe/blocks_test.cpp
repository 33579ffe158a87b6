// Each way in which a model's block may differ from the common one, alone and with others, in every mode.
#include <algorithm>
#include <cmath>
#include <functional>

#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_format kBf16Weights = SHUNT_FORMAT_BF16;
constexpr shunt_format kFp8 = SHUNT_FORMAT_FP8;
constexpr shunt_format kMxfp4 = SHUNT_FORMAT_MXFP4;

// The limits and bounds are low, so that most products feel them.
std::vector<MoeCase> blocks() {
  return {
      {.name = "bf16_shared_beside_fp8",
       .format = kFp8,
       .desc = {.shared_intermediate = 72, .has_shared_format = 1, .shared_format = kBf16Weights}},
      {.name = "fp8_shared_beside_mxfp4",
       .format = kMxfp4,
       .desc = {.shared_intermediate = 144, .has_shared_format = 1, .shared_format = kFp8}},
      {.name = "mxfp8_shared_beside_mxfp4",
       .format = kMxfp4,
       .desc = {.shared_intermediate = 48,
                .dtype = SHUNT_DTYPE_F16,
                .has_shared_format = 1,
                .shared_format = SHUNT_FORMAT_MXFP8}},
      {.name = "shared_score", .desc = {.shared_intermediate = 96, .has_shared_score = 1}, .has_bias = true},
      {.name = "shared_limit", .desc = {.shared_intermediate = 96, .has_shared_limit = 1, .shared_limit = 0.5F}},
      {.name = "routed_limit", .desc = {.shared_intermediate = 96, .activation_limit = 0.5F, .has_shared_limit = 1}},
      {.name = "sqrt_softplus",
       .desc = {.scoring = SHUNT_SCORING_SQRT_SOFTPLUS, .renormalize = 1, .routed_scale = 1.5F},
       .source = Source::kMatrix},
      {.name = "best_of_group",
       .desc = {.num_experts = 12, .num_groups = 4, .top_groups = 2, .group_ranking = SHUNT_GROUP_RANKING_BEST},
       .source = Source::kLogits},
      {.name = "expert_scales", .desc = {.renormalize = 1}, .source = Source::kMatrix, .has_expert_scales = true},
      {.name = "given_ids", .source = Source::kLogits, .chooser = Chooser::kIds},
      {.name = "id_table",
       .desc = {.scoring = SHUNT_SCORING_SQRT_SOFTPLUS, .renormalize = 1},
       .source = Source::kMatrix,
       .chooser = Chooser::kIdTable},
      {.name = "capped", .desc = {.activation = SHUNT_ACTIVATION_SWIGLU_CAPPED, .activation_limit = 0.75F}},
      {.name = "situ",
       .desc = {.shared_intermediate = 32, .activation = SHUNT_ACTIVATION_SITU, .gate_bound = 0.75F, .up_bound = 1.5F}},
      {.name = "relu2", .desc = {.shared_intermediate = 264, .activation = SHUNT_ACTIVATION_RELU2}, .has_bias = true},
      {.name = "weighted_inputs",
       .desc = {.shared_intermediate = 32, .weighting = SHUNT_WEIGHTING_INPUT},
       .has_bias = true},
      {.name = "identity", .desc = {.routed_scale = 6, .num_identity_experts = 3}, .source = Source::kMatrix},
      {.name = "given_identity", .format = kFp8, .desc = {.shared_intermediate = 32, .num_identity_experts = 3}},
      {.name = "own_inputs",
       .format = kFp8,
       .desc = {.shared_intermediate = 96, .has_shared_score = 1},
       .source = Source::kMatrix,
       .has_router_input = true,
       .has_shared_input = true},
      {.name = "router_norm",
       .desc = {.has_router_norm = 1, .norm_epsilon = 0.25F},
       .source = Source::kMatrix,
       .has_router_input = true},
      {.name = "latent",
       .desc = {.shared_intermediate = 96, .latent = 72},
       .source = Source::kMatrix,
       .has_bias = true},
      {.name = "latent_norm",
       .format = kMxfp4,
       .desc = {.hidden = 168,
                .shared_intermediate = 40,
                .has_shared_format = 1,
                .shared_format = kBf16Weights,
                .has_latent_norm = 1,
                .norm_epsilon = 0.25F,
                .latent = 96},
       .has_bias = true},
      {.name = "fp8_latent", .format = kFp8, .desc = {.shared_intermediate = 32, .latent = 144}},
      {.name = "everything",
       .format = kFp8,
       .desc = {.shared_intermediate = 64,
                .num_experts = 9,
                .dtype = SHUNT_DTYPE_F32,
                .activation = SHUNT_ACTIVATION_RELU2,
                .activation_limit = 1,
                .scoring = SHUNT_SCORING_SQRT_SOFTPLUS,
                .num_groups = 3,
                .top_groups = 2,
                .group_ranking = SHUNT_GROUP_RANKING_BEST,
                .weighting = SHUNT_WEIGHTING_INPUT,
                .num_identity_experts = 3,
                .has_shared_format = 1,
                .shared_format = SHUNT_FORMAT_NVFP4,
                .has_shared_limit = 1,
                .has_shared_score = 1,
                .has_router_norm = 1,
                .has_latent_norm = 1,
                .norm_epsilon = 1e-5F,
                .latent = 96},
       .source = Source::kMatrix,
       .has_bias = true,
       .has_expert_scales = true,
       .has_router_input = true,
       .has_shared_input = true,
       .vector_dtype = SHUNT_DTYPE_F32},
  };
}

MoeCase block(const std::string& name) {
  const std::vector<MoeCase> all = blocks();
  return all.at(std::ranges::find(all, name, &MoeCase::name) - all.begin());
}

EXEMPT_TEST(MoeBlocks, OnOneRank, kThreadSanitizer);  // more of the same
BACKEND_CASES(MoeBlocks, OnOneRank, blocks()) { check_on_one_rank(backend, param); }

EXEMPT_TEST(MoeBlocks, OnThreeRanks, kThreadSanitizer);  // more of the same
BACKEND_CASES(MoeBlocks, OnThreeRanks, blocks()) { check_on_three_ranks(backend, param); }

BACKEND_TEST(MoeBlocks, LatentWithFewerTokensThanRanks) {
  MoeCase param = block("everything");
  param.tokens = {2, 2, 2};
  for (const shunt_token_mode mode : {SHUNT_TOKENS_REPLICATED, SHUNT_TOKENS_REPLICATED_SCATTER}) {
    param.desc.token_mode = mode;
    run_and_check(backend, param);
  }
}

// Each half of a tile is then a run of columns: these widths end in the first half, in the second, and with a tile.
// The tall groups reach the GPU's unswapped tiles.
std::vector<MoeCase> tile_cases() {
  const auto tall = [](shunt_moe_desc desc, int64_t tokens, std::string name) {
    desc.hidden = 64;
    desc.num_experts = desc.top_k = 2;
    return MoeCase{
        .name = std::move(name), .tokens = {tokens}, .desc = desc, .has_bias = true, .bias_dtype = SHUNT_DTYPE_BF16};
  };
  return for_each_format<MoeCase>({
      tall({.intermediate = 288, .shared_intermediate = 160, .activation = SHUNT_ACTIVATION_RELU2}, 140, "relu2"),
      tall({.intermediate = 256, .activation = SHUNT_ACTIVATION_RELU2, .weighting = SHUNT_WEIGHTING_INPUT}, 70,
           "relu2_weighted"),
      tall({.activation = SHUNT_ACTIVATION_SITU, .weighting = SHUNT_WEIGHTING_INPUT, .gate_bound = 1, .up_bound = 2},
           140, "situ"),
      tall({.shared_intermediate = 32,
            .activation = SHUNT_ACTIVATION_SWIGLU_CAPPED,
            .activation_limit = 1,
            .has_shared_score = 1},
           140, "capped"),
  });
}

EXEMPT_TEST(MoeBlocks, InTallTiles, kThreadSanitizer);  // more of the same
BACKEND_CASES(MoeBlocks, InTallTiles, tile_cases()) { run_and_check(backend, param); }

// With so long a K the portable path claims its tiles: in the first GEMM, and then in the second. Three blocks share
// them.
std::vector<MoeCase> claim_cases() {
  const auto deep = [](int64_t hidden, int64_t intermediate, std::string name) {
    return MoeCase{.name = std::move(name),
                   .tokens = {50},
                   .desc = {.hidden = hidden,
                            .intermediate = intermediate,
                            .shared_intermediate = 32,
                            .num_experts = 4,
                            .top_k = 2},
                   .config = {.tile_m = 16, .split_k = 1, .grid = 3},
                   .mesh = {.is_portable = true}};
  };
  return in_bf16_and_fp8({deep(2048, 32, "gate_up"), deep(32, 2048, "down")});
}

EXEMPT_TEST(MoeBlocks, InClaimedTiles, kThreadSanitizer);  // more of the same
BACKEND_CASES(MoeBlocks, InClaimedTiles, claim_cases()) { run_and_check(backend, param); }

// The GPU splits the K of both projections.
BACKEND_TEST(MoeBlocks, DeepLatentProjections) {
  run_and_check(backend, {.tokens = {5},
                          .desc = {.hidden = 1088,
                                   .intermediate = 32,
                                   .shared_intermediate = 32,
                                   .num_experts = 2,
                                   .top_k = 1,
                                   .has_shared_score = 1,
                                   .latent = 1032},
                          .has_bias = true});
}

BACKEND_TEST(MoeBlocks, BitsDoNotDependOnTheBatch) {
  MoeCase param = block("everything");
  param.tokens = {70};
  param.desc.batch_invariant = 1;
  const Problem problem(param);
  const Layer layer(backend, 1, problem.model);
  const Table whole = layer.run(problem.batches)[0];
  for (const int64_t tokens : {1, 20}) {
    Batch batch = problem.batches[0];
    for (Table* rows : {&batch.tokens, &batch.router_tokens, &batch.shared_tokens}) *rows = rows->slice(40, tokens);
    EXPECT_TRUE(is_equal(layer.run({batch})[0], whole.slice(40, tokens))) << tokens << " tokens";
  }
}

// With no routed expert chosen, the output is the shared part alone. Were anything of it in FP8, it would be 0.05 off.
BACKEND_TEST(MoeBlocks, SharedExpertsKeptInBf16) {
  Problem problem(block("bf16_shared_beside_fp8"));
  Batch& batch = problem.batches[0];
  std::ranges::fill(batch.ids, -1);
  const Table got = Layer(backend, 1, problem.model).run(problem.batches)[0];
  shunt_moe_desc all_bf16 = problem.model.desc;
  all_bf16.format = kBf16Weights;
  const Table exact = moe_terms(all_bf16, {}, &problem.model.shared.value(), batch.tokens, batch.ids, batch.weights)
                          .sum(all_bf16)
                          .value;
  for (int64_t token = 0; token < got.rows; ++token) {
    double error = 0;
    double size = 0;
    for (int64_t column = 0; column < got.columns; ++column) {
      error = std::hypot(error, got[token][column] - exact[token][column]);
      size = std::hypot(size, exact[token][column]);
    }
    EXPECT_LT(error / size, 0.015) << "token " << token;
  }
}

BACKEND_TEST(MoeBlocks, IdentityExpertsCarryNoLoad) {
  const Problem problem(block("identity"));
  const Layer layer(backend, 1, problem.model);
  MoeCall call(layer[0], problem.batches[0]);
  std::vector<int64_t> expected(problem.model.desc.num_experts);
  const DeviceArray load(layer[0].rank(), expected);
  call.args.expert_load = load.data<int64_t>();
  call.execute();
  layer.finish();
  for (int32_t id = 0; id < std::ssize(expected); ++id) expected[id] = std::ranges::count(problem.routings[0].ids, id);
  EXPECT_EQ(load.read<int64_t>(), expected);
}

BACKEND_TEST(MoeBlocks, TokenIdOutsideTheTable) {
  Problem problem(block("id_table"));
  const Layer layer(backend, 1, problem.model);
  const int32_t top_k = problem.model.desc.top_k;
  std::fill_n(problem.routings[0].ids.begin() + 4 * top_k, top_k, -1);
  problem.batches[0].token_ids[4] = -1;
  problem.check(layer.run(problem.batches));
  for (const int32_t bad : {-2, static_cast<int32_t>(problem.model.id_table.size()) / top_k}) {
    problem.batches[0].token_ids[4] = bad;
    problem.check(layer.run(problem.batches, SHUNT_ERROR_BAD_INPUT, "ids holds " + std::to_string(bad)));
  }
}

BACKEND_TEST(MoeBlocks, RanksCompareTheirSettings) {
  const shunt_moe_desc usual{.max_tokens = 2,
                             .hidden = 32,
                             .intermediate = 32,
                             .shared_intermediate = 32,
                             .num_experts = 2,
                             .top_k = 1,
                             .activation = SHUNT_ACTIVATION_SITU,
                             .gate_bound = 4,
                             .up_bound = 25,
                             .has_router_norm = 1,
                             .latent = 16};
  const auto differ = [&](std::string_view name, const std::function<void(shunt_moe_desc&)>& change) {
    shunt_moe_desc other = usual;
    change(other);
    const Ranks ranks(backend, 2);
    const Plan first(ranks[0], shunt_moe_plan, sized(usual));
    const Plan second(ranks[1], shunt_moe_plan, sized(other));
    EXPECT_STATUS(ranks.try_connect(), SHUNT_ERROR_MISMATCH, std::string(name) + " is ");
  };
  differ("group_ranking", [](auto& desc) { desc.group_ranking = SHUNT_GROUP_RANKING_BEST; });
  differ("weighting", [](auto& desc) { desc.weighting = SHUNT_WEIGHTING_INPUT; });
  differ("num_identity_experts", [](auto& desc) { desc.num_identity_experts = 1; });
  differ("gate_bound", [](auto& desc) { desc.gate_bound = 5; });
  differ("up_bound", [](auto& desc) { desc.up_bound = 5; });
  differ("shared_format", [](auto& desc) {
    desc.has_shared_format = 1;
    desc.shared_format = kFp8;
  });
  differ("shared_limit", [](auto& desc) {
    desc.has_shared_limit = 1;
    desc.shared_limit = 3;
  });
  differ("has_shared_score", [](auto& desc) { desc.has_shared_score = 1; });
  differ("has_router_norm", [](auto& desc) { desc.has_router_norm = 0; });
  differ("has_latent_norm", [](auto& desc) { desc.has_latent_norm = 1; });
  differ("norm_epsilon", [](auto& desc) { desc.norm_epsilon = 1e-6F; });
  differ("latent", [](auto& desc) { desc.latent = 24; });
  differ("hidden", [](auto& desc) { desc.hidden = 40; });
}

}  // namespace
}  // namespace shunt::test
