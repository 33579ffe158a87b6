// INT4 weights: how each one is rounded, and the ways to their scales and zero points.
#include <algorithm>
#include <cmath>

#include "gemm/grouped_gemm.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

struct Int4Case {
  std::string name;
  shunt_format format;
  Int4Storage storage;
  double top_exponent = 100;  // of BF16 scales
};

std::vector<Int4Case> int4_cases() {
  std::vector<Int4Case> cases;
  for (const shunt_format format : kInt4Formats) {
    for (const shunt_dtype dtype : {SHUNT_DTYPE_BF16, SHUNT_DTYPE_F16}) {
      const std::string name = format_name(format) + "_" + dtype_name(dtype);
      cases.push_back({name + "_symmetric", format, {dtype, false}});
      cases.push_back({name + "_zero_points", format, {dtype, true}});
    }
  }
  cases.push_back({"int4_g32_packed_bf16_symmetric", SHUNT_FORMAT_INT4_G32_PACKED, {SHUNT_DTYPE_BF16, false}});
  cases.push_back({"int4_g128_packed_f16_zero_points", SHUNT_FORMAT_INT4_G128_PACKED, {SHUNT_DTYPE_F16, true}});
  return cases;
}

// A warp widens in fewer instructions if all its scales are BF16 below 2^-5, with no zero points.
std::vector<Int4Case> rounding_cases() {
  std::vector<Int4Case> cases = int4_cases();
  for (const shunt_format format : {SHUNT_FORMAT_INT4_G32, SHUNT_FORMAT_INT4_G64_PACKED}) {
    cases.push_back({format_name(format) + "_small_scales", format, {SHUNT_DTYPE_BF16, false}, -5.01});
    cases.push_back({format_name(format) + "_nearly_all_small", format, {SHUNT_DTYPE_BF16, false}, -4.5});
  }
  return cases;
}

// Every group has all 16 codes. The scales have both signs and all of F16's exponents; those in BF16 start at 2^-100.
// A few are 0.
Encoded all_codes_under_many_scales(const Int4Case& param, int64_t n, int64_t k) {
  Random random;
  Encoded b(param.format, n, k, Encoded::Role::kWeights);
  b.scale_dtype = param.storage.scale_dtype;
  const bool is_f16 = b.scale_dtype == SHUNT_DTYPE_F16;
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t column = 0; column < k; ++column) b.set_code(row, column, (row + 3 * column + column / 16) % 16);
    for (int64_t block = 0; block < b.blocks(); ++block) {
      const double magnitude = std::exp2(is_f16 ? random.uniform(-24, 15.9) : random.uniform(-100, param.top_exponent));
      b.set_scale(row, block, row == block ? 0.0 : random.next() % 2 == 0 ? magnitude : -magnitude);
      if (param.storage.has_zero_points) b.zero_points.push_back(random.next() % 16);
    }
  }
  return b;
}

// Times the identity, the weights come out as the tensor cores got them. The height of a group decides the mainloop.
EXEMPT_TEST(Gemm, RoundsAnInt4WeightOnce, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Gemm, RoundsAnInt4WeightOnce, rounding_cases()) {
  constexpr int32_t kN = 136;
  constexpr int32_t kK = 288;
  const Projection weights{all_codes_under_many_scales(param, kN, kK)};
  const Table decoded = weights.matrix.decode();
  Table exact(kK, kN);
  for (int at = 0; at < kK * kN; ++at) exact.values[at] = decoded[at % kN][at / kN];
  Table bound = exact;
  for (double& value : bound.values) value = std::abs(value) * 0x1p-8;

  const Encoded identity = diagonal(SHUNT_FORMAT_BF16, kK, kK, 1.0);
  for (const int32_t height : {8, 16, 96}) {
    SCOPED_TRACE("groups of " + std::to_string(height) + " rows");
    std::vector<int32_t> offsets;
    for (int32_t row = 0; row <= kK; row += height) offsets.push_back(row);
    const Table got = multiply_groups(backend, identity, weights, offsets);
    EXPECT_TRUE(is_close(got, exact, bound));
    EXPECT_TRUE(is_equal(got, rounded(exact, SHUNT_DTYPE_BF16)));
  }
}

// K ends inside a group, a stage and a panel. The rows of scales and of zero points start at every alignment, and the
// second part of K starts in the middle of a panel.
EXEMPT_TEST(Gemm, FindsEachInt4Group, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(Gemm, FindsEachInt4Group, int4_cases()) {
  const Rank rank(backend);
  const GroupedGemm gemm(rank, {.sizes = {3, 11, 20},
                                .n = 136,
                                .k = 4640,
                                .format = param.format,
                                .c_dtype = SHUNT_DTYPE_F32,
                                .epilogue = SHUNT_EPILOGUE_REDUCE,
                                .int4 = param.storage,
                                .config = {.split_k = 2, .grid = 2}});
  gemm.execute();
  EXPECT_OK(gemm.plan().finish());
  gemm.check();
}

BACKEND_TEST(Gemm, ReadsTheLowFourBitsOfAZeroPoint) {
  Random random;
  for (const shunt_format format : {SHUNT_FORMAT_INT4_G64, SHUNT_FORMAT_INT4_G64_PACKED, SHUNT_FORMAT_INT4_G64_W4A8}) {
    Projection weights = random_projection(random, format, 8, 128, false);
    change_storage(random, weights.matrix, {SHUNT_DTYPE_BF16, true});
    const Encoded rows = random_encoded(random, activation_format(format), 24, 128, Encoded::Role::kRows, 1.0);
    const Table expected = multiply_groups(backend, rows, weights, {0, 4, 24});
    for (uint8_t& zero_point : weights.matrix.zero_points) zero_point |= 0xF0;
    EXPECT_TRUE(is_equal(multiply_groups(backend, rows, weights, {0, 4, 24}), expected)) << format_name(format);
  }
}

BACKEND_TEST(Gemm, RefusesToWriteOverZeroPoints) {
  const Rank rank(backend);
  const Plan plan(
      rank, shunt_gemm_plan,
      sized<shunt_gemm_desc>({.max_rows = 1, .n = 8, .k = 64, .num_groups = 1, .format = SHUNT_FORMAT_INT4_G32}));
  const DeviceArray offsets(rank, std::vector<int32_t>{0, 1});
  const DeviceArray operands(rank, Bytes(256));
  const DeviceArray memory(rank, Bytes(48));
  const auto a = sized<shunt_rows>({.data = operands.data()});
  auto b = sized<shunt_weights>({.data = operands.data(), .scales = operands.data(), .format = SHUNT_FORMAT_INT4_G32});
  const auto args =
      sized<shunt_gemm_args>({.a = &a, .b = &b, .c = memory.data() + 16, .offsets = offsets.data<int32_t>()});
  b.zero_points = memory.data() + 1;  // there are 16
  EXPECT_INVALID(shunt_gemm_execute(plan.get(), &args, nullptr, 0, rank.stream()), "overlaps");
  b.zero_points = memory.data();
  EXPECT_OK(shunt_gemm_execute(plan.get(), &args, nullptr, 0, rank.stream()));
  EXPECT_OK(plan.finish());
}

}  // namespace
}  // namespace shunt::test
