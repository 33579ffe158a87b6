// Bad descriptions, given to each plan and to each size query.
#include <cmath>

#include "arguments/probe.h"
#include "support/allocations.h"
#include "support/backend.h"
#include "support/numbers.h"
#include "support/ranks.h"

namespace shunt::test {
namespace {

template <class Desc>
struct Operation {
  std::function<shunt_status(shunt_context*, shunt_mesh*, const Desc*, shunt_plan**)> plan;
  std::function<shunt_status(const Desc*, const shunt_mesh_desc*, shunt_sizes*)> query;  // may be empty
};

template <class Desc>
Operation<Desc> local(shunt_status (*plan)(shunt_context*, const Desc*, shunt_plan**),
                      shunt_status (*query)(const Desc*, shunt_sizes*) = nullptr) {
  Operation<Desc> operation{[plan](shunt_context* context, shunt_mesh*, const Desc* desc, shunt_plan** made) {
    return plan(context, desc, made);
  }};
  if (query != nullptr) {
    operation.query = [query](const Desc* desc, const shunt_mesh_desc*, shunt_sizes* sizes) {
      return query(desc, sizes);
    };
  }
  return operation;
}

template <class Desc>
void probe_plan(const Rank& rank, const Operation<Desc>& operation, Desc desc, void (*spoil)(const Probe&, Desc&)) {
  shunt_context* context = rank.context();
  const Desc* given = &desc;
  shunt_plan* plan = nullptr;
  shunt_plan** result = &plan;
  const auto call = [&] {
    const shunt_status status = operation.plan(context, rank.mesh(), given, result);
    if ((status == SHUNT_OK) != (plan != nullptr)) return shunt_status{SHUNT_ERROR_INTERNAL};
    shunt_plan_destroy(std::exchange(plan, nullptr));
    return status;
  };
  const Probe probe(call);
  probe.refuses("context", context, {nullptr});
  probe.refuses("plan", result, {nullptr});
  probe.structure("desc", given);
  spoil(probe, desc);
  probe.accepts_other_sizes(given);
  expect_to_survive_failing_allocations(call);
}

template <class Desc>
void probe_query(const Rank& rank, const Operation<Desc>& operation, Desc desc, void (*spoil)(const Probe&, Desc&)) {
  const Desc* given = &desc;
  auto mesh = sized<shunt_mesh_desc>({.rank = rank.index(), .num_ranks = rank.count()});
  const shunt_mesh_desc* given_mesh = &mesh;
  auto sizes = sized<shunt_sizes>();
  shunt_sizes* result = &sizes;
  const auto call = [&] { return operation.query(given, given_mesh, result); };
  const Probe probe(call);
  probe.structure("desc", given);
  probe.structure("sizes", result);
  spoil(probe, desc);
  if (rank.mesh() != nullptr) {
    probe.optional_structure("mesh", given_mesh);
    probe.range("num_ranks", mesh.num_ranks, 1, SHUNT_MAX_RANKS);
    probe.range("rank", mesh.rank, 0, rank.count() - 1);
  }
  expect_to_survive_failing_allocations(call);

  shunt_plan* plan = nullptr;
  REQUIRE_OK(operation.plan(rank.context(), rank.mesh(), &desc, &plan));
  auto planned = sized<shunt_sizes>();
  EXPECT_OK(shunt_plan_get_sizes(plan, &planned));
  EXPECT_EQ(planned.workspace_bytes, sizes.workspace_bytes);
  EXPECT_EQ(planned.peer_bytes, sizes.peer_bytes);
  shunt_plan_destroy(plan);
}

template <class Desc>
void probe_both(const Rank& rank, const Operation<Desc>& operation, const Desc& desc,
                void (*spoil)(const Probe&, Desc&)) {
  probe_plan(rank, operation, sized(desc), spoil);
  if (operation.query) probe_query(rank, operation, sized(desc), spoil);
}

template <class Desc>
void spoil_batch(const Probe& probe, Desc& desc) {
  probe.range("max_tokens", desc.max_tokens, 1, SHUNT_MAX_TOKENS);
  probe.range("top_k", desc.top_k, 1, SHUNT_MAX_TOP_K);
  probe.range("dtype", desc.dtype, 0, SHUNT_DTYPE_F32);
}

// The valid description has 8 experts in 4 groups, of which 2 stay.
template <class Desc>
void spoil_routing(const Probe& probe, Desc& desc) {
  probe.range("num_experts", desc.num_experts, 1, SHUNT_MAX_EXPERTS);
  probe.range("scoring", desc.scoring, 0, SHUNT_SCORING_SQRT_SOFTPLUS);
  probe.range("group_ranking", desc.group_ranking, 0, SHUNT_GROUP_RANKING_BEST);
  probe.refuses("num_groups", desc.num_groups, {-1, 3, 16, INT32_MAX});
  probe.range("top_groups", desc.top_groups, 0, 4);
  probe.refuses("top_k", desc.top_k, {5, 9});
  probe.refuses("routed_scale", desc.routed_scale, {NAN, INFINITY});
}

// The valid description is in FP8, and has no expert map.
template <class Desc>
void spoil_dispatch(const Probe& probe, Desc& desc) {
  spoil_batch(probe, desc);
  probe.width("hidden", desc.hidden, 16);
  probe.range("receive_capacity", desc.receive_capacity, 0, SHUNT_MAX_ROWS);
  probe.range("num_experts", desc.num_experts, 1, SHUNT_MAX_EXPERTS);
  probe.range("num_slots", desc.num_slots, 0, SHUNT_MAX_EXPERTS);
  probe.refuses("num_slots", desc.num_slots, {desc.num_experts + 1});
  probe.range("max_replicas", desc.max_replicas, 0, SHUNT_MAX_REPLICAS);
  constexpr bool kHasWeights = std::is_same_v<Desc, shunt_moe_desc>;
  probe.range("format", desc.format, 0, kHasWeights ? kLastFormat : shunt_format{SHUNT_FORMAT_NVFP4});
  probe.range("role_split", desc.role_split, 0, SHUNT_TOGGLE_OFF);
  probe.refuses("role_split", desc.role_split, {SHUNT_TOGGLE_ON});  // no block fits the width
  probe.refuses("block_size", desc.block_size, {-32, 48, 2048, INT32_MAX});
  probe.refuses("n_trips", desc.n_trips, {-1, 7, INT32_MAX});
}

BACKEND_TEST(Arguments, GemmDesc) {
  const Rank rank(backend);
  const auto operation = local(shunt_gemm_plan, shunt_gemm_query_sizes);
  using Desc = shunt_gemm_desc;
  probe_both<Desc>(rank, operation, {.max_rows = 9, .n = 64, .k = 64, .num_groups = 3, .format = SHUNT_FORMAT_MXFP4},
                   [](const Probe& probe, Desc& desc) {
                     probe.range("max_rows", desc.max_rows, 0, SHUNT_MAX_ROWS);
                     probe.width("n is", desc.n, 8, 0);
                     probe.width("k is", desc.k, 32, 0);
                     probe.config("config", desc.config);
                     probe.range("num_groups", desc.num_groups, 1, SHUNT_MAX_EXPERTS);
                     probe.range("layout", desc.layout, 0, SHUNT_GEMM_LAYOUT_GENERAL);
                     probe.range("format", desc.format, 0, kLastFormat);
                     probe.range("c_dtype", desc.c_dtype, 0, SHUNT_DTYPE_F32);
                     probe.range("epilogue", desc.epilogue, 0, SHUNT_EPILOGUE_REDUCE);
                     const auto split = sized<shunt_gemm_config>({.split_k = 2});
                     probe.refuses("split_k", desc.config, {&split});
                   });
  probe_both<Desc>(
      rank, operation, {.max_rows = 9, .n = 8, .k = 8, .num_groups = 4, .layout = SHUNT_GEMM_LAYOUT_MASKED},
      [](const Probe& probe, Desc& desc) { probe.range("max_rows", desc.max_rows, 0, SHUNT_MAX_ROWS / 4); });
  probe_both<Desc>(rank, operation, {.num_groups = 3, .layout = SHUNT_GEMM_LAYOUT_GENERAL},
                   [](const Probe& probe, Desc& desc) {
                     probe.refuses("max_rows", desc.max_rows, {8});
                     probe.refuses("n is", desc.n, {8});
                     probe.refuses("k is", desc.k, {8});
                   });
}

BACKEND_TEST(Arguments, RouteDesc) {
  probe_both<shunt_route_desc>(
      Rank(backend), local(shunt_route_plan, shunt_route_query_sizes),
      {.max_tokens = 5, .hidden = 64, .num_experts = 8, .top_k = 2, .num_groups = 4, .top_groups = 2},
      [](const Probe& probe, shunt_route_desc& desc) {
        spoil_batch(probe, desc);
        spoil_routing(probe, desc);
        probe.width("hidden", desc.hidden, 8, 0);
      });
}

BACKEND_TEST(Arguments, QuantizeDesc) {
  probe_both<shunt_quantize_desc>(Rank(backend), local(shunt_quantize_plan),
                                  {.max_rows = 5, .width = 64, .format = SHUNT_FORMAT_NVFP4},
                                  [](const Probe& probe, shunt_quantize_desc& desc) {
                                    probe.range("max_rows", desc.max_rows, 1, SHUNT_MAX_ROWS);
                                    probe.width("width", desc.width, 32);
                                    probe.range("dtype", desc.dtype, 0, SHUNT_DTYPE_F32);
                                    probe.range("format", desc.format, 0, SHUNT_FORMAT_NVFP4);
                                  });
}

BACKEND_TEST(Arguments, DispatchDesc) {
  for (const int ranks : {1, 2}) {
    probe_both<shunt_dispatch_desc>(
        Rank(backend, 0, ranks), {shunt_dispatch_plan, shunt_dispatch_query_sizes},
        {.max_tokens = 5, .hidden = 48, .num_experts = 8, .top_k = 2, .format = SHUNT_FORMAT_FP8}, spoil_dispatch);
  }
}

BACKEND_TEST(Arguments, CombineDesc) {
  for (const int ranks : {1, 2}) {
    probe_both<shunt_combine_desc>(Rank(backend, 0, ranks), {shunt_combine_plan, shunt_combine_query_sizes},
                                   {.max_tokens = 5, .hidden = 48, .num_slots = 8, .top_k = 2},
                                   [](const Probe& probe, shunt_combine_desc& desc) {
                                     spoil_batch(probe, desc);
                                     probe.width("hidden", desc.hidden, 8);
                                     probe.range("receive_capacity", desc.receive_capacity, 0, SHUNT_MAX_ROWS);
                                     probe.range("num_slots", desc.num_slots, 1, SHUNT_MAX_EXPERTS);
                                     probe.range("row_dtype", desc.row_dtype, 0, SHUNT_DTYPE_F32);
                                   });
  }
}

void spoil_moe(const Probe& probe, shunt_moe_desc& desc) {
  spoil_dispatch(probe, desc);
  spoil_routing(probe, desc);
  probe.width("intermediate", desc.intermediate, 16);
  probe.width("shared_intermediate", desc.shared_intermediate, 16, 0);
  probe.config("gate_up_config", desc.gate_up_config);
  probe.config("down_config", desc.down_config);
  probe.range("activation", desc.activation, 0, SHUNT_ACTIVATION_RELU2);
  probe.refuses("activation_limit", desc.activation_limit, {-1.0F, NAN});
  probe.range("combine", desc.combine, 0, SHUNT_COMBINE_REDUCE);
  probe.range("token_mode", desc.token_mode, 0, SHUNT_TOKENS_REPLICATED_SCATTER);
}

BACKEND_TEST(Arguments, MoeDesc) {
  for (const auto& [ranks, mode] : {std::pair{1, SHUNT_TOKENS_SHARDED},
                                    {2, SHUNT_TOKENS_SHARDED},
                                    {2, SHUNT_TOKENS_REPLICATED},
                                    {2, SHUNT_TOKENS_REPLICATED_SCATTER}}) {
    SCOPED_TRACE(std::to_string(ranks) + " ranks, token mode " + std::to_string(mode));
    probe_both<shunt_moe_desc>(Rank(backend, 0, ranks), {shunt_moe_plan, shunt_moe_query_sizes},
                               {.max_tokens = 5,
                                .hidden = 48,
                                .intermediate = 32,
                                .num_experts = 8,
                                .top_k = 2,
                                .format = SHUNT_FORMAT_FP8,
                                .token_mode = mode,
                                .num_groups = 4,
                                .top_groups = 2},
                               spoil_moe);
  }
}

BACKEND_TEST(Arguments, LimitsHoldTogether) {
  const Rank rank(backend, 0, 2);
  auto desc = sized<shunt_moe_desc>({.max_tokens = SHUNT_MAX_TOKENS,
                                     .hidden = SHUNT_MAX_WIDTH,
                                     .intermediate = SHUNT_MAX_WIDTH,
                                     .num_experts = SHUNT_MAX_EXPERTS,
                                     .top_k = SHUNT_MAX_TOP_K});
  auto sizes = sized<shunt_sizes>();
  auto mesh = sized<shunt_mesh_desc>({.num_ranks = 2});
  EXPECT_OK(shunt_moe_query_sizes(&desc, &mesh, &sizes));
  EXPECT_GE(sizes.workspace_bytes, size_t{SHUNT_MAX_ROWS} * SHUNT_MAX_WIDTH * 2);
  mesh.num_ranks = 3;
  EXPECT_INVALID(shunt_moe_query_sizes(&desc, &mesh, &sizes), "max_tokens");

  shunt_plan* plan = nullptr;
  EXPECT_STATUS(shunt_moe_plan(rank.context(), rank.mesh(), &desc, &plan), SHUNT_ERROR_OUT_OF_MEMORY, "bytes");
  desc.max_tokens = 1;
  desc.hidden = 8;
  const Plan small(rank, shunt_moe_plan, desc);
  EXPECT_INVALID(shunt_moe_plan(Rank(backend).context(), rank.mesh(), &desc, &plan), "mesh");
}

CUDA_TEST(Arguments, GridBeyondTheBudget) {
  const Rank rank(backend, 0, 8, {.on_one_gpu = true});
  const auto config = sized<shunt_gemm_config>({.grid = gpu_sm_count() / 2});
  const auto desc = sized<shunt_gemm_desc>({.max_rows = 1, .n = 8, .k = 8, .config = &config, .num_groups = 1});
  shunt_plan* plan = nullptr;
  EXPECT_INVALID(shunt_gemm_plan(rank.context(), &desc, &plan), "config.grid");
}

}  // namespace
}  // namespace shunt::test
