// The layer on an engine's own terms: its types, strides and marks, an output in place, and partial sums with no mesh.
#include <algorithm>
#include <functional>

#include "moe/fixture.h"
#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_format kFp8 = SHUNT_FORMAT_FP8;
constexpr Conventions kInPlace{.is_in_place = true};

std::vector<MoeCase> conventions() {
  return {
      {.name = "u32_ids", .conventions = {.index_type = SHUNT_INDEX_U32}},
      {.name = "i64_ids_and_bf16_weights", .conventions = {SHUNT_INDEX_I64, SHUNT_DTYPE_BF16}},
      {.name = "strided_choices", .conventions = {.choice_gap = 1}},
      {.name = "strided_f16_weights_on_inputs",
       .desc = {.weighting = SHUNT_WEIGHTING_INPUT, .num_identity_experts = 2},
       .conventions = {SHUNT_INDEX_I64, SHUNT_DTYPE_F16, 2}},
      {.name = "i64_token_ids",
       .source = Source::kLogits,
       .chooser = Chooser::kIdTable,
       .conventions = {SHUNT_INDEX_I64}},
      {.name = "absent_id", .desc = {.num_experts = 6, .has_absent_id = 1, .absent_id = 6}},
      {.name = "absent_id_with_scores",
       .desc = {.renormalize = 1, .has_absent_id = 1, .absent_id = INT32_MAX},
       .source = Source::kMatrix,
       .chooser = Chooser::kIds,
       .conventions = {SHUNT_INDEX_I64}},
      {.name = "bf16_biases",
       .desc = {.shared_intermediate = 32, .scoring = SHUNT_SCORING_SIGMOID},
       .source = Source::kMatrix,
       .has_bias = true,
       .bias_dtype = SHUNT_DTYPE_BF16},
      {.name = "f16_biases_and_vectors",
       .desc = {.shared_intermediate = 32, .has_shared_score = 1, .has_router_norm = 1, .latent = 64},
       .source = Source::kMatrix,
       .has_bias = true,
       .vector_dtype = SHUNT_DTYPE_F16,
       .bias_dtype = SHUNT_DTYPE_F16},
      {.name = "in_place", .desc = {.shared_intermediate = 32}, .source = Source::kMatrix, .conventions = kInPlace},
      {.name = "in_place_with_identity",
       .format = kFp8,
       .desc = {.shared_intermediate = 32, .num_identity_experts = 2, .has_shared_format = 1, .has_shared_score = 1},
       .conventions = kInPlace},
      {.name = "in_place_with_latent",
       .desc = {.shared_intermediate = 32, .has_latent_norm = 1, .norm_epsilon = 0.1F, .latent = 64},
       .conventions = kInPlace},
  };
}

EXEMPT_TEST(MoeConventions, OnOneRank, kThreadSanitizer);  // more of the same
BACKEND_CASES(MoeConventions, OnOneRank, conventions()) { check_on_one_rank(backend, param); }

EXEMPT_TEST(MoeConventions, OnThreeRanks, kThreadSanitizer);  // more of the same
BACKEND_CASES(MoeConventions, OnThreeRanks, conventions()) { check_on_three_ranks(backend, param); }

BACKEND_TEST(MoeConventions, OutputInPlaceOfTheSharedInput) {
  const Problem problem(
      {.desc = {.shared_intermediate = 32, .combine = SHUNT_COMBINE_REDUCE}, .has_shared_input = true});
  const Layer layer(backend, 1, problem.model);
  MoeCall call(layer[0], problem.batches[0]);
  call.args.output = call.shared_input.data();
  call.execute();
  layer.finish();
  problem.check({call.shared_input.read()});
}

// Cut to 32 bits, the first would be expert 1 and the second -1.
BACKEND_TEST(MoeConventions, WideIdsAreNotCut) {
  const Model model = fixture_model();
  const Layer layer(backend, 1, model);
  Batch batch = fixture_batch(model, 1, {0, 3});
  batch.conventions.index_type = SHUNT_INDEX_I64;
  const MoeCall call(layer[0], batch);
  for (const int64_t bad : {(int64_t{1} << 32) + 1, int64_t{UINT32_MAX}, INT64_MIN}) {
    call.ids.write(std::vector<int64_t>{bad, 3});
    call.execute();
    layer.finish(SHUNT_ERROR_BAD_INPUT, "ids holds");
    EXPECT_TRUE(has_rows(call.output.read(), {2}));
  }
}

BACKEND_TEST(MoeConventions, OnlyTheAbsentIdIsExcused) {
  Model model = fixture_model();
  model.desc.has_absent_id = 1;
  model.desc.absent_id = 4;
  const Layer layer(backend, 1, model);
  EXPECT_TRUE(has_rows(layer.run({fixture_batch(model, 2, {4, 3, -1, 1})})[0], {2, 1}));
  EXPECT_TRUE(has_rows(layer.run({fixture_batch(model, 1, {5, 3})}, SHUNT_ERROR_BAD_INPUT, "ids holds 5")[0], {2}));
}

