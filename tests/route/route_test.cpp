#include <cmath>
#include <numbers>
#include <numeric>

#include "operands/weights.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_scoring kSigmoid = SHUNT_SCORING_SIGMOID;

struct Choices {
  std::vector<int32_t> ids;
  Table weights;
};

// `rows` are tokens if the router has a matrix, and else logits. Their gaps hold 1e9, which would win if it were read.
Choices route(shunt_backend backend, shunt_route_desc desc, const Table& rows, const Router& router = {},
              shunt_dtype dtype = SHUNT_DTYPE_F32, int64_t gap = 0) {
  const Rank rank(backend);
  desc.max_tokens = std::max(desc.max_tokens, rows.rows);
  const Plan plan(rank, shunt_route_plan, sized(desc));
  const DeviceArray workspace(rank, plan.sizes().workspace_bytes);
  const DeviceRouter device_router(rank, router, gap);
  const DeviceArray expert_scales(rank, router.expert_scales);
  shunt_router view = device_router.view() != nullptr ? *device_router.view() : sized<shunt_router>();
  view.expert_scales = expert_scales.data<float>();
  const bool has_router = device_router.view() != nullptr || view.expert_scales != nullptr;
  Table padded(rows.rows, rows.columns + gap, 1e9);
  for (int64_t row = 0; row < rows.rows; ++row) std::copy_n(rows[row], rows.columns, padded[row]);
  const DeviceMatrix source(rank, padded, dtype);
  const DeviceArray ids(rank, rows.rows * desc.top_k * sizeof(int32_t));
  ids.fill(0x7F);  // since -1 is a result
  const DeviceMatrix weights(rank, rows.rows, desc.top_k, SHUNT_DTYPE_F32);

  auto args = sized<shunt_route_args>({.num_tokens = rows.rows,
                                       .router = has_router ? &view : nullptr,
                                       .ids = ids.data<int32_t>(),
                                       .weights = weights.array().data<float>(),
                                       .logits_dtype = dtype});
  const bool has_matrix = router.matrix.rows > 0;
  (has_matrix ? args.input : args.logits) = source.data();
  (has_matrix ? args.input_stride : args.logits_stride) = gap > 0 ? padded.columns : 0;
  REQUIRE_OK(shunt_route_execute(plan.get(), &args, workspace.data(), workspace.size(), rank.stream()));
  EXPECT_OK(plan.finish());
  return {ids.read<int32_t>(), weights.read()};
}

struct RouteCase {
  std::string name;
  shunt_route_desc desc;  // with `hidden`, the logits come from a matrix
  int64_t tokens = 37;
  shunt_dtype dtype = SHUNT_DTYPE_F32;  // of the logits or of the matrix
  bool has_logit_bias = false;
  bool has_choice_bias = false;
  int64_t gap = 0;
  bool has_expert_scales = false;
};

