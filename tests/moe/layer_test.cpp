// The layer with random weights, against the reference.
#include "moe/problem.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_combine_mode kReduce = SHUNT_COMBINE_REDUCE;

std::vector<MoeCase> format_cases() {
  const shunt_moe_desc gpt_oss{
      .hidden = 288, .intermediate = 288, .activation = SHUNT_ACTIVATION_GPT_OSS, .renormalize = 1};
  return for_each_format<MoeCase>({
      {.name = "smallest_r1",
       .tokens = {16},
       .desc = {.hidden = 128, .intermediate = 128, .num_experts = 1, .top_k = 1}},
      {.name = "plain_r1"},
      {.name = "plain_r3", .tokens = {23, 0, 9}},
      {.name = "reduce_r1", .desc = {.combine = kReduce}},
      {.name = "reduce_r3", .tokens = {23, 0, 9}, .desc = {.combine = kReduce}},
      {.name = "one_token_r1",
       .tokens = {1},
       .desc = {.hidden = 1056, .intermediate = 544, .num_experts = 3},
       .source = Source::kMatrix},
      {.name = "tall_r1", .tokens = {330}, .desc = {.hidden = 96, .intermediate = 160, .num_experts = 3, .top_k = 2}},
      {.name = "fused_r2", .tokens = {9, 20}, .desc = {.intermediate = 256}, .packing = Packing::kFused},
      {.name = "padded_r1", .packing = Packing::kPadded, .has_bias = true, .gap = 8},
      {.name = "gpt_oss_r2",
       .tokens = {9, 20},
       .desc = gpt_oss,
       .source = Source::kMatrix,
       .packing = Packing::kInterleaved,
       .has_bias = true},
      {.name = "shared_r2", .tokens = {9, 20}, .desc = {.shared_intermediate = 288}, .source = Source::kLogits},
      {.name = "shared_group_r1", .tokens = {150}, .desc = {.shared_intermediate = 288}, .has_bias = true},
      {.name = "pair_r1",
       .tokens = {70},
       .desc = {.hidden = 288, .intermediate = 288, .num_experts = 3},
       .config = {.cta_group = 2}},
      {.name = "claiming_pairs_r1",
       .tokens = {520},
       .desc = {.hidden = 288, .intermediate = 160, .num_experts = 3, .top_k = 2},
       .config = {.tile_m = 128, .cta_group = 2, .grid = 4}},
  });
}

std::vector<MoeCase> shape_cases() {
  const std::vector<int64_t> eight{5, 17, 0, 1, 33, 8, 2, 16};
  const shunt_moe_desc deepseek{.shared_intermediate = 64,
                                .num_experts = 16,
                                .top_k = 4,
                                .scoring = SHUNT_SCORING_SIGMOID,
                                .renormalize = 1,
                                .num_groups = 4,
                                .top_groups = 2,
                                .routed_scale = 2.5F};
  const shunt_moe_desc widest{.hidden = 48, .intermediate = 32, .num_experts = 1024, .top_k = 32};
  std::vector<MoeCase> cases = in_bf16_and_fp8({
      {.name = "r2", .tokens = {40, 7}},
      {.name = "r8", .tokens = eight, .desc = {.num_experts = 19}},
      {.name = "reduce_r8", .tokens = eight, .desc = {.shared_intermediate = 32, .combine = kReduce}},
      {.name = "deepseek_r1", .desc = deepseek, .source = Source::kMatrix},
      {.name = "deepseek_r8", .tokens = eight, .desc = deepseek, .source = Source::kMatrix},
      {.name = "experts_1024_r1", .desc = widest, .source = Source::kLogits},
      {.name = "experts_1024_r3", .tokens = {9, 4, 12}, .desc = widest, .source = Source::kMatrix},
      {.name = "many_tokens_r1",
       .tokens = {2100},
       .desc = {.hidden = 32, .intermediate = 48},
       .source = Source::kMatrix},
      {.name = "many_tokens_r2",
       .tokens = {1100, 700},
       .desc = {.hidden = 32, .intermediate = 48},
       .source = Source::kLogits},
      {.name = "narrow_r2", .tokens = {40, 30}, .desc = {.hidden = 16, .intermediate = 16}},
      {.name = "odd_widths_r1", .desc = {.hidden = 272, .intermediate = 144, .shared_intermediate = 48}},
      {.name = "deep_r1",
       .tokens = {3},
       .desc = {.hidden = 64, .intermediate = 4112, .num_experts = 2, .top_k = 2},
       .has_bias = true},
      {.name = "wide_tokens_r1", .tokens = {3}, .desc = {.hidden = 8464, .intermediate = 16, .combine = kReduce}},
      {.name = "much_spare_r1", .tokens = {3}, .desc = {.max_tokens = 20000}, .source = Source::kMatrix},
      {.name = "much_spare_r2", .tokens = {3, 1}, .desc = {.max_tokens = 5000}},
      {.name = "small_capacity_r2", .tokens = {9, 9}, .desc = {.max_tokens = 64, .receive_capacity = 54}},
      {.name = "role_split_r2",
       .tokens = {9, 5},
       .desc = {.hidden = 2048, .intermediate = 32, .role_split = SHUNT_TOGGLE_ON}},
      {.name = "copied_rows_r1",
       .tokens = {40},
       .desc = {.hidden = 32, .intermediate = 2064, .shared_intermediate = 48}},
      {.name = "copied_rows_r2",
       .tokens = {40, 9},
       .desc = {.hidden = 32, .intermediate = 2064, .shared_intermediate = 48}},
      {.name = "shared_reduce_r1", .tokens = {150}, .desc = {.shared_intermediate = 48, .combine = kReduce}},
      {.name = "shared_pairs_r1", .tokens = {300}, .desc = {.shared_intermediate = 400}, .config = {.cta_group = 2}},
      {.name = "shared_by_roles_r1",
       .tokens = {40},
       .desc = {.hidden = 512, .intermediate = 32, .shared_intermediate = 48, .role_split = SHUNT_TOGGLE_ON}},
      {.name = "shared_under_exchange_r2",
       .tokens = {1100, 3},
       .desc = {.hidden = 16, .intermediate = 16, .shared_intermediate = 1040}},
      {.name = "small_tiles_r1", .tokens = {70}, .config = {.tile_m = 16, .pipeline_stages = 2, .band = 2, .grid = 2}},
  });
  cases.push_back({.name = "bf16_narrowest_r1", .tokens = {60}, .desc = {.hidden = 8, .intermediate = 8}});
  cases.push_back({.name = "bf16_widths_of_8_r2", .tokens = {9, 20}, .desc = {.hidden = 136, .intermediate = 72}});
  return cases;
}