// The plan has experts 1 and 3 of four, and the engine's map from global to local ids.
BACKEND_TEST(MoeConventions, SkipsUnmappedExperts) {
  Model model = fixture_model();
  model.desc.num_slots = 2;
  model.desc.max_replicas = 1;
  model.slot_experts = {1, 3};
  for (const int64_t tokens : {3, 15}) {
    const Batch batch = fixture_batch(model, tokens, {0, 1, 3, 1, 2, 0});
    const auto run = [&](int32_t skips, const std::vector<int32_t>& map, shunt_status status,
                         std::string_view fragment) {
      model.desc.skips_unmapped = skips;
      const Layer layer(backend, 1, model);
      layer.set_expert_map(map);
      EXPECT_TRUE(has_rows(layer.run({batch}, status, fragment)[0], {1, 3, 0}));
    };
    run(1, {-1, 0, -1, 1}, SHUNT_OK, {});
    run(0, {-1, 0, -1, 1}, SHUNT_ERROR_BAD_INPUT, "expert_map");
    run(1, {-1, 0, 2, 1}, SHUNT_ERROR_BAD_INPUT, "expert_map gives expert 2");
  }
}

BACKEND_CASES(MoeConventions, PartialSumsWithNoMesh,
              (std::vector<MoeCase>{
                  {.name = "decoding", .tokens = {2, 2, 2}, .desc = {.shared_intermediate = 32, .num_experts = 7}},
                  {.name = "idle_rank",
                   .tokens = {40, 40, 40},
                   .format = kFp8,
                   .desc = {.num_experts = 2, .combine = SHUNT_COMBINE_REDUCE, .num_identity_experts = 2},
                   .source = Source::kMatrix},
                  {.name = "latent",
                   .tokens = {9, 9, 9},
                   .desc = {.shared_intermediate = 32, .latent = 64},
                   .has_bias = true}})) {
  MoeCase replicated = param;
  replicated.desc.token_mode = SHUNT_TOKENS_REPLICATED;
  const Problem problem(replicated);
  Model model = problem.model;
  model.desc.partial_num_ranks = 3;
  std::vector<Table> outputs;
  for (model.desc.partial_rank = 0; model.desc.partial_rank < 3; ++model.desc.partial_rank) {
    const Layer layer(backend, 1, model);
    EXPECT_EQ(layer[0].plan().sizes().peer_bytes, 0U);
    outputs.push_back(layer.run({problem.batches[0]})[0]);
  }
  problem.check(outputs);
}

// Each of two plans has half of every expert's intermediate width, as views of the whole weights.
BACKEND_TEST(MoeConventions, TensorParallelSlicesAddUp) {
  constexpr int64_t kHidden = 160;
  constexpr int64_t kWidth = 96;
  const Problem problem({.desc = {.hidden = kHidden, .intermediate = kWidth, .dtype = SHUNT_DTYPE_F32}});
  const Layer whole(backend, 1, problem.model);
  const Rank& rank = whole[0].rank();
  shunt_moe_desc desc = whole[0].desc();
  desc.intermediate = kWidth / 2;
  const Plan plan(rank, shunt_moe_plan, desc);
  const DeviceArray workspace(rank, plan.sizes().workspace_bytes);
  MoeCall call(whole[0], problem.batches[0]);

  Table sum(call.args.num_tokens, kHidden);
  for (const int64_t first : {int64_t{0}, kWidth / 2}) {
    const auto slice = [&](shunt_weights matrix, int64_t offset, int64_t row_stride) {
      matrix.data = static_cast<const uint16_t*>(matrix.data) + offset;
      matrix.row_stride = row_stride;
      matrix.expert_stride = kWidth * kHidden;
      return matrix;
    };
    const shunt_weights gate = slice(*whole[0].weights().gate, first * kHidden, kHidden);
    const shunt_weights up = slice(*whole[0].weights().up, first * kHidden, kHidden);
    const shunt_weights down = slice(*whole[0].weights().down, first, kWidth);
    const auto weights = sized<shunt_moe_weights>({.gate = &gate, .up = &up, .down = &down});
    call.args.weights = &weights;
    REQUIRE_OK(shunt_moe_execute(plan.get(), &call.args, workspace.data(), workspace.size(), rank.stream()));
    EXPECT_OK(plan.finish());
    std::ranges::transform(sum.values, call.output.read().values, sum.values.begin(), std::plus());
  }
  problem.check({sum});
}

}  // namespace
}  // namespace shunt::test
