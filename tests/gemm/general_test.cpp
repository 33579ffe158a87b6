// The general layout: each group has its own M, N, K, L and pointers, all on the device.
#include <cmath>

#include "gemm/grouped_gemm.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

struct Problem {
  int32_t m, n, k, l;
};

struct GeneralCase {
  std::string name;
  std::vector<Problem> problems;
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_dtype c_dtype = SHUNT_DTYPE_BF16;
  shunt_epilogue epilogue = SHUNT_EPILOGUE_STORE;
  int64_t gap = 0;  // elements after each row of A, B and C
  shunt_gemm_config config = {};
};

// All batches of one operand.
struct Operand {
  Bytes codes;
  Bytes scales;

  void append(const Encoded& batch, int64_t gap) {
    const Bytes rows = with_gaps(batch.codes, batch.row_bytes(), gap * code_type(batch.format).bits() / 8);
    codes.insert(codes.end(), rows.begin(), rows.end());
    scales.insert(scales.end(), batch.scales.begin(), batch.scales.end());
  }
};

class GeneralGemm {
 public:
  GeneralGemm(const Rank& rank, const GeneralCase& param)
      : rank_(rank),
        gap_(param.gap),
        config_(sized(param.config)),
        desc_(sized<shunt_gemm_desc>({.config = &config_,
                                      .num_groups = static_cast<int32_t>(param.problems.size()),
                                      .layout = SHUNT_GEMM_LAYOUT_GENERAL,
                                      .format = param.format,
                                      .c_dtype = param.c_dtype,
                                      .epilogue = param.epilogue})),
        plan_(rank, shunt_gemm_plan, desc_),
        workspace_(rank, plan_.sizes().workspace_bytes),
        problems_(rank, param.problems),
        pointers_(rank, kNumOperands * param.problems.size() * sizeof(void*)),
        strides_(rank, 3 * param.problems.size() * sizeof(int64_t)) {
    REQUIRE_OK(shunt_gemm_get_config(plan_.get(), 0, &config_));
    prepare(param.problems);
  }

  const Plan& plan() const { return plan_; }

  void prepare(const std::vector<Problem>& problems) {
    groups_.clear();
    std::vector<int64_t> strides;
    for (const Problem& problem : problems) {
      groups_.push_back(make_group(problem));
      strides.insert(strides.end(), {problem.k + gap_, problem.k + b_gap(), problem.n + gap_});
    }
    std::vector<void*> pointers;
    for (int operand = 0; operand < kNumOperands; ++operand) {
      for (const Group& group : groups_) pointers.push_back(group.operands[operand].data());
    }
    problems_.write(problems);
    pointers_.write(pointers);
    strides_.write(strides);
  }

  // Each of these damages group 1, which must then stay as it was.
  void damage_problem(const Problem& problem) { damage(problems_, &problem, sizeof problem, sizeof problem); }
  void damage_stride(int operand, int64_t stride) { damage(strides_, &stride, 8, (3 + operand) * sizeof stride); }
  void damage_pointer(int operand, bool is_null) {
    const void* pointer = is_null ? nullptr : groups_[1].operands[operand].data() + 2;
    damage(pointers_, static_cast<const void*>(&pointer), 8, (operand * groups_.size() + 1) * sizeof pointer);
  }

  void execute() const {
    const auto pointers = [&](int operand) { return pointers_.data<void*>() + operand * desc_.num_groups; };
    const auto args = sized<shunt_gemm_args>(
        {.problems = problems_.data<int32_t>(),
         .a_pointers = pointers(kA),
         .a_scale_pointers = activation_format(desc_.format) == SHUNT_FORMAT_FP8 ? pointers(kAScales) : nullptr,
         .b_pointers = pointers(kB),
         .b_scale_pointers = desc_.format != SHUNT_FORMAT_BF16 ? pointers(kBScales) : nullptr,
         .c_pointers = pointers(kC),
         .row_strides = gap_ > 0 ? strides_.data<int64_t>() : nullptr});
    REQUIRE_OK(shunt_gemm_execute(plan_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream()));
  }

