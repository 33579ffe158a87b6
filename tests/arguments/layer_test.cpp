// Bad arguments to the executions of dispatch, combine and the layer.
#include "arguments/execution.h"
#include "moe/fixture.h"
#include "operands/rows.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

// A RECEIVE needs a SEND before it, and after a SEND nothing else will do.
template <class Args>
void probe_phases(Execution<Args>& execution) {
  shunt_phase& phase = execution.args.phase;
  execution.probe.range("phase", phase, 0, SHUNT_PHASE_RECEIVE);
  execution.probe.refuses("phase", phase, {SHUNT_PHASE_RECEIVE});
  phase = SHUNT_PHASE_SEND;
  EXPECT_OK(execution.call());
  phase = SHUNT_PHASE_RECEIVE;
  execution.probe.refuses("phase", phase, {SHUNT_PHASE_SEND, SHUNT_PHASE_BOTH});
  EXPECT_OK(execution.call());
}

BACKEND_TEST(Arguments, Nvfp4SenderWithNoSlotNeedsTheTensorScale) {
  const Rank rank(backend, 1, 2);
  const Plan plan(rank, shunt_dispatch_plan,
                  sized<shunt_dispatch_desc>(
                      {.max_tokens = 1, .hidden = 32, .num_experts = 1, .top_k = 1, .format = SHUNT_FORMAT_NVFP4}));
  const DeviceArray workspace(rank, plan.sizes().workspace_bytes);
  const auto args = sized<shunt_dispatch_args>({.num_tokens = 1});
  EXPECT_INVALID(shunt_dispatch_execute(plan.get(), &args, workspace.data(), workspace.size(), rank.stream()),
                 "tensor_scale");
}

BACKEND_CASES(Arguments, Dispatch, activation_format_cases()) {
  const Rank rank(backend);
  const Plan plan(rank, shunt_dispatch_plan,
                  sized<shunt_dispatch_desc>({.max_tokens = kRows,
                                              .hidden = kWidth,
                                              .num_experts = 8,
                                              .top_k = 2,
                                              .max_replicas = 1,
                                              .format = param.format}));
  const DeviceArray source = zeros(rank);
  const DeviceArray ids = zeros(rank);
  const DeviceArray map = zeros(rank);
  const DeviceRows rows(rank, param.format, 2 * kRows, kWidth);
  const DeviceArray offsets(rank, kArrayBytes);
  const DeviceArray origins(rank, kArrayBytes);
  const DeviceArray routes(rank, kArrayBytes);
  Execution<shunt_dispatch_args> execution(rank, plan,
                                           {.num_tokens = kRows,
                                            .input = source.data(),
                                            .ids = ids.data<int32_t>(),
                                            .expert_map = map.data<int32_t>(),
                                            .rows = &rows.view(),
                                            .offsets = offsets.data<int32_t>(),
                                            .origins = origins.data<int32_t>(),
                                            .routes = routes.data<int32_t>()},
                                           shunt_dispatch_execute);
  const Probe& probe = execution.probe;
  shunt_dispatch_args& args = execution.args;
  probe.range("num_tokens", args.num_tokens, 0, kRows);
  probe.pointer("input", args.input, 16);
  probe.stride("input_stride", args.input_stride, kWidth, 8);
  probe.pointer("ids", args.ids, 4);
  probe.pointer("expert_map", args.expert_map, 4);
  probe.optional_pointer("expert_load", args.expert_load, 8);
  probe.rows("rows", args.rows, param.format, kWidth);
  probe.pointer("offsets", args.offsets, 4);
  probe.pointer("origins", args.origins, 4);
  probe.pointer("routes", args.routes, 4);
  probe.overlaps("routes", args.routes,
                 {args.input, args.ids, args.expert_map, args.offsets, args.origins, execution.workspace()});
  probe.overlaps("expert_load", args.expert_load, {args.ids, rows.view().data});
  probe.overlaps("input", args.input, {rows.view().data, execution.workspace()});
  execution.finish(offsets);
  probe_phases(execution);
}