std::vector<RouteCase> route_cases() {
  const shunt_route_desc deepseek{.num_experts = 256,
                                  .top_k = 8,
                                  .scoring = kSigmoid,
                                  .renormalize = 1,
                                  .num_groups = 8,
                                  .top_groups = 4,
                                  .routed_scale = 2.5F};
  std::vector<RouteCase> cases{
      {.name = "one_expert", .desc = {.num_experts = 1, .top_k = 1}},
      {.name = "all_chosen", .desc = {.num_experts = 7, .top_k = 7}},
      {.name = "softmax", .desc = {.num_experts = 64, .top_k = 8}},
      {.name = "softmax_scaled", .desc = {.num_experts = 33, .top_k = 3, .renormalize = 1, .routed_scale = 0.3F}},
      {.name = "softmax_biased", .desc = {.num_experts = 100, .top_k = 6}, .has_choice_bias = true},
      {.name = "softmax_groups", .desc = {.num_experts = 160, .top_k = 6, .num_groups = 8, .top_groups = 3}},
      {.name = "sigmoid", .desc = {.num_experts = 129, .top_k = 5, .scoring = kSigmoid}},
      {.name = "sigmoid_biased",
       .desc = {.num_experts = 384, .top_k = 8, .scoring = kSigmoid, .renormalize = 1},
       .has_choice_bias = true},
      {.name = "deepseek", .desc = deepseek, .tokens = 300, .has_choice_bias = true},
      {.name = "groups_of_one",
       .desc = {.num_experts = 40, .top_k = 3, .scoring = kSigmoid, .num_groups = 40, .top_groups = 5}},
      {.name = "groups_of_three",
       .desc = {.num_experts = 300, .top_k = 9, .scoring = kSigmoid, .num_groups = 100, .top_groups = 3},
       .has_choice_bias = true},
      {.name = "best_of_group",
       .desc = {.num_experts = 160,
                .top_k = 6,
                .num_groups = 8,
                .top_groups = 3,
                .group_ranking = SHUNT_GROUP_RANKING_BEST}},
      {.name = "sqrt_softplus", .desc = {.num_experts = 70, .top_k = 6, .scoring = SHUNT_SCORING_SQRT_SOFTPLUS}},
      {.name = "sqrt_softplus_biased",
       .desc = {.num_experts = 384,
                .top_k = 6,
                .scoring = SHUNT_SCORING_SQRT_SOFTPLUS,
                .renormalize = 1,
                .routed_scale = 2.5F},
       .has_choice_bias = true},
      {.name = "expert_scales", .desc = {.num_experts = 128, .top_k = 8, .renormalize = 1}, .has_expert_scales = true},
      {.name = "experts_1024", .desc = {.num_experts = 1024, .top_k = 32, .renormalize = 1}},
      {.name = "most_experts", .desc = {.num_experts = SHUNT_MAX_EXPERTS, .top_k = SHUNT_MAX_TOP_K}, .tokens = 9},
      {.name = "one_token", .desc = {.max_tokens = 100000, .num_experts = 128, .top_k = 8}, .tokens = 1},
      {.name = "no_token", .desc = {.max_tokens = 4, .num_experts = 8, .top_k = 2}, .tokens = 0},
      {.name = "many_tokens", .desc = {.num_experts = 16, .top_k = 2}, .tokens = 9001},
      {.name = "bf16_logits", .desc = {.num_experts = 250, .top_k = 16}, .dtype = SHUNT_DTYPE_BF16},
      {.name = "f16_logits", .desc = {.num_experts = 61, .top_k = 4}, .dtype = SHUNT_DTYPE_F16, .gap = 2},
      {.name = "strided_logits", .desc = {.num_experts = 60, .top_k = 4}, .tokens = 2, .gap = 4},
      {.name = "matrix_narrow", .desc = {.hidden = 8, .num_experts = 3, .top_k = 2}, .dtype = SHUNT_DTYPE_BF16},
      {.name = "matrix_wide",
       .desc = {.hidden = 2880, .num_experts = 32, .top_k = 4},
       .tokens = 3,
       .dtype = SHUNT_DTYPE_BF16},
      {.name = "matrix_1024", .desc = {.hidden = 72, .num_experts = 1024, .top_k = 32}, .dtype = SHUNT_DTYPE_BF16},
  };
  for (const int64_t tokens : {1, 8, 17, 129, 1100}) {
    cases.push_back({.name = "matrix_tokens_" + std::to_string(tokens),
                     .desc = {.max_tokens = 2000, .hidden = 328, .num_experts = 70, .top_k = 4, .renormalize = 1},
                     .tokens = tokens,
                     .dtype = SHUNT_DTYPE_BF16,
                     .has_logit_bias = true});
  }
  for (const int32_t experts : {60, 128, 300}) {
    cases.push_back({.name = "matrix_tall_" + std::to_string(experts),
                     .desc = {.hidden = 136, .num_experts = experts, .top_k = 4},
                     .tokens = 1201,
                     .dtype = SHUNT_DTYPE_BF16,
                     .has_logit_bias = true,
                     .gap = 8});
  }
  for (const int32_t experts : {24, 256, 530}) {
    cases.push_back({.name = "matrix_deep_" + std::to_string(experts),
                     .desc = {.hidden = 1352, .num_experts = experts, .top_k = 4},
                     .tokens = 200,
                     .dtype = experts == 256 ? SHUNT_DTYPE_BF16 : SHUNT_DTYPE_F32});
  }
  for (const shunt_dtype token_dtype : kDtypes) {
    for (const shunt_dtype matrix_dtype : kDtypes) {
      RouteCase& param =
          cases.emplace_back(RouteCase{.name = "matrix_" + dtype_name(matrix_dtype) + "_on_" + dtype_name(token_dtype),
                                       .desc = deepseek,
                                       .dtype = matrix_dtype,
                                       .has_logit_bias = true,
                                       .has_choice_bias = true,
                                       .gap = 8});
      param.desc.hidden = 136;
      param.desc.dtype = token_dtype;
    }
  }
  return cases;
}

