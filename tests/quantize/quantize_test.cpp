#include <algorithm>
#include <cmath>

#include "operands/rows.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

struct QuantizeCase {
  std::string name;
  int64_t rows = 5;
  int64_t width = 256;
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_dtype dtype = SHUNT_DTYPE_BF16;
  RowsLayout layout = RowsLayout::kDense;
  int64_t gap = 0;
  float tensor_scale = 1.0F;  // NVFP4 only
};

Encoded run(shunt_backend backend, const QuantizeCase& param, const Table& values) {
  const Rank rank(backend);
  const int64_t capacity = values.rows + 2;
  const Plan plan(rank, shunt_quantize_plan,
                  sized<shunt_quantize_desc>(
                      {.max_rows = capacity, .width = values.columns, .dtype = param.dtype, .format = param.format}));
  const DeviceMatrix input(rank, values, param.dtype, param.gap);
  const DeviceRows output(rank, param.format, capacity, values.columns, param.layout,
                          param.format == SHUNT_FORMAT_NVFP4 ? param.tensor_scale : 1.0F);
  const auto args = sized<shunt_quantize_args>(
      {.num_rows = values.rows, .input = input.data(), .input_stride = input.stride(), .output = &output.view()});
  REQUIRE_OK(shunt_quantize_execute(plan.get(), &args, rank.stream()));
  EXPECT_OK(plan.finish());
  return output.read(values.rows);
}

std::vector<QuantizeCase> shape_cases() {
  std::vector<QuantizeCase> cases = for_each_activation_format<QuantizeCase>({
      {.name = "no_rows", .rows = 0},
      {.name = "one_block", .rows = 1, .width = 32},
      {.name = "many_rows", .rows = 1500, .width = 96},
      {.name = "from_f16", .width = 2880, .dtype = SHUNT_DTYPE_F16, .tensor_scale = 0.037F},
      {.name = "from_f32", .width = 416, .dtype = SHUNT_DTYPE_F32, .tensor_scale = 0.25F},
      {.name = "padded", .rows = 33, .width = 160, .layout = RowsLayout::kPadded, .gap = 8},
      {.name = "block_major_scales", .rows = 33, .width = 288, .layout = RowsLayout::kBlockMajor},
      {.name = "width_2048", .width = 2048},
      {.name = "width_7168", .width = 7168},
      {.name = "width_40000", .rows = 2, .width = 40000},
  });
  cases.push_back({.name = "bf16_width_8", .width = 8, .dtype = SHUNT_DTYPE_F32});
  for (const shunt_format format : {SHUNT_FORMAT_FP8, SHUNT_FORMAT_MXFP8}) {
    for (const int64_t width : {16, 144}) {
      cases.push_back(
          {.name = format_name(format) + "_width_" + std::to_string(width), .width = width, .format = format});
    }
  }
  return cases;
}

// Magnitudes change from row to row and every 8 columns, so that a maximum over the wrong elements shows.
BACKEND_CASES(Quantize, GivesTheExactBytes, shape_cases()) {
  Random random;
  Table values = random.table(param.rows, param.width, SHUNT_DTYPE_F32);
  for (size_t first = 0; first < values.values.size(); first += 8) {
    const double factor = std::exp2(random.uniform(-3, 3) - static_cast<double>(first / param.width % 4 * 5));
    for (size_t at = first; at < first + 8; ++at) values.values[at] *= factor;
  }
  values = rounded(values, param.dtype);
  EXPECT_TRUE(encodes(run(backend, param, values), values));
}

std::vector<QuantizeCase> format_cases() {
  return for_each_activation_format<QuantizeCase>(
      {{.name = "from_bf16"}, {.name = "from_f32", .dtype = SHUNT_DTYPE_F32}});
}

// Every code, every tie between two codes, and the inputs next to each tie. The type's largest value in each 16 columns
// makes every scale 1.
BACKEND_CASES(Quantize, RoundsToEveryCode, format_cases()) {
  const FloatType type = code_type(param.format);
  const FloatType source = type_of(param.dtype);
  std::vector<std::vector<double>> rows;
  for (uint32_t code = 0; code < type.encode(type.largest()); code += param.format == SHUNT_FORMAT_BF16 ? 61 : 1) {
    const uint32_t tie = source.encode((type.decode(code) + type.decode(code + 1)) / 2);
    std::vector<double>& row = rows.emplace_back(32, type.largest());
    const double values[] = {type.decode(code), source.decode(std::max(tie, 1U) - 1), source.decode(tie),
                             source.decode(tie + 1)};
    for (int at = 0; at < 4; ++at) {
      row[at] = values[at];
      row[31 - at] = -values[at];
    }
  }
  const Table values(rows);
  const Encoded got = run(backend, param, values);
  EXPECT_TRUE(is_equal(got.scale_table(), Table(got.rows, got.blocks(), 1.0)));
  EXPECT_TRUE(encodes(got, values));
}