BACKEND_TEST(Arguments, Combine) {
  const Rank rank(backend);
  const Plan plan(rank, shunt_combine_plan,
                  sized<shunt_combine_desc>({.max_tokens = kRows, .hidden = kWidth, .num_slots = 8, .top_k = 2}));
  const DeviceArray inputs[] = {zeros(rank), zeros(rank), zeros(rank), zeros(rank), zeros(rank)};
  const DeviceArray output(rank, kArrayBytes);
  Execution<shunt_combine_args> execution(rank, plan,
                                          {.num_tokens = kRows,
                                           .rows = inputs[0].data(),
                                           .offsets = inputs[1].data<int32_t>(),
                                           .origins = inputs[2].data<int32_t>(),
                                           .routes = inputs[3].data<int32_t>(),
                                           .weights = inputs[4].data<float>(),
                                           .output = output.data()},
                                          shunt_combine_execute);
  const Probe& probe = execution.probe;
  shunt_combine_args& args = execution.args;
  probe.range("num_tokens", args.num_tokens, 0, kRows);
  probe.pointer("rows", args.rows, 16);
  probe.stride("row_stride", args.row_stride, kWidth, 8);
  probe.pointer("offsets", args.offsets, 4);
  probe.pointer("origins", args.origins, 4);
  probe.pointer("routes", args.routes, 4);
  probe.pointer("weights", args.weights, 4);
  probe.pointer("output", args.output, 16);
  probe.stride("output_stride", args.output_stride, kWidth, 8);
  probe.overlaps("output", args.output, {args.rows, args.offsets, args.origins, args.routes, args.weights});
  execution.finish(output);
  probe_phases(execution);
}

BACKEND_CASES(Arguments, Moe, format_cases()) {
  const Rank rank(backend);
  Random random;
  const Expert expert = random_expert(random, param.format, kWidth, kWidth, true);
  const MoeRank moe(rank, {.desc = {.max_tokens = kRows,
                                    .hidden = kWidth,
                                    .intermediate = kWidth,
                                    .shared_intermediate = kWidth,
                                    .num_experts = 2,
                                    .top_k = 2,
                                    .format = param.format},
                           .experts = {expert, expert},
                           .shared = expert,
                           .router = {.matrix = Table(2, kWidth)}});
  const MoeCall call(moe, {Table(kRows, kWidth), Ids(2 * kRows), Table(kRows, 2), Table(kRows, 2)});
  Execution<shunt_moe_args> execution(rank, moe.plan(), call.args, shunt_moe_execute);
  const Probe& probe = execution.probe;
  shunt_moe_args& args = execution.args;
  shunt_moe_weights weights = moe.weights();
  args.weights = &weights;

  probe.range("num_tokens", args.num_tokens, 0, kRows);
  probe.pointer("input", args.input, 16);
  probe.stride("input_stride", args.input_stride, kWidth, 8);
  probe.pointer("output", args.output, 16);
  probe.stride("output_stride", args.output_stride, kWidth, 8);
  probe.structure("weights", args.weights);
  probe.weights("weights.gate", weights.gate, kWidth, kWidth);
  probe.weights("weights.up", weights.up, kWidth, kWidth);
  probe.weights("weights.down", weights.down, kWidth, kWidth);
  probe.weights("weights.shared_gate", weights.shared_gate, kWidth, kWidth);
  probe.weights("weights.shared_up", weights.shared_up, kWidth, kWidth);
  probe.weights("weights.shared_down", weights.shared_down, kWidth, kWidth);
  probe.pointer("ids", args.ids, 4);
  probe.optional_pointer("route_weights", args.route_weights, 4);
  probe.refuses("expert_map", args.expert_map, {args.ids});  // the plan has no replicas
  probe.optional_pointer("expert_load", args.expert_load, 8);
  probe.overlaps("output", args.output,
                 {call.input.array().data() + kWidth, args.ids, args.route_weights, weights.down->data,
                  weights.up->bias, weights.shared_up->data, execution.workspace()});
  probe.overlaps("workspace", args.input, {execution.workspace()});
  probe.overlaps("expert_load", args.expert_load, {args.input, args.output, execution.workspace()});

  args.ids = nullptr;
  args.route_weights = nullptr;
  probe.optional_pointer("logits", args.logits, 4);
  probe.stride("logits_stride", args.logits_stride, 2, 1);
  probe.range("logits_dtype", args.logits_dtype, 0, SHUNT_DTYPE_F32);
  args.logits = nullptr;
  probe.router(weights.router, kWidth);
  execution.finish(call.output.array());
}

