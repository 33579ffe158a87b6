#include <limits>

#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"
#include "support/random.h"

namespace shunt::test {
namespace {

EXEMPT_CASE(ReduceScatterRanks, MaxShapes, "8", kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(ReduceScatterRanks, MaxShapes, rank_counts({2, 4, 8})) {
  std::vector<TrialCase> cases;
  for (const shunt_dtype dtype : kDtypes) {
    for (const int64_t n : {8192, 8200, 8216, 262144}) {
      cases.push_back(trial(
          ScatterCase{.name = dtype_name(dtype) + " " + std::to_string(n), .shape = {n}, .dtype = dtype, .rounds = 1}));
    }
    for (const Shape& shape : {Shape{16, 128}, Shape{15, 128}, Shape{9, 7168}, Shape{32, 256}}) {
      const std::string name = dtype_name(dtype) + " " + shape_name(shape);
      cases.push_back(
          trial(ScatterCase{.name = name + " rows", .shape = shape, .dim = 0, .dtype = dtype, .rounds = 1}));
      cases.push_back(trial(ScatterCase{.name = name + " columns",
                                        .shape = shape,
                                        .dim = 1,
                                        .dtype = dtype,
                                        .granularity = 16 / bytes_of(dtype),
                                        .rounds = 1}));
    }
  }
  run_trials(Ranks(backend, param.count), cases);
}

EXEMPT_SUITE(ReduceScatterLarge, kEverySanitizer);  // too large

BACKEND_CASES(ReduceScatterLarge, MaxShapes, rank_counts({2, 4, 8})) {
  const Ranks ranks(backend, param.count);
  for (const int64_t n : {16777216, 16777224, 16777240}) {
    const Where where = n == 16777224 ? Where::kBuffer : Where::kDevice;
    run_trials(ranks, {trial(ScatterCase{.name = std::to_string(n), .shape = {n}, .where = where, .rounds = 1})});
  }
}

EXEMPT_CASE(ReduceScatterRanks, OddShapes, "8", kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(ReduceScatterRanks, OddShapes, rank_counts({1, 3, 8})) {
  const std::vector<ScatterCase> cases = {
      {.name = "a tail", .shape = {8219}},
      {.name = "only a tail", .shape = {7}},
      {.name = "fewer rows than ranks", .shape = {2, 40}, .dim = 0},
      {.name = "empty", .shape = {4, 0, 8}, .dim = 0},
      {.name = "single columns", .shape = {5, 13}, .dim = -1, .dtype = SHUNT_DTYPE_F32},
      {.name = "eight dimensions", .shape = {2, 1, 3, 2, 11, 2, 1, 4}, .dim = -4, .dtype = SHUNT_DTYPE_F16},
      {.name = "off by an element", .shape = {40, 520}, .dim = 0, .skew = 2},
      {.name = "in a buffer", .shape = {100003}, .where = Where::kBuffer},
      {.name = "in a buffer, by columns", .shape = {70, 1000}, .dim = 1, .granularity = 8, .where = Where::kBuffer},
      {.name = "in a buffer, off by an element",
       .shape = {70001},
       .dtype = SHUNT_DTYPE_F32,
       .where = Where::kBuffer,
       .skew = 4},
      {.name = "shorter calls",
       .shape = {300, 256},
       .dim = 0,
       .where = Where::kBuffer,
       .call_shapes = {{300, 256}, {1, 256}, {0, 256}, {299, 248}, {17, 3}, {300, 256}},
       .rounds = 6}};
  run_trials(Ranks(backend, param.count), trials_of(cases));
}

BACKEND_TEST(ReduceScatterRanks, StreamsThroughItsStaging) {
  const ScatterCase streamed{
      .name = "streamed", .shape = {1500, 3001}, .dim = 1, .dtype = SHUNT_DTYPE_F32, .rounds = 2};
  ScatterCase flat = streamed;
  flat.dim.reset();
  run_trials(Ranks(backend, 3), {trial(streamed), trial(flat)});

  // Past some size, the staging grows no more.
  const auto mesh = sized<shunt_mesh_desc>({.num_ranks = 8});
  const ScatterCase huge{.shape = {int64_t{1} << 34}};
  const auto desc = desc_of(huge);
  auto sizes = sized<shunt_sizes>();
  REQUIRE_OK(shunt_reduce_scatter_query_sizes(&desc, &mesh, &sizes));
  EXPECT_LT(sizes.peer_bytes, 17 << 20);
  EXPECT_EQ(sizes.workspace_bytes, 0);
}

BACKEND_TEST(ReduceScatterRanks, AlongEachAxisOfAMesh) {
  std::vector<TrialCase> cases;
  for (const auto axis : {SHUNT_CLUSTER_AXIS_NONE, SHUNT_CLUSTER_AXIS_0, SHUNT_CLUSTER_AXIS_1}) {
    for (const Where where : {Where::kDevice, Where::kBuffer}) {
      cases.push_back(trial(ScatterCase{.name = "axis " + std::to_string(axis),
                                        .shape = {61, 1024},
                                        .dim = 0,
                                        .cluster_axis = axis,
                                        .where = where}));
    }
  }
  run_trials(Ranks(backend, 6, {.columns = 3}), cases);
  run_trials(Ranks(backend, 2, {.columns = 1}), cases);
}

BACKEND_TEST(ReduceScatterRanks, RoundsOnce) {
  const Ranks ranks(backend, 3);
  const ScatterCase hops{.name = "256 + 1 + 1", .shape = {24}, .constants = {256, 1, 1}};
  const Bytes sum = ScatterTrial(ranks[0], hops).expected(0);
  EXPECT_TRUE(is_equal(from_bytes(sum.data(), 1, 8, SHUNT_DTYPE_BF16), Table(1, 8, 258)));
  const double infinity = std::numeric_limits<double>::infinity();
  run_trials(
      ranks,
      {trial(hops),
       trial(ScatterCase{.name = "order", .shape = {25}, .dtype = SHUNT_DTYPE_F32, .constants = {0x1p24, 1, -0x1p24}}),
       trial(ScatterCase{.name = "no overflow on the way",
                         .shape = {25},
                         .dtype = SHUNT_DTYPE_F16,
                         .constants = {60000, 60000, -60000}}),
       trial(ScatterCase{.name = "subnormals", .shape = {25}, .constants = {0x1p-133, 0x1p-133, 0x1p-132}}),
       trial(ScatterCase{.name = "infinity", .shape = {25}, .constants = {1, infinity, -2}}),
       trial(ScatterCase{.name = "negative zero", .shape = {25}, .constants = {-0.0, -0.0, -0.0}}),
       trial(ScatterCase{.name = "negative zero, staged", .shape = {40001}, .constants = {-0.0, -0.0, -0.0}}),
       trial(ScatterCase{.name = "256 + 1 + 1, staged", .shape = {40001}, .constants = {256, 1, 1}})});
}

EXEMPT_CASE(ReduceScatterRanks, RandomProblems, "7", kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(ReduceScatterRanks, RandomProblems, rank_counts({2, 5, 7})) {
  Random random(param.count);
  std::vector<TrialCase> cases;
  for (int index = 0; index < 20; ++index) {
    ScatterCase problem{.shape = Shape(1 + random.below(4)), .dtype = kDtypes[random.below(3)], .rounds = 2};
    for (int64_t& extent : problem.shape) extent = 1 + random.below(9);
    problem.shape.back() *= 1 + random.below(256);
    if (random.below(4) != 0) {
      problem.dim = random.below(std::ssize(problem.shape));
      problem.granularity = 1 + random.below(8);
      problem.shape[*problem.dim] *= problem.granularity;
    }
    problem.where = random.below(2) != 0 ? Where::kBuffer : Where::kDevice;
    problem.name = "problem " + std::to_string(index) + ", " + shape_name(problem.shape);
    cases.push_back(trial(problem));
  }
  run_trials(Ranks(backend, param.count), cases);
}

}  // namespace
}  // namespace shunt::test