EXEMPT_TEST(Route, MatchesTheReference, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Route, MatchesTheReference, route_cases()) {
  Random random;
  const bool has_matrix = param.desc.hidden > 0;
  const shunt_dtype dtype = has_matrix ? param.desc.dtype : param.dtype;
  Router router =
      random_router(random, param.desc, has_matrix, param.dtype, param.has_logit_bias, param.has_choice_bias);
  for (int expert = 0; param.has_expert_scales && expert < param.desc.num_experts; ++expert) {
    router.expert_scales.push_back(static_cast<float>(random.uniform(0.25, 4)));
  }
  const auto [rows, expected] = random_routed_rows(random, param.desc, router, param.tokens, dtype);
  const Choices got = route(backend, param.desc, rows, router, dtype, param.gap);
  EXPECT_TRUE(is_equal(got.ids, expected.ids, param.desc.top_k));
  EXPECT_TRUE(is_close(got.weights, expected.weights.value, expected.weights.tolerance));
}

// exp(400) overflows F32, and 1 + exp(-40) rounds to 1.
BACKEND_TEST(Route, SqrtSoftplusOfExtremeLogits) {
  const Choices got =
      route(backend, {.num_experts = 3, .top_k = 3, .scoring = SHUNT_SCORING_SQRT_SOFTPLUS}, Table({{-40, 400, 0}}));
  EXPECT_TRUE(is_equal(got.ids, {1, 2, 0}));
  EXPECT_TRUE(is_close(got.weights, Table({{20, std::sqrt(std::numbers::ln2), std::exp(-20.0)}}), 0x1p-20));
}

BACKEND_TEST(Route, NanLogits) {
  const double inf = INFINITY;
  const Table logits(
      {{NAN, NAN, NAN, NAN}, {-inf, -inf, -inf, -inf}, {0, inf, 1, inf}, {NAN, 1, NAN, NAN}, {0, 0, 1, 2}});
  const Choices got = route(backend, {.num_experts = 4, .top_k = 2, .renormalize = 1}, logits);
  for (int64_t token = 0; token < logits.rows; ++token) {
    const auto [low, high] = std::minmax(got.ids[2 * token], got.ids[2 * token + 1]);
    EXPECT_TRUE(low >= -1 && high < 4 && (low != high || low == -1))
        << "token " << token << ": " << low << ", " << high;
  }
  EXPECT_TRUE(is_equal({got.ids.begin() + 6, got.ids.end()}, std::vector{1, -1, 3, 2}));
  EXPECT_TRUE(is_close(got.weights.slice(3, 2), Table({{1, 0}, {0.7310586, 0.2689414}}), 1e-6));
}

BACKEND_TEST(Route, Underflow) {
  const Choices got = route(backend, {.num_experts = 4, .top_k = 2, .scoring = kSigmoid, .renormalize = 1},
                            Table(1, 4, -200.0), {.choice_bias = {0, 0, 1, 2}});
  EXPECT_TRUE(is_equal(got.ids, {3, 2}));
  EXPECT_TRUE(is_equal(got.weights, Table(1, 2, 0.0)));
}

BACKEND_TEST(Route, HugeLogitsDoNotOverflow) {
  const Choices got =
      route(backend, {.num_experts = 4, .top_k = 2}, Table({{-3e38, 3e38, 0, 3e38}, {-1e4, -2e4, -3e4, -1e4}}));
  EXPECT_TRUE(is_equal(got.ids, {1, 3, 0, 3}, 2));
  EXPECT_TRUE(is_close(got.weights, Table(2, 2, 0.5), 1e-6));
}

BACKEND_TEST(Route, Ties) {
  const Table logits({{0, 0, 0, 0}, {1, 2, 2, 2}, {-1, -0.0, 0, -1}});
  for (const shunt_scoring scoring : {SHUNT_SCORING_SOFTMAX, SHUNT_SCORING_SIGMOID}) {
    EXPECT_TRUE(is_equal(route(backend, {.num_experts = 4, .top_k = 2, .scoring = scoring}, logits).ids,
                         {0, 1, 1, 2, 1, 2}, 2));
  }
  const shunt_route_desc grouped{
      .num_experts = 256, .top_k = 3, .scoring = kSigmoid, .num_groups = 128, .top_groups = 2};
  EXPECT_TRUE(is_equal(route(backend, grouped, Table(1, 256, 0.5)).ids, {0, 1, 2}));
}

BACKEND_TEST(Route, WideRouter) {
  for (const int32_t experts : {512, 60, 384, 896}) {
    Table logits(1, experts);
    for (int32_t expert = 0; expert < experts; ++expert) logits[0][expert] = expert / 64.0;
    std::vector<int32_t> expected(22);
    std::iota(expected.rbegin(), expected.rend(), experts - 22);
    EXPECT_TRUE(is_equal(route(backend, {.num_experts = experts, .top_k = 22}, logits).ids, expected));
  }
}

}  // namespace
}  // namespace shunt::test