// A block's largest magnitude at, just below and just above each power of two times the largest code.
BACKEND_CASES(Quantize, ChoosesEveryScale, format_cases()) {
  const FloatType source = type_of(param.dtype);
  const double largest = param.format == SHUNT_FORMAT_BF16 ? 1.0 : code_type(param.format).largest();
  std::vector<std::vector<double>> rows;
  for (int exponent = -120; exponent <= 118; ++exponent) {
    for (const int step : {-1, 0, 1}) {
      const double value = source.decode(source.encode(std::ldexp(largest, exponent)) + step);
      rows.emplace_back(32, value / 4)[rows.size() % 32] = -value;
    }
  }
  const Table values = rounded(rows, param.dtype);
  EXPECT_TRUE(encodes(run(backend, param, values), values));
}

// The contract's example. The scale is 0.875, and 10.9375 / 0.875 is exactly 12.5, which would round to 12. But the F32
// reciprocal of 0.875 is a little too large, so the product lies above the tie.
BACKEND_TEST(Quantize, MultipliesByTheRoundedReciprocal) {
  Table values(1, 128, 0.0);
  values[0][0] = 392.0;
  values[0][1] = 10.9375;
  values[0][2] = -10.9375;
  Table expected = values;
  expected[0][1] = 13 * 0.875;
  expected[0][2] = -13 * 0.875;
  const Encoded got = run(backend, {.format = SHUNT_FORMAT_FP8}, values);
  EXPECT_EQ(got.scale(0, 0), 0.875);
  EXPECT_TRUE(is_equal(got.decode(), expected));
}

BACKEND_CASES(Quantize, ZeroBlock, format_cases()) {
  const Table values =
      rounded(Table({std::vector(128, 0.0), std::vector(128, 1e-38), std::vector(128, 3e38)}), param.dtype);
  const Encoded got = run(backend, param, values);
  const auto is_finite = [](double value) { return std::isfinite(value); };
  EXPECT_TRUE(std::ranges::all_of(got.scale_table().values, is_finite));
  EXPECT_TRUE(std::ranges::all_of(got.decode().values, is_finite));
  EXPECT_TRUE(is_equal(got.decode().slice(0, 1), Table(1, 128, 0.0)));
  EXPECT_TRUE(encodes(got, values));
}

BACKEND_CASES(Quantize, NanStaysInItsBlock, format_cases()) {
  Table values = Random().table(3, 256, param.dtype);
  const Table clean = run(backend, param, values).decode();
  values[1][130] = NAN;
  const Encoded got = run(backend, param, values);
  Table tolerance(3, 256);
  std::fill_n(&tolerance[1][128], got.block(), INFINITY);
  EXPECT_TRUE(is_close(got.decode(), clean, tolerance));
  EXPECT_TRUE(std::isnan(got.decode()[1][130]) || code_type(param.format).top == FloatType::Top::kFinite);
}

BACKEND_TEST(Quantize, RefusesFormatsForWeightsOnly) {
  const Rank rank(backend);
  for (const shunt_format format : {SHUNT_FORMAT_FP8_ROW, SHUNT_FORMAT_INT4_G32, SHUNT_FORMAT_INT4_G128}) {
    shunt_plan* plan = nullptr;
    const auto quantize = sized<shunt_quantize_desc>({.max_rows = 1, .width = 128, .format = format});
    EXPECT_INVALID(shunt_quantize_plan(rank.context(), &quantize, &plan), "for weights only");
    const auto dispatch =
        sized<shunt_dispatch_desc>({.max_tokens = 1, .hidden = 128, .num_experts = 1, .top_k = 1, .format = format});
    EXPECT_INVALID(shunt_dispatch_plan(rank.context(), nullptr, &dispatch, &plan), "for weights only");
  }
}

}  // namespace
}  // namespace shunt::test