  void check() const {
    for (size_t index = 0; index < groups_.size(); ++index) {
      const auto& [problem, operands, c, expected] = groups_[index];
      EXPECT_TRUE(is_close(c.read(), expected.value, expected.tolerance))
          << "group " << index << ": M " << problem.m << ", N " << problem.n << ", K " << problem.k << ", L "
          << problem.l << ", " << describe(config_);
    }
  }

  enum { kA, kAScales, kB, kBScales, kC, kNumOperands };

 private:
  struct Group {
    Problem problem;
    std::vector<DeviceArray> operands;
    DeviceMatrix c;
    Estimate expected;
  };

  Group make_group(const Problem& problem) {
    const Accumulation accumulation = accumulation_of(rank_.backend(), desc_, config_);
    const int64_t rows = int64_t{problem.m} * std::max(problem.l, 1);
    const Table old =
        accumulation.adders > 0 ? random_.table(rows, problem.n, desc_.c_dtype) : Table(rows, problem.n, NAN);
    Estimate expected{old, old};
    Operand a;
    Operand b;
    for (int64_t row = 0; row < rows; row += problem.m) {
      const Encoded left =
          random_encoded(random_, activation_format(desc_.format), problem.m, problem.k, Encoded::Role::kRows, 1.0);
      Projection right = random_projection(random_, desc_.format, problem.n, problem.k, false);
      right.matrix.tensor_scale = 1.0F;
      if (is_int4(desc_.format)) change_storage(random_, right.matrix, {SHUNT_DTYPE_BF16, false});
      const Estimate batch = expected_gemm(left.decode(), right, old.slice(row, problem.m), accumulation);
      expected.value.paste(row, batch.value);
      expected.tolerance.paste(row, batch.tolerance);
      a.append(left, gap_);
      b.append(right.matrix, b_gap());
    }
    const DeviceMatrix c(rank_, old, desc_.c_dtype, gap_);
    const DeviceArray b_codes(rank_, b.codes);
    if (rows > 0) pack_in_place(rank_, b_codes.data(), desc_.format, std::max(problem.l, 1), problem.n, problem.k);
    return {problem, {{rank_, a.codes}, {rank_, a.scales}, b_codes, {rank_, b.scales}, c.array()}, c, expected};
  }

  int64_t b_gap() const { return is_packed(desc_.format) ? 0 : gap_; }

  void damage(const DeviceArray& array, const void* value, size_t bytes, size_t offset) {
    array.write(value, bytes, offset);
    groups_[1].expected.value = groups_[1].c.read();
  }

  const Rank& rank_;
  int64_t gap_;
  shunt_gemm_config config_;
  shunt_gemm_desc desc_;
  Plan plan_;
  DeviceArray workspace_;
  DeviceArray problems_;
  DeviceArray pointers_;
  DeviceArray strides_;
  Random random_;
  std::vector<Group> groups_;
};

std::vector<GeneralCase> general_cases() {
  const std::vector<Problem> mixed{{32, 32, 64, 1}, {48, 48, 96, 0}, {0, 64, 64, 1},     {5, 0, 64, 1},
                                   {9, 136, 0, 2},  {1, 8, 32, 1},   {131, 264, 288, 1}, {17, 136, 160, 3}};
  const std::vector<GeneralCase> shapes{
      {.name = "one_group", .problems = {{16, 256, 128, 1}}, .c_dtype = SHUNT_DTYPE_F32},
      {.name = "mixed", .problems = mixed},
      {.name = "strided", .problems = mixed, .c_dtype = SHUNT_DTYPE_F16, .gap = 32},
      {.name = "one_block", .problems = mixed, .config = {.tile_m = 32, .cta_group = 1, .grid = 1}},
      {.name = "pair", .problems = mixed, .config = {.cta_group = 2, .grid = 2}},
      {.name = "reduce", .problems = mixed, .epilogue = SHUNT_EPILOGUE_REDUCE},
      {.name = "split_k",
       .problems = mixed,
       .c_dtype = SHUNT_DTYPE_F32,
       .epilogue = SHUNT_EPILOGUE_REDUCE,
       .config = {.split_k = 2}},
  };
  return for_each_format(shapes);
}

