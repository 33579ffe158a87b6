// Bad arguments to each execution. A refused call must write nothing, and a good one must allocate nothing.
#include "arguments/probe.h"
#include "moe/fixture.h"
#include "operands/rows.h"
#include "support/allocations.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr int64_t kRows = 4;
constexpr int64_t kWidth = 256;
constexpr size_t kArrayBytes = 1 << 16;  // enough for any operand here that is not made to measure

// One execution, whose arguments a test spoils through `probe`.
template <class Args>
class Execution {
 public:
  using Execute = std::function<shunt_status(shunt_plan*, const Args*, void*, size_t, void*)>;

  Execution(const Rank& rank, const Plan& plan, const Args& valid, Execute execute)
      : args(sized(valid)),
        probe([this] { return call(); }),
        rank_(rank),
        owner_(plan),
        execute_(std::move(execute)),
        plan_(plan.get()),
        workspace_bytes_(plan.sizes().workspace_bytes),
        scratch_(rank, workspace_bytes_ + kArrayBytes),
        workspace_(scratch_.data()) {}

  Execution(const Rank& rank, const Plan& plan, const Args& valid,
            shunt_status (*execute)(shunt_plan*, const Args*, void*))
      : Execution(rank, plan, valid, [execute](shunt_plan* on, const Args* with, void*, size_t, void* stream) {
          return execute(on, with, stream);
        }) {}

  shunt_status call() const { return execute_(plan_, given_, workspace_, workspace_bytes_, rank_.stream()); }
  void* workspace() const { return workspace_; }

  // Spoils what all executions share, checks that `output` is still dirty, and then makes good calls.
  void finish(const DeviceArray& output) {
    const Plan route(rank_, shunt_route_plan, sized<shunt_route_desc>({.max_tokens = 1, .num_experts = 1, .top_k = 1}));
    const Plan quantize(rank_, shunt_quantize_plan, sized<shunt_quantize_desc>({.max_rows = 1, .width = 8}));
    probe.refuses("plan", plan_, {nullptr, std::is_same_v<Args, shunt_route_args> ? quantize.get() : route.get()});
    probe.structure("args", given_);
    if (workspace_bytes_ > 0) {
      probe.pointer("workspace", workspace_, 256);
      probe.refuses("workspace_bytes", workspace_bytes_, {0, workspace_bytes_ - 1});
    }
    const Bytes dirty(output.size(), kDirty);
    EXPECT_TRUE(is_equal(output.read(), dirty));

    probe.accepts_other_sizes(given_);
    EXPECT_OK(owner_.finish());
    EXPECT_NE(output.read(), dirty);
    shunt_status status = SHUNT_ERROR_INTERNAL;
    EXPECT_EQ(count_allocations([&] { status = call(); }), 0);
    EXPECT_OK(status);
    EXPECT_OK(owner_.finish());
  }

  Args args;
  const Probe probe;

 private:
  const Rank& rank_;
  const Plan& owner_;
  Execute execute_;
  shunt_plan* plan_;
  const Args* given_ = &args;
  size_t workspace_bytes_;
  DeviceArray scratch_;
  void* workspace_;
};

DeviceArray zeros(const Rank& rank) { return {rank, Bytes(kArrayBytes)}; }

struct FormatCase {
  std::string name;
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_gemm_layout layout = SHUNT_GEMM_LAYOUT_RAGGED;
};

std::vector<FormatCase> format_cases() { return for_each_format<FormatCase>({{"operands"}}); }

BACKEND_CASES(Arguments, Gemm,
              for_each_format<FormatCase>({{"ragged"}, {.name = "masked", .layout = SHUNT_GEMM_LAYOUT_MASKED}})) {
  const Rank rank(backend);
  Random random;
  const bool is_masked = param.layout == SHUNT_GEMM_LAYOUT_MASKED;
  const Plan plan(
      rank, shunt_gemm_plan,
      sized<shunt_gemm_desc>(
          {.max_rows = kRows, .n = 16, .k = kWidth, .num_groups = 2, .layout = param.layout, .format = param.format}));
  const DeviceRows a(rank, Encoded(activation_format(param.format), 2 * kRows, kWidth));
  const Projection matrix = random_projection(random, param.format, 16, kWidth, true);
  const DeviceWeights b(rank, {{&matrix, &matrix}});
  const DeviceArray c(rank, kArrayBytes);
  const DeviceArray sizes(rank, std::vector{0, 1, 3});
  Execution<shunt_gemm_args> execution(rank, plan, {.a = &a.view(), .b = b.view(), .c = c.data()}, shunt_gemm_execute);
  const Probe& probe = execution.probe;
  shunt_gemm_args& args = execution.args;
  const int32_t*& sizes_argument = is_masked ? args.counts : args.offsets;
  sizes_argument = sizes.data<int32_t>();

  probe.rows("a", args.a, activation_format(param.format), kWidth);
  probe.weights("b", args.b, 16, kWidth);
  probe.pointer("c is", args.c, 16);
  probe.stride("c_stride", args.c_stride, 16, 8);
  probe.pointer(is_masked ? "counts" : "offsets", sizes_argument, 4);
  probe.range("num_rows", args.num_rows, 0, kRows);
  probe.range("expected_rows", args.expected_rows, 0, SHUNT_MAX_ROWS);
  probe.overlaps("overlaps", args.c, {a.view().data, b.view()->data, b.view()->bias, sizes.data()});
  if (b.view()->scales != nullptr) probe.overlaps("overlaps", args.c, {b.view()->scales});
  execution.finish(c);
}

