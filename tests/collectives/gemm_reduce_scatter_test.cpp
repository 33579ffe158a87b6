#include "collectives/fused_trial.h"
#include "collectives/rank_counts.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

EXEMPT_CASE(GemmReduceScatterRanks, IsTheSumOfTheProducts, "8", kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(GemmReduceScatterRanks, IsTheSumOfTheProducts, rank_counts({1, 2, 3, 8})) {
  const std::vector<FusedCase> cases = {
      {.name = "bf16", .rows = {131, 1, 0, 64}, .rounds = 4},
      {.name = "fp8 into a buffer",
       .rows = {300, 2, 77},
       .k = 256,
       .format = SHUNT_FORMAT_FP8,
       .where = Where::kBuffer},
      {.name = "f32 with a bias", .rows = {50}, .n = 136, .c_dtype = SHUNT_DTYPE_F32, .has_bias = true},
      {.name = "f16, each rank its own k",
       .rows = {33},
       .n = 8,
       .k = 16,
       .k_step = 48,
       .format = SHUNT_FORMAT_FP8,
       .c_dtype = SHUNT_DTYPE_F16},
      {.name = "clusters", .rows = {270}, .n = 520, .config = {.tile_m = 32, .cta_group = 2}, .rounds = 1},
      {.name = "mxfp4", .rows = {40}, .format = SHUNT_FORMAT_MXFP4, .rounds = 1}};
  run_trials(Ranks(backend, param.count), trials_of(cases));
}

BACKEND_TEST(GemmReduceScatterRanks, AlongEachAxisOfAMesh) {
  run_trials(
      Ranks(backend, 6, {.columns = 3}),
      {trial(FusedCase{.name = "columns", .rows = {37}, .cluster_axis = SHUNT_CLUSTER_AXIS_0, .where = Where::kBuffer}),
       trial(FusedCase{.name = "rows", .rows = {37}, .cluster_axis = SHUNT_CLUSTER_AXIS_1})});
}

}  // namespace
}  // namespace shunt::test
