// The ragged and masked layouts.
#include <cmath>

#include "gemm/grouped_gemm.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_gemm_layout kMasked = SHUNT_GEMM_LAYOUT_MASKED;
constexpr shunt_epilogue kReduce = SHUNT_EPILOGUE_REDUCE;

std::vector<GemmCase> shape_cases() {
  const std::vector<int32_t> heights{0,  1,  15, 16, 17, 31,  32,  33,  48,  49, 0,
                                     64, 65, 80, 81, 97, 112, 127, 128, 129, 300};
  const std::vector<int32_t> few{3, 0, 130, 20};
  std::vector<int32_t> many(SHUNT_MAX_EXPERTS);
  for (size_t group = 0; group < many.size(); group += 39) many[group] = 1 + group % 5;
  std::vector<GemmCase> cases = for_each_format<GemmCase>({
      {.name = "one_tile", .sizes = {16}, .n = 256, .c_dtype = SHUNT_DTYPE_F32, .spare_rows = 0},
      {.name = "one_element_row", .sizes = {1}, .n = 8, .k = 32, .spare_rows = 0},
      {.name = "every_height", .sizes = heights, .n = 136, .k = 160, .config = {.tile_m = 128}},
      {.name = "wide", .sizes = {5, 40}, .n = 1160, .k = 96},
      {.name = "deep", .sizes = {5, 18}, .n = 136, .k = 2880, .c_dtype = SHUNT_DTYPE_F32},
      {.name = "k_is_zero", .sizes = few, .n = 264, .k = 0},
      {.name = "k_is_zero_with_bias", .sizes = few, .k = 0, .has_bias = true},
      {.name = "k_is_zero_reduce", .sizes = few, .k = 0, .epilogue = kReduce},
      {.name = "all_empty", .sizes = {0, 0, 0}},
      {.name = "most_groups", .sizes = many, .n = 8, .k = 32},
      {.name = "late_start", .sizes = few, .first_row = 7},
      {.name = "low_hint", .sizes = few, .n = 264, .expected_rows = 1},
      {.name = "much_spare", .sizes = {2, 1}, .spare_rows = 3000},
      {.name = "padded",
       .sizes = few,
       .n = 264,
       .k = 288,
       .has_bias = true,
       .a_layout = RowsLayout::kPadded,
       .packing = Packing::kPadded,
       .c_gap = 24},
      {.name = "block_major_scales", .sizes = few, .k = 416, .a_layout = RowsLayout::kBlockMajor},
      {.name = "masked", .sizes = {0, 1, 17, 140, 64}, .n = 264, .k = 160, .layout = kMasked, .has_bias = true},
      {.name = "masked_full", .sizes = {37, 37, 2}, .layout = kMasked, .spare_rows = 0},
      {.name = "masked_reduce",
       .sizes = few,
       .k = 288,
       .layout = kMasked,
       .epilogue = kReduce,
       .a_layout = RowsLayout::kBlockMajor,
       .c_gap = 8},
  });
  cases.push_back({.name = "bf16_narrowest", .sizes = few, .n = 8, .k = 8});
  cases.push_back({.name = "bf16_k_72", .sizes = few, .n = 72, .k = 72});
  for (const shunt_format format : {SHUNT_FORMAT_FP8, SHUNT_FORMAT_MXFP8, SHUNT_FORMAT_FP8_ROW}) {
    cases.push_back({.name = format_name(format) + "_narrowest", .sizes = few, .n = 8, .k = 16, .format = format});
    cases.push_back({.name = format_name(format) + "_k_144", .sizes = few, .n = 72, .k = 144, .format = format});
  }
  // Tall tiles read dense row scales in pairs, and others one by one.
  for (const Packing packing : {Packing::kDense, Packing::kPadded}) {
    cases.push_back({.name = packing == Packing::kDense ? "fp8_row_tall_dense" : "fp8_row_tall_padded",
                     .sizes = {128, 100},
                     .n = 392,
                     .format = SHUNT_FORMAT_FP8_ROW,
                     .has_bias = true,
                     .packing = packing});
  }
  return cases;
}

std::vector<GemmCase> epilogue_cases() {
  std::vector<GemmCase> shapes;
  for (const shunt_dtype dtype : kDtypes) {
    const GemmCase shape{.sizes = {33, 1, 0, 128, 70}, .n = 328, .k = 96, .c_dtype = dtype, .has_bias = true};
    shapes.push_back(shape);
    shapes.back().name = "store_to_" + dtype_name(dtype);
    shapes.push_back(shape);
    shapes.back().name = "reduce_to_" + dtype_name(dtype);
    shapes.back().epilogue = kReduce;
  }
  return for_each_format(shapes);
}