std::vector<MoeCase> dtype_cases() {
  std::vector<MoeCase> shapes;
  for (const shunt_dtype dtype : {SHUNT_DTYPE_F16, SHUNT_DTYPE_F32}) {
    const shunt_moe_desc desc{.shared_intermediate = 32, .dtype = dtype};
    const shunt_moe_desc reducing{.shared_intermediate = 32, .dtype = dtype, .combine = kReduce};
    const std::string name = dtype_name(dtype) + "_tokens";
    shapes.push_back({.name = name + "_r1", .desc = desc, .source = Source::kMatrix, .gap = 8});
    shapes.push_back({.name = name + "_r2", .tokens = {9, 20}, .desc = desc, .source = Source::kLogits});
    shapes.push_back({.name = name + "_reduce_r1", .desc = reducing, .source = Source::kLogits, .gap = 8});
    shapes.push_back({.name = name + "_reduce_r2", .tokens = {9, 20}, .desc = reducing, .gap = 8});
  }
  return in_bf16_and_fp8(shapes);
}

// A limit of 1 cuts a sixth of the gates and a third of the ups.
std::vector<MoeCase> activation_cases() {
  const std::string names[] = {"swiglu", "geglu", "geglu_tanh", "gpt_oss"};
  std::vector<MoeCase> shapes;
  for (shunt_activation activation = 0; activation < std::ssize(names); ++activation) {
    shapes.push_back({.name = names[activation], .desc = {.activation = activation}, .has_bias = true});
    shapes.push_back({.name = names[activation] + "_tall",
                      .tokens = {125},
                      .desc = {.intermediate = 144, .num_experts = 2, .top_k = 2, .activation = activation},
                      .has_bias = true});
    shapes.push_back({.name = names[activation] + "_limited",
                      .desc = {.shared_intermediate = 32, .activation = activation, .activation_limit = 1.0F}});
  }
  return in_bf16_and_fp8(shapes);
}

std::vector<MoeCase> replicated_cases() {
  std::vector<MoeCase> shapes;
  for (const shunt_token_mode mode : {SHUNT_TOKENS_REPLICATED, SHUNT_TOKENS_REPLICATED_SCATTER}) {
    const std::string name = mode == SHUNT_TOKENS_REPLICATED ? "partial" : "scatter";
    const shunt_moe_desc desc{.shared_intermediate = 32, .token_mode = mode};
    shapes.push_back({.name = name + "_r1", .desc = desc, .gap = mode == SHUNT_TOKENS_REPLICATED ? 8 : 0});
    shapes.push_back({.name = name + "_r3", .tokens = {23, 23, 23}, .desc = desc, .source = Source::kMatrix});
    shapes.push_back({.name = name + "_r8", .tokens = std::vector<int64_t>(8, 5), .desc = desc});
    shapes.push_back({.name = name + "_reduce_r2",
                      .tokens = {19, 19},
                      .desc = {.max_tokens = 50,
                               .shared_intermediate = 32,
                               .dtype = SHUNT_DTYPE_F32,
                               .combine = kReduce,
                               .token_mode = mode},
                      .source = Source::kLogits});
  }
  return in_bf16_and_fp8(shapes);
}

EXEMPT_TEST(Moe, Format, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Moe, Format, format_cases()) { run_and_check(backend, param); }
EXEMPT_TEST(Moe, Shape, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Moe, Shape, shape_cases()) { run_and_check(backend, param); }
EXEMPT_TEST(Moe, Dtype, kThreadSanitizer);  // more of the same
BACKEND_CASES(Moe, Dtype, dtype_cases()) { run_and_check(backend, param); }
EXEMPT_TEST(Moe, Activation, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(Moe, Activation, activation_cases()) { run_and_check(backend, param); }
EXEMPT_TEST(Moe, Replicated, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Moe, Replicated, replicated_cases()) { run_and_check(backend, param); }

}  // namespace
}  // namespace shunt::test