EXEMPT_TEST(GemmGeneral, Shape, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(GemmGeneral, Shape, general_cases()) {
  const Rank rank(backend);
  const GeneralGemm gemm(rank, param);
  gemm.execute();
  EXPECT_OK(gemm.plan().finish());
  gemm.check();
}

BACKEND_TEST(GemmGeneral, OneGraphServesAllProblems) {
  const Rank rank(backend);
  GeneralGemm gemm(rank, {.problems = {{4, 8, 16, 1}, {4, 8, 16, 1}}, .format = SHUNT_FORMAT_FP8});
  const Graph graph = rank.capture([&] { gemm.execute(); });
  for (const auto& problems : std::vector<std::vector<Problem>>{{{140, 264, 144, 1}, {3, 16, 400, 2}},
                                                                {{0, 8, 16, 1}, {33, 520, 32, 1}},
                                                                {{20, 24, 272, 2}, {0, 0, 0, 0}}}) {
    gemm.prepare(problems);
    rank.launch(graph);
    EXPECT_OK(gemm.plan().finish());
    gemm.check();
  }
}

struct Damage {
  std::string name;
  void (*apply)(GeneralGemm&);
};

std::vector<Damage> damages() {
  return {
      {"negative_m", [](GeneralGemm& gemm) { gemm.damage_problem({-1, 32, 32, 1}); }},
      {"negative_l", [](GeneralGemm& gemm) { gemm.damage_problem({8, 32, 32, -1}); }},
      {"huge_m", [](GeneralGemm& gemm) { gemm.damage_problem({INT32_MAX, 32, 32, INT32_MAX}); }},
      {"too_many_tiles", [](GeneralGemm& gemm) { gemm.damage_problem({1 << 30, 1 << 20, 32, 1}); }},
      {"huge_k", [](GeneralGemm& gemm) { gemm.damage_problem({8, 32, INT32_MAX, 1}); }},
      {"odd_n", [](GeneralGemm& gemm) { gemm.damage_problem({8, 29, 32, 1}); }},
      {"odd_k", [](GeneralGemm& gemm) { gemm.damage_problem({8, 32, 24, 1}); }},
      {"odd_stride", [](GeneralGemm& gemm) { gemm.damage_stride(0, 33); }},
      {"short_stride", [](GeneralGemm& gemm) { gemm.damage_stride(2, 16); }},
      {"negative_stride", [](GeneralGemm& gemm) { gemm.damage_stride(1, -64); }},
      {"null_a", [](GeneralGemm& gemm) { gemm.damage_pointer(GeneralGemm::kA, true); }},
      {"null_b_scales", [](GeneralGemm& gemm) { gemm.damage_pointer(GeneralGemm::kBScales, true); }},
      {"null_c", [](GeneralGemm& gemm) { gemm.damage_pointer(GeneralGemm::kC, true); }},
      {"misaligned_a_scales", [](GeneralGemm& gemm) { gemm.damage_pointer(GeneralGemm::kAScales, false); }},
      {"misaligned_b", [](GeneralGemm& gemm) { gemm.damage_pointer(GeneralGemm::kB, false); }},
      {"misaligned_c", [](GeneralGemm& gemm) { gemm.damage_pointer(GeneralGemm::kC, false); }},
  };
}

BACKEND_CASES(GemmGeneral, ReportsAndSkipsABadGroup, damages()) {
  const Rank rank(backend);
  GeneralGemm gemm(rank, {.problems = std::vector<Problem>(3, {8, 32, 32, 1}), .format = SHUNT_FORMAT_FP8, .gap = 32});
  param.apply(gemm);
  gemm.execute();
  EXPECT_STATUS(gemm.plan().finish(), SHUNT_ERROR_BAD_INPUT, "group 1");
  gemm.check();
}

BACKEND_TEST(GemmGeneral, ReportsPackedRowsWithGaps) {
  const Rank rank(backend);
  GeneralGemm gemm(
      rank, {.problems = std::vector<Problem>(3, {8, 32, 32, 1}), .format = SHUNT_FORMAT_MXFP4_PACKED, .gap = 32});
  gemm.damage_stride(1, 64);
  gemm.execute();
  EXPECT_STATUS(gemm.plan().finish(), SHUNT_ERROR_BAD_INPUT, "group 1");
  gemm.check();
}

}  // namespace
}  // namespace shunt::test
