// A token's bits in batches of different sizes.
#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

std::vector<MoeCase> invariant_cases() {
  const shunt_moe_desc plain{.hidden = 544,
                             .intermediate = 288,
                             .shared_intermediate = 96,
                             .num_experts = 4,
                             .top_k = 2,
                             .dtype = SHUNT_DTYPE_F32};
  shunt_moe_desc switched = plain;
  switched.batch_invariant = 1;
  return for_each_format<MoeCase>({
      {.name = "switch", .tokens = {250}, .desc = switched, .source = Source::kMatrix},
      {.name = "unsplit_k", .tokens = {250}, .desc = plain, .source = Source::kLogits, .config = {.split_k = 1}},
  });
}

EXEMPT_TEST(Moe, BitsDoNotDependOnTheBatch,
            kAddressSanitizer | kThreadSanitizer);  // slow, and it tests only the order of sums
BACKEND_CASES(Moe, BitsDoNotDependOnTheBatch, invariant_cases()) {
  const Problem problem(param);
  const Layer layer(backend, 1, problem.model);
  const Table whole = layer.run(problem.batches)[0];
  problem.check({whole});
  for (const int64_t tokens : {1, 12, 30, 70}) {
    Batch batch = problem.batches[0];
    batch.tokens = batch.tokens.slice(100, tokens);
    if (batch.logits.rows > 0) batch.logits = batch.logits.slice(100, tokens);
    EXPECT_TRUE(is_equal(layer.run({batch})[0], whole.slice(100, tokens))) << tokens << " tokens";
  }
}

// The switch keeps a small batch on the chain, where one launch then has the largest router that it takes.
BACKEND_TEST(Moe, InvariantBatchRoutesAmongManyGroups) {
  run_and_check(backend, {.tokens = {32},
                          .desc = {.hidden = 16,
                                   .intermediate = 16,
                                   .num_experts = 512,
                                   .top_k = 8,
                                   .num_groups = 512,
                                   .top_groups = 16,
                                   .batch_invariant = 1},
                          .source = Source::kLogits});
}

TEST(Moe, InvarianceNeedsTheOrderedCombine) {
  const auto desc = sized<shunt_moe_desc>({.max_tokens = 1,
                                           .hidden = 8,
                                           .intermediate = 8,
                                           .num_experts = 1,
                                           .top_k = 1,
                                           .combine = SHUNT_COMBINE_REDUCE,
                                           .batch_invariant = 1});
  auto sizes = sized<shunt_sizes>();
  EXPECT_INVALID(shunt_moe_query_sizes(&desc, nullptr, &sizes), "SHUNT_COMBINE_ORDERED");
}

}  // namespace
}  // namespace shunt::test