BACKEND_TEST(Arguments, ExecutingAmongRanksAllocatesNothing) {
  const Model model = fixture_model();
  const Layer layer(backend, 2, model);
  const std::vector<MoeCall> calls = layer.prepare(std::vector(2, fixture_batch(model, 3, {0, 3})));
  const auto execute = [&] {
    for (const MoeCall& call : calls) call.execute();
  };
  EXPECT_EQ(count_allocations(execute), 0);
  layer.finish();
  EXPECT_TRUE(has_rows(calls[0].output.read(), {2.5}));
}

BACKEND_TEST(Arguments, ExecutingBeforeConnecting) {
  const Ranks ranks(backend, 2);
  const Model model = fixture_model();
  const MoeRank members[] = {{ranks[0], model}, {ranks[1], model}};
  const MoeCall calls[] = {{members[0], fixture_batch(model, 3, {0, 3})}, {members[1], Batch()}};
  EXPECT_INVALID(members[0].try_execute(calls[0].args), "connect");
  ranks.connect();
  for (const MoeCall& call : calls) call.execute();
  for (const MoeRank& member : members) EXPECT_OK(member.plan().finish());
  EXPECT_TRUE(has_rows(calls[0].output.read(), {2.5}));
}

BACKEND_TEST(Arguments, QuestionsToAPlan) {
  const Rank rank(backend);
  const Plan gemm(rank, shunt_gemm_plan, sized<shunt_gemm_desc>({.max_rows = 1, .n = 8, .k = 8, .num_groups = 1}));
  const Plan moe(rank, shunt_moe_plan, sized(fixture_model().desc));
  auto config = sized<shunt_gemm_config>();
  auto sizes = sized<shunt_sizes>();
  auto roles = sized<shunt_role_split_desc>();
  EXPECT_INVALID(shunt_plan_poll(nullptr), "plan");
  EXPECT_INVALID(shunt_plan_get_sizes(nullptr, &sizes), "plan");
  EXPECT_INVALID(shunt_plan_get_sizes(gemm.get(), nullptr), "sizes");
  EXPECT_INVALID(shunt_plan_get_role_split(nullptr, &roles), "plan");
  EXPECT_INVALID(shunt_plan_get_role_split(gemm.get(), &roles), "plan");
  EXPECT_INVALID(shunt_plan_get_role_split(moe.get(), nullptr), "desc");
  EXPECT_INVALID(shunt_gemm_get_config(moe.get(), 0, &config), "plan");
  EXPECT_INVALID(shunt_gemm_get_config(gemm.get(), -1, &config), "expected_rows");
  EXPECT_INVALID(shunt_gemm_get_config(gemm.get(), 0, nullptr), "config");
  EXPECT_INVALID(shunt_moe_get_config(gemm.get(), 1, &config, &config), "plan");
  EXPECT_INVALID(shunt_moe_get_config(moe.get(), 17, &config, &config), "num_tokens");
  EXPECT_INVALID(shunt_moe_get_config(moe.get(), 1, nullptr, &config), "gate_up");
  EXPECT_INVALID(shunt_moe_get_config(moe.get(), 1, &config, nullptr), "down");
  shunt_plan_destroy(nullptr);

  // A caller built against a shorter struct gets only what it has room for.
  sizes = {.struct_size = offsetof(shunt_sizes, peer_bytes), .peer_bytes = 77};
  EXPECT_OK(shunt_plan_get_sizes(moe.get(), &sizes));
  EXPECT_EQ(sizes.workspace_bytes, moe.sizes().workspace_bytes);
  EXPECT_EQ(sizes.peer_bytes, 77U);
}

}  // namespace
}  // namespace shunt::test
