// A message names an enum's constant, not its number, and a refusal gives its reason.
#include <string>

#include "support/backend.h"
#include "support/device_array.h"
#include "support/ranks.h"

namespace shunt::test {
namespace {

const auto kLayer =
    sized<shunt_moe_desc>({.max_tokens = 4, .hidden = 128, .intermediate = 128, .num_experts = 4, .top_k = 2});
const auto kGemm = sized<shunt_gemm_desc>({.max_rows = 4, .n = 32, .k = 32, .num_groups = 2});

template <class Change>
shunt_status query_layer(int32_t num_ranks, const Change& change) {
  shunt_moe_desc desc = kLayer;
  change(desc);
  const auto mesh = sized<shunt_mesh_desc>({.num_ranks = num_ranks});
  auto sizes = sized<shunt_sizes>();
  return shunt_moe_query_sizes(&desc, &mesh, &sizes);
}

template <class Change>
shunt_status query_gemm(const Change& change) {
  shunt_gemm_desc desc = kGemm;
  change(desc);
  auto sizes = sized<shunt_sizes>();
  return shunt_gemm_query_sizes(&desc, &sizes);
}

TEST(Messages, AnUnknownValueGetsTheListOfConstants) {
  EXPECT_INVALID(query_layer(1, [](auto& desc) { desc.combine = 2; }),
                 "combine is 2; it must be one of SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE");
  EXPECT_INVALID(query_layer(1, [](auto& desc) { desc.dtype = -1; }),
                 "dtype is -1; it must be one of SHUNT_DTYPE_BF16, SHUNT_DTYPE_F16, SHUNT_DTYPE_F32");
  EXPECT_INVALID(query_layer(1, [](auto& desc) { desc.format = 99; }), "SHUNT_FORMAT_MXFP4, SHUNT_FORMAT_NVFP4");
  EXPECT_INVALID(query_gemm([](auto& desc) { desc.layout = 3; }), "one of SHUNT_GEMM_LAYOUT_RAGGED");
}

TEST(Messages, ARefusedSplitSaysWhy) {
  const auto split = sized<shunt_gemm_config>({.split_k = 2});
  const auto split_down = [&](shunt_moe_desc& desc) { desc.down_config = &split; };
  EXPECT_OK(query_layer(1, split_down));
  EXPECT_INVALID(query_layer(2, split_down), "down_config.split_k is 2; it must be from 0 to 1, because among ranks");
  // The way out that the message names is one.
  EXPECT_INVALID(query_layer(2, split_down), "SHUNT_COMBINE_REDUCE");
  EXPECT_OK(query_layer(2, [&](auto& desc) {
    split_down(desc);
    desc.combine = SHUNT_COMBINE_REDUCE;
  }));
  EXPECT_INVALID(query_layer(1, [&](auto& desc) { desc.gate_up_config = &split; }), "because the activation needs");
  EXPECT_INVALID(query_gemm([&](auto& desc) { desc.config = &split; }), "because only SHUNT_EPILOGUE_REDUCE");
}

TEST(Messages, ALimitThatAnotherArgumentSetsNamesIt) {
  EXPECT_INVALID(query_layer(1, [](auto& desc) { desc.top_groups = 2; }),
                 "top_groups is 2; it must be from 0 to 1, because they are chosen from num_groups");
  EXPECT_INVALID(query_layer(SHUNT_MAX_RANKS, [](auto& desc) { desc.max_tokens = SHUNT_MAX_TOKENS; }),
                 "because max_tokens * top_k, summed over the ranks, must not exceed SHUNT_MAX_ROWS");
  EXPECT_INVALID(query_gemm([](auto& desc) { desc.layout = SHUNT_GEMM_LAYOUT_GENERAL; }),
                 "max_rows is 4; it must be 0, because SHUNT_GEMM_LAYOUT_GENERAL takes");
  const auto deep = sized<shunt_gemm_config>({.tile_m = 128, .pipeline_stages = 8});
  const auto deepen = [&](auto& desc) {
    desc.format = SHUNT_FORMAT_MXFP8;
    desc.k = 16;
    desc.config = &deep;
  };
  EXPECT_INVALID(query_gemm(deepen), "fit in shared memory");
  const auto odd = sized<shunt_gemm_config>({.cta_group = 2, .grid = 3});
  EXPECT_INVALID(query_gemm([&](auto& desc) { desc.config = &odd; }), "because blocks are launched in clusters");
}

// These stages fit the portable path on the largest card, so a query, which knows no card, takes them.
TEST(Messages, PlanningRefusesStagesThatItsOwnPathCannotHold) {
  const Rank rank(SHUNT_BACKEND_CPU);
  const auto deep = sized<shunt_gemm_config>({.tile_m = 128, .pipeline_stages = 8});
  shunt_gemm_desc desc = kGemm;
  desc.format = SHUNT_FORMAT_FP8;
  desc.k = 16;
  desc.config = &deep;
  shunt_plan* plan = nullptr;
  EXPECT_INVALID(shunt_gemm_plan(rank.context(), &desc, &plan), "fit in shared memory");
}

BACKEND_TEST(Messages, ExecutingNamesFormatsAndLayouts) {
  const Rank rank(backend);
  const Plan plan(rank, shunt_gemm_plan, kGemm);
  const DeviceArray offsets(rank, 3 * sizeof(int32_t));
  const DeviceArray matrix(rank, sizeof(uint16_t) * 2 * 32 * 32);
  auto a = sized<shunt_rows>({.data = matrix.data()});
  const auto b = sized<shunt_weights>({.data = matrix.data(), .format = SHUNT_FORMAT_MXFP4});
  auto args = sized<shunt_gemm_args>({.a = &a, .b = &b});
  args.offsets = offsets.data<int32_t>();
  const auto execute = [&] { return shunt_gemm_execute(plan.get(), &args, nullptr, 0, rank.stream()); };
  EXPECT_INVALID(execute(), "b.format is SHUNT_FORMAT_MXFP4, but the plan's is SHUNT_FORMAT_BF16");
  a.scales = matrix.data();
  EXPECT_INVALID(execute(), "a.scales is set, but SHUNT_FORMAT_BF16 has none");
  args.num_rows = 5;
  EXPECT_INVALID(execute(), "num_rows is 5; it must be from 0 to 4, because the plan was made for no more");
  args.counts = offsets.data<int32_t>();
  EXPECT_INVALID(execute(), "counts is set, but the plan's layout, SHUNT_GEMM_LAYOUT_RAGGED, has no use for it");
}

BACKEND_TEST(Messages, RanksThatDisagreeNameTheConstants) {
  struct Difference {
    int32_t shunt_moe_desc::* field;
    std::string first;   // the constant for 0
    std::string second;  // and for 1
  };
  const Difference differences[] = {
      {&shunt_moe_desc::format, "SHUNT_FORMAT_BF16", "SHUNT_FORMAT_FP8"},
      {&shunt_moe_desc::dtype, "SHUNT_DTYPE_BF16", "SHUNT_DTYPE_F16"},
      {&shunt_moe_desc::combine, "SHUNT_COMBINE_ORDERED", "SHUNT_COMBINE_REDUCE"},
      {&shunt_moe_desc::activation, "SHUNT_ACTIVATION_SWIGLU", "SHUNT_ACTIVATION_GEGLU"},
      {&shunt_moe_desc::scoring, "SHUNT_SCORING_SOFTMAX", "SHUNT_SCORING_SIGMOID"},
      {&shunt_moe_desc::token_mode, "SHUNT_TOKENS_SHARDED", "SHUNT_TOKENS_REPLICATED"},
  };
  const Ranks ranks(backend, 2);
  for (const Difference& difference : differences) {
    // Replicated ranks take fewer rows by default, which would be the first setting to differ.
    shunt_moe_desc desc = kLayer;
    desc.receive_capacity = 8;
    const Plan first(ranks[0], shunt_moe_plan, desc);
    desc.*difference.field = 1;
    const Plan second(ranks[1], shunt_moe_plan, desc);
    EXPECT_STATUS(ranks.try_connect(), SHUNT_ERROR_MISMATCH,
                  "is " + difference.first + " on rank 0 and " + difference.second + " on rank 1");
  }
}

}  // namespace
}  // namespace shunt::test
