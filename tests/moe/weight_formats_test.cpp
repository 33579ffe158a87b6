// The layer with INT4 weights, with packed ones, and with FP8 weights that have a scale for each row.
#include "moe/big_model.h"
#include "moe/problem.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

struct PublishedCase {
  std::string name;
  shunt_moe_desc desc;
};

shunt_moe_desc gpt_oss_120b(shunt_format format) {
  return {.hidden = 2880,
          .intermediate = 2880,
          .num_experts = 128,
          .top_k = 4,
          .format = format,
          .activation = SHUNT_ACTIVATION_GPT_OSS,
          .renormalize = 1};
}

std::vector<PublishedCase> published_cases() {
  return {{"mxfp4_packed_gpt_oss", gpt_oss_120b(SHUNT_FORMAT_MXFP4_PACKED)},
          {"mxfp4_w4a8_gpt_oss", gpt_oss_120b(SHUNT_FORMAT_MXFP4_W4A8)},
          {"int4_g32_kimi_k25",
           {.hidden = 7168,
            .intermediate = 2048,
            .shared_intermediate = 2048,
            .num_experts = 384,
            .top_k = 8,
            .format = SHUNT_FORMAT_INT4_G32,
            .scoring = SHUNT_SCORING_SIGMOID,
            .renormalize = 1,
            .routed_scale = 2.827F}},
          {"fp8_row_qwen3_30b",
           {.hidden = 2048,
            .intermediate = 768,
            .num_experts = 128,
            .top_k = 8,
            .format = SHUNT_FORMAT_FP8_ROW,
            .renormalize = 1}}};
}

EXEMPT_TEST(WeightFormats, MatchAtPublishedSizes, kEverySanitizer);  // too large
CUDA_CASES(WeightFormats, MatchAtPublishedSizes, published_cases()) {
  const BigModel model(backend, param.desc);
  model.run_and_check({.tokens = {1, 16, 128, 1024, 8192}});
  model.run_and_check({.combine = SHUNT_COMBINE_REDUCE, .tokens = {4, 8192}});
  model.run_and_check({.ranks = 8, .tokens = {2, 1024}});
}

// Neither width is a multiple of 128.
std::vector<MoeCase> width_cases() {
  std::vector<MoeCase> cases;
  for (const shunt_format format : {SHUNT_FORMAT_FP8_ROW, SHUNT_FORMAT_INT4_G128, SHUNT_FORMAT_INT4_G128_W4A8}) {
    cases.push_back({.name = format_name(format),
                     .tokens = {5},
                     .format = format,
                     .desc = {.hidden = 704, .intermediate = 1856, .num_experts = 2, .top_k = 1}});
  }
  return cases;
}

EXEMPT_TEST(WeightFormats, TakeAPartialLastBlock, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(WeightFormats, TakeAPartialLastBlock, width_cases()) {
  const Problem problem(param);
  problem.check(Layer(backend, 1, problem.model).run(problem.batches));
}

// One launch multiplies the gate and the up of both the routed and the shared experts.
EXEMPT_TEST(WeightFormats, LetEachInt4MatrixChooseItsStorage, kThreadSanitizer);  // one rank, and more of the same
BACKEND_TEST(WeightFormats, LetEachInt4MatrixChooseItsStorage) {
  for (const int64_t tokens : {4, 150}) {
    Problem problem(
        {.tokens = {tokens},
         .format = SHUNT_FORMAT_INT4_G32,
         .desc = {.hidden = 672, .intermediate = 96, .shared_intermediate = 288, .num_experts = 3, .top_k = 2}});
    Random random;
    for (Expert& expert : problem.model.experts) change_storage(random, expert.up.matrix, {SHUNT_DTYPE_F16, false});
    change_storage(random, problem.model.shared->gate.matrix, {SHUNT_DTYPE_BF16, true});
    change_storage(random, problem.model.shared->down.matrix, {SHUNT_DTYPE_F16, true});
    problem.check(Layer(backend, 1, problem.model).run(problem.batches));
  }
}

// Past the last column Hopper's kernel has the codes 0, which INT4 does not take for zero, and an earlier tile's
// scales. Here those scales are huge, though their own weights are zero, and they must not enter the activations'
// scale.
EXEMPT_TEST(WeightFormats, IgnoreTheColumnsPastTheLast, kThreadSanitizer);  // one rank, and more of the same
BACKEND_TEST(WeightFormats, IgnoreTheColumnsPastTheLast) {
  Problem problem({.tokens = {40},
                   .format = SHUNT_FORMAT_INT4_G128_W4A8,
                   .desc = {.hidden = 128, .intermediate = 288, .num_experts = 1, .top_k = 1},
                   .config = {.grid = 1}});
  for (Encoded* matrix : {&problem.model.experts[0].gate.matrix, &problem.model.experts[0].up.matrix}) {
    matrix->zero_points.clear();
    for (int64_t row = 32; row < 256; ++row) {
      matrix->set_scale(row, 0, 1024.0);
      for (int64_t column = 0; column < matrix->width; ++column) matrix->set_code(row, column, 8);
    }
  }
  problem.check(Layer(backend, 1, problem.model).run(problem.batches));
}

}  // namespace
}  // namespace shunt::test
