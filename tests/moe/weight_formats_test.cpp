// The layer with INT4 weights, and with FP8 weights that have a scale for each row.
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

std::vector<PublishedCase> published_cases() {
  return {{"int4_g32_kimi_k25",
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
  for (const shunt_format format : {SHUNT_FORMAT_FP8_ROW, SHUNT_FORMAT_INT4_G128}) {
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

}  // namespace
}  // namespace shunt::test