std::vector<GemmCase> override_cases() {
  const std::vector<int32_t> sizes{150, 0, 1, 47};
  std::vector<GemmCase> shapes{
      {.name = "one_block", .sizes = sizes, .n = 520, .k = 160, .config = {.cta_group = 1, .grid = 1}},
      {.name = "pair", .sizes = sizes, .n = 512, .k = 288, .config = {.tile_m = 128, .cta_group = 2}},
      {.name = "pair_half_idle", .sizes = sizes, .n = 520, .config = {.tile_m = 48, .cta_group = 2, .grid = 2}},
      {.name = "pair_masked_reduce",
       .sizes = sizes,
       .n = 264,
       .layout = kMasked,
       .epilogue = kReduce,
       .config = {.cta_group = 2}},
      // The upper tile of each pair takes one chunk more to leave than the lower: in 16 bits, then in F32.
      {.name = "pair_unequal", .sizes = {144, 290}, .n = 520, .config = {.tile_m = 80, .cta_group = 2, .grid = 2}},
      {.name = "pair_unequal_f32",
       .sizes = {80, 170},
       .n = 264,
       .c_dtype = SHUNT_DTYPE_F32,
       .config = {.tile_m = 48, .cta_group = 2, .grid = 2}},
      {.name = "two_stages_tall_f32",
       .sizes = {128, 97, 65, 33, 250},
       .n = 264,
       .c_dtype = SHUNT_DTYPE_F32,
       .config = {.tile_m = 128, .pipeline_stages = 2, .grid = 2}},
      {.name = "deep_parts",
       .sizes = {1, 8, 9, 16, 17},
       .n = 136,
       .k = 3488,
       .c_dtype = SHUNT_DTYPE_F32,
       .epilogue = kReduce,
       .config = {.split_k = 3, .grid = 2}},
      {.name = "two_stages", .sizes = sizes, .k = 672, .config = {.pipeline_stages = 2, .grid = 2}},
      {.name = "three_stages", .sizes = sizes, .k = 544, .config = {.pipeline_stages = 3, .grid = 2}},
      {.name = "band", .sizes = sizes, .n = 520, .k = 64, .config = {.tile_m = 16, .band = 3, .grid = 2}},
      {.name = "split_k",
       .sizes = sizes,
       .k = 928,
       .c_dtype = SHUNT_DTYPE_F32,
       .epilogue = kReduce,
       .has_bias = true,
       .config = {.split_k = 3}},
      {.name = "split_k_pair",
       .sizes = {20, 3},
       .n = 520,
       .k = 512,
       .epilogue = kReduce,
       .config = {.cta_group = 2, .split_k = 2}},
      {.name = "split_k_beyond_k",
       .sizes = sizes,
       .c_dtype = SHUNT_DTYPE_F32,
       .epilogue = kReduce,
       .has_bias = true,
       .config = {.split_k = 4}},
  };
  for (int32_t tile_m = 16; tile_m <= 128; tile_m += 16) {
    shapes.push_back({.name = "tile_m_" + std::to_string(tile_m),
                      .sizes = {tile_m + 1, tile_m - 1},
                      .n = 264,
                      .k = 160,
                      .config = {.tile_m = tile_m, .cta_group = 1}});
  }
  return for_each_format(shapes);
}

shunt_gemm_config run_and_check(shunt_backend backend, const GemmCase& param) {
  const Rank rank(backend);
  const GroupedGemm gemm(rank, param);
  gemm.execute();
  EXPECT_OK(gemm.plan().finish());
  gemm.check();
  return gemm.config();
}

EXEMPT_TEST(Gemm, Shape, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Gemm, Shape, shape_cases()) { run_and_check(backend, param); }

