// Every rank's output is compared with the same bytes: the F32 sum in rank order, rounded once.
#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

std::vector<TrialCase> all_reduces(std::vector<ScatterCase> cases) {
  for (ScatterCase& param : cases) param.is_all_reduce = true;
  return trials_of(cases);
}

EXEMPT_CASE(AllReduce, GivesEveryRankTheSameBits, "8", kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(AllReduce, GivesEveryRankTheSameBits, rank_counts({1, 3, 8})) {
  // A tensor goes in one hop while its copies for all peers are at most 1 MiB.
  const int64_t one_hop = (1 << 20) / std::max(param.count - 1, 2) / 4;
  const int64_t large = one_hop + 3;
  constexpr shunt_dtype kF32 = SHUNT_DTYPE_F32;
  run_trials(
      Ranks(backend, param.count),
      all_reduces(
          {{.name = "empty", .shape = {0}},
           {.name = "one element", .shape = {1}, .dtype = SHUNT_DTYPE_F16},
           {.name = "low latency, in place", .shape = {2047}, .skew = 2, .in_place = true},
           {.name = "one hop, in place in a buffer", .shape = {20001}, .where = Where::kBuffer, .in_place = true},
           {.name = "two hops, off by an element", .shape = {large}, .dtype = kF32, .skew = 4, .rounds = 1},
           {.name = "two hops, between buffers",
            .shape = {2 * large},
            .where = Where::kBuffer,
            .output = Where::kBuffer,
            .rounds = 1},
           {.name = "two hops, in place in a buffer",
            .shape = {large},
            .dtype = kF32,
            .where = Where::kBuffer,
            .in_place = true,
            .rounds = 1},
           {.name = "every path in turn, in place",
            .shape = {large},
            .dtype = kF32,
            .call_shapes = {{large}, {5}, {0}, {one_hop}, {one_hop + 1}},
            .in_place = true,
            .rounds = 5}}));
}

BACKEND_TEST(AllReduce, RoundsOnce) {
  const Ranks ranks(backend, 3);
  std::deque<ScatterTrial> trials;
  for (const Rank& rank : ranks) {
    trials.emplace_back(rank, ScatterCase{.shape = {1}, .constants = {256, 1, 1}, .is_all_reduce = true}).prepare(0);
  }
  ranks.connect();
  for (const ScatterTrial& trial : trials) trial.queue();
  for (const ScatterTrial& trial : trials) {
    REQUIRE_OK(trial.plan().finish());
    EXPECT_EQ(trial.output().read(2), to_bytes(Table(1, 1, 258), SHUNT_DTYPE_BF16));
  }
}

BACKEND_TEST(AllReduce, WorksWithinRowsAndColumns) {
  run_trials(Ranks(backend, 6, {.columns = 3}),
             all_reduces({{.name = "columns", .shape = {999}, .cluster_axis = SHUNT_CLUSTER_AXIS_0},
                          {.name = "rows",
                           .shape = {131075},
                           .dtype = SHUNT_DTYPE_F32,
                           .cluster_axis = SHUNT_CLUSTER_AXIS_1,
                           .rounds = 1}}));
}

BACKEND_TEST(AllReduce, RefusesBadArguments) {
  const auto query = [](shunt_all_reduce_desc desc) {
    desc = sized(desc);
    auto sizes = sized<shunt_sizes>();
    return shunt_all_reduce_query_sizes(&desc, nullptr, &sizes);
  };
  EXPECT_INVALID(query({.max_elements = -1}), "max_elements");
  EXPECT_INVALID(query({.max_elements = INT64_MAX}), "max_elements");
  EXPECT_INVALID(query({.dtype = 3}), "dtype");
  EXPECT_INVALID(query({.cluster_axis = 3}), "cluster_axis");

  const Rank rank(backend);
  const ScatterTrial trial(rank, {.shape = {64}, .is_all_reduce = true});
  uint8_t* input = trial.input().data();
  uint8_t* output = trial.output().data();
  const auto reduce = [&](shunt_all_reduce_args args) {
    args = sized(args);
    return shunt_all_reduce_execute(trial.plan().get(), &args, rank.stream());
  };
  EXPECT_INVALID(reduce({.num_elements = 65, .input = input, .output = output}), "num_elements");
  EXPECT_INVALID(reduce({.num_elements = 8, .output = output}), "input");
  EXPECT_INVALID(reduce({.num_elements = 8, .input = input, .output = output + 1}), "aligned");
  EXPECT_INVALID(reduce({.num_elements = 8, .input = input, .output = input + 2}), "overlaps");
  EXPECT_OK(reduce({}));
}

BACKEND_TEST(AllReduce, RanksMustAgree) {
  const Ranks ranks(backend, 2);
  const ScatterTrial first(ranks[0], {.shape = {64}, .is_all_reduce = true});
  const ScatterTrial second(ranks[1], {.shape = {65}, .is_all_reduce = true});
  EXPECT_INVALID(first.try_queue(), "connect");
  EXPECT_STATUS(ranks.try_connect(), SHUNT_ERROR_MISMATCH, "max_elements is 64 on rank 0 and 65 on rank 1");
}

}  // namespace
}  // namespace shunt::test
