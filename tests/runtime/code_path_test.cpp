// The portable path, asked for by name. SHUNT_TEST_PORTABLE=1 runs the whole suite on it.
#include "gemm/grouped_gemm.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr int32_t kLeastSharedBytes = 99 * 1024;

BACKEND_TEST(CodePath, IsWhatTheContextAskedFor) {
  const Rank rank(backend, 0, 1, {.is_portable = true});
  auto info = sized<shunt_context_info>();
  REQUIRE_OK(shunt_context_get_info(rank.context(), &info));
  EXPECT_EQ(info.code_path, SHUNT_CODE_PATH_PORTABLE);
  EXPECT_EQ(info.shared_bytes, kLeastSharedBytes);
}

BACKEND_TEST(CodePath, RefusesSharedMemoryThatItCannotUse) {
  const auto create = [&](shunt_code_path path, int32_t shared_bytes) {
    const auto desc = sized<shunt_context_desc>({.backend = backend, .code_path = path, .shared_bytes = shared_bytes});
    shunt_context* context = nullptr;
    const shunt_status status = shunt_context_create(&desc, &context);
    shunt_context_destroy(context);
    return status;
  };
  EXPECT_INVALID(create(3, 0), "desc.code_path");
  for (const int32_t bytes : {-1, kLeastSharedBytes - 1, 1 << 20}) {
    EXPECT_INVALID(create(SHUNT_CODE_PATH_PORTABLE, bytes), "desc.shared_bytes");
  }
  if (runs_portable()) return;  // the rest needs Hopper's kernels, which a run from PTX has not
  if (backend == SHUNT_BACKEND_CUDA && !runs_hopper_path()) {
    const char* const reason = has_hopper_card() ? "built without sm_90a" : "needs 9.0";
    EXPECT_STATUS(create(SHUNT_CODE_PATH_HOPPER, 0), SHUNT_ERROR_UNSUPPORTED, reason);
  } else {
    EXPECT_INVALID(create(SHUNT_CODE_PATH_HOPPER, kLeastSharedBytes), "needs SHUNT_CODE_PATH_PORTABLE");
  }
}

// Both fit on Hopper, so only planning can refuse them.
BACKEND_TEST(CodePath, RefusesOverridesThatASmallCardCannotHold) {
  const Rank rank(backend, 0, 1, {.is_portable = true});
  const auto config = sized<shunt_gemm_config>({.tile_m = 128, .pipeline_stages = 3});
  const auto gemm = sized<shunt_gemm_desc>(
      {.max_rows = 8, .n = 8, .k = 32, .config = &config, .num_groups = 1, .format = SHUNT_FORMAT_MXFP4});
  const auto dispatch = sized<shunt_dispatch_desc>(
      {.max_tokens = 1, .hidden = 16384, .num_experts = 1, .top_k = 1, .role_split = SHUNT_TOGGLE_ON});
  auto sizes = sized<shunt_sizes>();
  shunt_plan* plan = nullptr;
  EXPECT_OK(shunt_gemm_query_sizes(&gemm, &sizes));
  EXPECT_INVALID(shunt_gemm_plan(rank.context(), &gemm, &plan), "config.pipeline_stages is 3");
  EXPECT_OK(shunt_dispatch_query_sizes(&dispatch, nullptr, &sizes));
  EXPECT_INVALID(shunt_dispatch_plan(rank.context(), nullptr, &dispatch, &plan), "this card's shared memory");
}

// With all of a large card's shared memory, the portable ring can have more stages than Hopper's.
BACKEND_TEST(CodePath, TakesItsOwnConfigurationAsAnOverride) {
  const auto desc = sized<shunt_context_desc>({.backend = backend, .code_path = SHUNT_CODE_PATH_PORTABLE});
  shunt_context* context = nullptr;
  REQUIRE_OK(shunt_context_create(&desc, &context));
  for (shunt_format format = 0; format <= kLastFormat; ++format) {
    for (const int64_t rows : {8, 4096}) {
      auto gemm = sized<shunt_gemm_desc>({.max_rows = rows, .n = 256, .k = 256, .num_groups = 1, .format = format});
      auto config = sized<shunt_gemm_config>();
      for (int pass = 0; pass < 2; ++pass, gemm.config = &config) {
        shunt_plan* plan = nullptr;
        EXPECT_OK(shunt_gemm_plan(context, &gemm, &plan)) << format_name(format);
        EXPECT_OK(shunt_gemm_get_config(plan, rows, &config));
        shunt_plan_destroy(plan);
      }
    }
  }
  shunt_context_destroy(context);
}

// One block takes more tiles than it queues at once. A part of K starts in the middle of an FP8 scale's block.
std::vector<GemmCase> tile_cases() {
  std::vector<GemmCase> cases = for_each_format<GemmCase>({{.name = "parts",
                                                            .sizes = {150, 0, 1, 47, 9, 300},
                                                            .n = 264,
                                                            .k = 416,
                                                            .c_dtype = SHUNT_DTYPE_F32,
                                                            .epilogue = SHUNT_EPILOGUE_REDUCE,
                                                            .has_bias = true,
                                                            .config = {.split_k = 3, .grid = 1}}});
  // In BF16 two warps divide a tile's rows, and adding to C shows a row that both stored. K ends inside a run of
  // stages.
  for (const shunt_epilogue epilogue : {SHUNT_EPILOGUE_STORE, SHUNT_EPILOGUE_REDUCE}) {
    cases.push_back({.name = epilogue == SHUNT_EPILOGUE_STORE ? "bf16_halves" : "bf16_halves_reduce",
                     .sizes = {8, 9, 17, 25, 40, 41, 56, 65, 88, 97, 112, 113, 128},
                     .n = 296,
                     .k = 200,
                     .epilogue = epilogue,
                     .config = {.tile_m = 128}});
  }
  return cases;
}

EXEMPT_TEST(CodePath, PortableTilesCoverTheGemm, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(CodePath, PortableTilesCoverTheGemm, tile_cases()) {
  const Rank rank(backend, 0, 1, {.is_portable = true});
  const GroupedGemm gemm(rank, param);
  gemm.execute();
  EXPECT_OK(gemm.plan().finish());
  gemm.check();
}

}  // namespace
}  // namespace shunt::test
