// Bad arguments to the executions of the GEMM, routing and quantising.
#include "arguments/execution.h"
#include "operands/rows.h"
#include "operands/weights.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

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
  probe.refuses(is_masked ? "offsets is set" : "counts is set", is_masked ? args.offsets : args.counts,
                {sizes_argument});
  probe.refuses("problems is set", args.problems, {sizes_argument});
  probe.overlaps("overlaps", args.c, {a.view().data, b.view()->data, b.view()->bias, sizes.data()});
  if (b.view()->scales != nullptr) probe.overlaps("overlaps", args.c, {b.view()->scales});
  execution.finish(c);
}

BACKEND_TEST(Arguments, RaggedGemmOfNoRowsNeedsNoOperands) {
  const Rank rank(backend);
  const Plan plan(rank, shunt_gemm_plan,
                  sized<shunt_gemm_desc>({.max_rows = kRows, .n = 16, .k = kWidth, .num_groups = 1}));
  const DeviceArray source = zeros(rank);
  const auto b = sized<shunt_weights>({.data = source.data()});
  auto args = sized<shunt_gemm_args>({.b = &b, .offsets = source.data<int32_t>()});
  EXPECT_INVALID(shunt_gemm_execute(plan.get(), &args, nullptr, 0, rank.stream()), "a is null");
  args.has_num_rows = 1;
  EXPECT_OK(shunt_gemm_execute(plan.get(), &args, nullptr, 0, rank.stream()));
  EXPECT_OK(plan.finish());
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
  probe.refuses("c is set", args.c, {c.data()});
  probe.refuses("c_stride is set", args.c_stride, {8});
  probe.refuses("has_num_rows is set", args.has_num_rows, {1});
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

BACKEND_CASES(Arguments, Quantize, activation_format_cases()) {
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
  probe.overlaps("output", output.data, {args.input, input.data() + kWidth});
  if (output.scales != nullptr) probe.overlaps("output", output.scales, {args.input, output.data});
  execution.finish(codes);
}

}  // namespace
}  // namespace shunt::test