EXEMPT_TEST(Gemm, Epilogue, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(Gemm, Epilogue, epilogue_cases()) { run_and_check(backend, param); }

EXEMPT_TEST(Gemm, Override, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Gemm, Override, override_cases()) {
  shunt_gemm_config used = run_and_check(backend, param);
  // With scales, the portable path's tiles end at 80 rows for FP8, and at 64 for the others.
  const int32_t tallest = param.format == SHUNT_FORMAT_FP8 || param.format == SHUNT_FORMAT_FP8_ROW ? 80 : 64;
  if (runs_portable() && param.format != SHUNT_FORMAT_BF16 && param.config.tile_m > tallest) {
    EXPECT_EQ(used.tile_m, tallest) << describe(used);
    used.tile_m = param.config.tile_m;
  }
  for (const auto field :
       {&shunt_gemm_config::tile_m, &shunt_gemm_config::cta_group, &shunt_gemm_config::pipeline_stages,
        &shunt_gemm_config::split_k, &shunt_gemm_config::band, &shunt_gemm_config::grid}) {
    EXPECT_TRUE(param.config.*field == 0 || used.*field == param.config.*field) << describe(used);
  }
}

// Enough tiles for every block of a whole GPU to take several, and to wrap its pipeline many times.
CUDA_CASES(
    Gemm, ManyWaves,
    for_each_format<GemmCase>({
        {.name = "single", .sizes = std::vector(16, 100), .n = 776, .k = 160, .config = {.tile_m = 16, .cta_group = 1}},
        {.name = "pair", .sizes = std::vector(16, 100), .n = 776, .k = 160, .config = {.tile_m = 16, .cta_group = 2}},
        {.name = "tall_pair", .sizes = std::vector(40, 370), .n = 1024, .k = 64, .config = {.cta_group = 2}},
    })) {
  run_and_check(backend, param);
}

std::vector<GemmCase> layout_cases() {
  return for_each_format<GemmCase>({{.name = "ragged", .sizes = {20, 150, 10}, .n = 136},
                                    {.name = "masked", .sizes = {20, 150, 10}, .n = 136, .layout = kMasked}});
}

EXEMPT_TEST(Gemm, OneGraphServesAllSizes, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(Gemm, OneGraphServesAllSizes, layout_cases()) {
  const Rank rank(backend);
  GroupedGemm gemm(rank, param);
  const Graph graph = rank.capture([&] { gemm.execute(); });
  for (const auto& sizes : std::vector<std::vector<int32_t>>{{1, 0, 140}, {0, 0, 0}, {130, 17, 33}}) {
    gemm.prepare(sizes);
    rank.launch(graph);
    EXPECT_OK(gemm.plan().finish());
    gemm.check();
  }
}

struct BadSizes {
  std::string name;
  shunt_gemm_layout layout;
  std::vector<int32_t> raw;
  std::vector<int32_t> computed;
  const char* culprit;
};

// A and C hold 35 rows if ragged, and 15 a group if masked.
std::vector<BadSizes> bad_sizes() {
  return {
      {"falling_offset", SHUNT_GEMM_LAYOUT_RAGGED, {0, 10, 20, 15}, {10, 10, 0}, "group 2"},
      {"offset_past_the_end", SHUNT_GEMM_LAYOUT_RAGGED, {0, 10, 20, 36}, {10, 10, 0}, "group 2"},
      {"huge_offset", SHUNT_GEMM_LAYOUT_RAGGED, {0, 10, 20, INT32_MAX}, {10, 10, 0}, "group 2"},
      {"negative_offset", SHUNT_GEMM_LAYOUT_RAGGED, {-5, 0, 10, 20}, {0, 10, 10}, "group 0"},
      {"negative_count", kMasked, {10, -1, 10}, {10, 0, 10}, "group 1"},
      {"count_past_the_end", kMasked, {10, 16, 10}, {10, 0, 10}, "group 1"},
  };
}

BACKEND_CASES(Gemm, ReportsAndSkipsABadGroup, bad_sizes()) {
  const Rank rank(backend);
  GroupedGemm gemm(rank, {.sizes = {10, 10, 10}, .layout = param.layout});
  gemm.prepare(param.computed);
  gemm.overwrite_sizes(param.raw);
  gemm.execute();
  EXPECT_STATUS(gemm.plan().finish(), SHUNT_ERROR_BAD_INPUT, param.culprit);
  gemm.check();

  gemm.prepare({10, 10, 10});
  gemm.execute();
  EXPECT_OK(gemm.plan().finish());
  gemm.check();
}

// One FP8 GEMM whose codes are all 1, with an F32 result. `b_scales` holds for every group.
Table multiply_ones(shunt_backend backend, const std::vector<int32_t>& offsets, const Table& a_scales,
                    const Table& b_scales, RowsLayout layout) {
  const auto ones = [](int64_t rows, const Table& scales, Encoded::Role role) {
    Encoded matrix(SHUNT_FORMAT_FP8, rows, scales.columns * 128, role);
    matrix.codes.assign(matrix.codes.size(), kE4m3.encode(1.0));
    matrix.scales = to_bytes(scales, SHUNT_DTYPE_F32);
    return matrix;
  };
  const Projection matrix{ones(b_scales.rows * 128, b_scales, Encoded::Role::kWeights)};
  return multiply_groups(backend, ones(a_scales.rows, a_scales, Encoded::Role::kRows), matrix, offsets, layout);
}

BACKEND_TEST(Gemm, EmptyGroups) {
  const auto run = [&](const std::vector<int32_t>& offsets) {
    return multiply_ones(backend, offsets, Table(4, 1, 1.0), Table(1, 1, 1.0), RowsLayout::kDense);
  };
  EXPECT_TRUE(is_equal(run({0, 0, 3, 3, 4}), Table(4, 128, 128.0)));
  EXPECT_TRUE(is_equal(run({0, 0, 0, 0, 0}), Table(4, 128, NAN)));
}

BACKEND_TEST(Gemm, ScaleLayout) {
  const double first_half[] = {640, 1408, 2176};
  Table expected(3, 256);
  for (int at = 0; at < 3 * 256; ++at) expected.values[at] = first_half[at / 256] * (at % 256 < 128 ? 1 : 4);
  for (const RowsLayout layout : {RowsLayout::kDense, RowsLayout::kPadded, RowsLayout::kBlockMajor}) {
    EXPECT_TRUE(is_equal(
        multiply_ones(backend, {0, 3}, Table({{1, 2}, {3, 4}, {5, 6}}), Table({{1, 2}, {4, 8}}), layout), expected))
        << "layout " << static_cast<int>(layout);
  }
}

}  // namespace
}  // namespace shunt::test