BACKEND_TEST(Arguments, GeneralGemm) {
  const Rank rank(backend);
  const Plan plan(
      rank, shunt_gemm_plan,
      sized<shunt_gemm_desc>({.num_groups = 1, .layout = SHUNT_GEMM_LAYOUT_GENERAL, .format = SHUNT_FORMAT_FP8}));
  const DeviceArray source = zeros(rank);
  const DeviceArray c(rank, kArrayBytes);
  const DeviceArray problems(rank, std::vector{4, 8, 16, 1});
  const DeviceArray sources(rank, std::vector{source.data()});
  const DeviceArray results(rank, std::vector{c.data()});
  Execution<shunt_gemm_args> execution(rank, plan,
                                       {.problems = problems.data<int32_t>(),
                                        .a_pointers = sources.data<void*>(),
                                        .a_scale_pointers = sources.data<void*>(),
                                        .b_pointers = sources.data<void*>(),
                                        .b_scale_pointers = sources.data<void*>(),
                                        .c_pointers = results.data<void*>()},
                                       shunt_gemm_execute);
  const Probe& probe = execution.probe;
  shunt_gemm_args& args = execution.args;
  probe.pointer("problems", args.problems, 4);
  probe.pointer("a_pointers", args.a_pointers, 8);
  probe.pointer("a_scale_pointers", args.a_scale_pointers, 8);
  probe.pointer("b_pointers", args.b_pointers, 8);
  probe.pointer("b_scale_pointers", args.b_scale_pointers, 8);
  probe.pointer("c_pointers", args.c_pointers, 8);
  probe.optional_pointer("row_strides", args.row_strides, 8);
  probe.overlaps("workspace", args.problems, {execution.workspace()});
  execution.finish(c);
}

BACKEND_TEST(Arguments, Route) {
  const Rank rank(backend);
  const Plan plan(rank, shunt_route_plan,
                  sized<shunt_route_desc>({.max_tokens = kRows, .hidden = kWidth, .num_experts = 8, .top_k = 2}));
  const DeviceArray source = zeros(rank);
  const DeviceRouter router(rank, {.matrix = Table(8, kWidth)});
  const DeviceArray ids(rank, kArrayBytes);
  const DeviceArray weights(rank, kArrayBytes);
  Execution<shunt_route_args> execution(
      rank, plan,
      {.num_tokens = kRows, .logits = source.data(), .ids = ids.data<int32_t>(), .weights = weights.data<float>()},
      shunt_route_execute);
  const Probe& probe = execution.probe;
  shunt_route_args& args = execution.args;
  probe.range("num_tokens", args.num_tokens, 0, kRows);
  probe.pointer("logits", args.logits, 2);
  probe.stride("logits_stride", args.logits_stride, 8, 1);
  probe.range("logits_dtype", args.logits_dtype, 0, SHUNT_DTYPE_F32);
  probe.pointer("ids", args.ids, 4);
  probe.pointer("weights", args.weights, 4);
  probe.overlaps("ids", args.ids, {args.logits, args.weights, execution.workspace()});

  args.input = std::exchange(args.logits, nullptr);
  args.router = router.view();
  probe.pointer("input", args.input, 16);
  probe.stride("input_stride", args.input_stride, kWidth, 8);
  probe.router(args.router, kWidth);
  probe.overlaps("weights", args.weights, {args.input, args.router->matrix, execution.workspace()});
  execution.finish(ids);
}

BACKEND_CASES(Arguments, Quantize, format_cases()) {
  const Rank rank(backend);
  const Plan plan(rank, shunt_quantize_plan,
                  sized<shunt_quantize_desc>({.max_rows = kRows, .width = kWidth, .format = param.format}));
  const DeviceArray input = zeros(rank);
  const DeviceArray codes(rank, kArrayBytes);
  const DeviceArray scales(rank, param.format != SHUNT_FORMAT_BF16 ? kArrayBytes : 0);
  auto output = sized<shunt_rows>({.data = codes.data(), .scales = scales.data()});
  Execution<shunt_quantize_args> execution(rank, plan, {.num_rows = kRows, .input = input.data(), .output = &output},
                                           shunt_quantize_execute);
  const Probe& probe = execution.probe;
  shunt_quantize_args& args = execution.args;
  probe.range("num_rows", args.num_rows, 0, kRows);
  probe.pointer("input", args.input, 16);
  probe.stride("input_stride", args.input_stride, kWidth, 8);
  probe.rows("output", args.output, param.format, kWidth);
  probe.overlaps("output.data", output.data, {args.input, input.data() + kWidth});
  if (output.scales != nullptr) probe.overlaps("output.scales", output.scales, {args.input, output.data});
  execution.finish(codes);
}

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

BACKEND_CASES(Arguments, Dispatch, format_cases()) {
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
  probe.pointer("route_weights", args.route_weights, 4);
  probe.refuses("expert_map", args.expert_map, {args.ids});  // the plan has no replicas
  probe.optional_pointer("expert_load", args.expert_load, 8);
  probe.overlaps("output", args.output,
                 {args.input, call.input.array().data() + kWidth, args.ids, args.route_weights, weights.down->data,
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
