#include <numeric>

#include "collectives/gather_trial.h"
#include "collectives/rank_counts.h"
#include "support/backend.h"
#include "support/exemptions.h"
#include "support/random.h"

namespace shunt::test {
namespace {

// The case under every topology.
void add_topologies(std::vector<TrialCase>& cases, GatherCase param) {
  const std::string name = param.name + " " + shape_name(param.shape) + ", topology ";
  for (const shunt_topology topology : kTopologies) {
    param.topology = topology;
    param.name = name + std::to_string(topology);
    cases.push_back(trial(param));
  }
}

GatherCase gathered_as(Shape shape, int dim, int ranks) {
  shape[dim] /= ranks;
  return {.name = "dim " + std::to_string(dim), .shape = shape, .dim = dim, .rounds = 1};
}

BACKEND_TEST(AllGatherRanks, TtnnShapes) {
  std::vector<TrialCase> cases;
  add_topologies(cases, gathered_as({8, 1, 4, 256}, 0, 8));
  add_topologies(cases, gathered_as({1, 1, 32, 16384}, 3, 8));
  add_topologies(cases, gathered_as({8, 1, 256, 32}, 0, 8));
  add_topologies(cases, gathered_as({8, 1, 33, 256}, 0, 8));
  add_topologies(cases, gathered_as({8, 5, 13, 512}, 3, 8));
  run_trials(Ranks(backend, 8), cases);
}

EXEMPT_SUITE(AllGatherLarge, kEverySanitizer);  // too large

BACKEND_TEST(AllGatherLarge, TtnnShapes) {
  const Ranks ranks(backend, 8);
  for (int dim = 0; dim < 4; ++dim) {
    GatherCase param = gathered_as({8, 8, 256, 384}, dim, 8);
    param.topology = kTopologies[dim % 3];
    run_trials(ranks, {trial(param)});
  }
}

EXEMPT_TEST(AllGatherRanks, TtnnShapesOnAnEightByFourMesh, kThreadSanitizer);  // slow, and more of the same
// More ranks than one GPU takes.
TEST(AllGatherRanks, TtnnShapesOnAnEightByFourMesh) {
  GatherCase rows = gathered_as({1, 4, 32, 2304}, 1, 4);
  rows.cluster_axis = SHUNT_CLUSTER_AXIS_1;
  GatherCase columns = gathered_as({1, 8, 32, 1280}, 1, 8);
  columns.cluster_axis = SHUNT_CLUSTER_AXIS_0;
  std::vector<TrialCase> cases;
  add_topologies(cases, rows);
  add_topologies(cases, columns);
  add_topologies(cases, {.name = "whole mesh", .shape = {3, 40}, .dim = 1});
  run_trials(Ranks(SHUNT_BACKEND_CPU, 32, {.columns = 4}), cases);
}

// One launch lists the shards of 64 ranks.
EXEMPT_TEST(AllGatherRanks, UnevenShardsOnSixtyFiveRanks, kThreadSanitizer);  // slow, and more of the same
TEST(AllGatherRanks, UnevenShardsOnSixtyFiveRanks) {
  Shape lengths(65);
  for (int rank = 0; rank < 65; ++rank) lengths[rank] = 1 + rank * 3 % 7;
  Shape only_the_last(65, 0);
  only_the_last.back() = 2;
  const GatherCase small{.name = "small", .shape = {0, 3}, .lengths = lengths, .rounds = 1};
  GatherCase large{
      .name = "from a buffer", .shape = {2, 0, 40}, .dim = 1, .lengths = lengths, .input = Where::kBuffer, .rounds = 1};
  std::vector<TrialCase> cases = {
      trial(large),
      trial(GatherCase{
          .name = "uneven only in the call", .shape = {7, 3}, .call_lengths = {lengths, only_the_last}, .rounds = 2})};
  add_topologies(cases, small);
  large.name = "into a buffer";
  large.output = Where::kBuffer;
  cases.push_back(trial(large));
  run_trials(Ranks(SHUNT_BACKEND_CPU, 65), cases);
}

BACKEND_TEST(AllGatherRanks, AlongEachAxisOfAMesh) {
  std::vector<TrialCase> cases;
  for (const auto axis : {SHUNT_CLUSTER_AXIS_0, SHUNT_CLUSTER_AXIS_1}) {
    const std::string name = "axis " + std::to_string(axis);
    add_topologies(cases, {.name = name, .shape = {9, 2048}, .cluster_axis = axis, .rounds = 2});
    add_topologies(
        cases,
        {.name = name + " pushed", .shape = {9, 2048}, .cluster_axis = axis, .output = Where::kBuffer, .rounds = 2});
    cases.push_back(
        trial(GatherCase{.name = name + " pulled", .shape = {9, 2048}, .cluster_axis = axis, .input = Where::kBuffer}));
  }
  run_trials(Ranks(backend, 6, {.columns = 3}), cases);
}

BACKEND_CASES(AllGatherRanks, OddShapes, rank_counts({1, 2, 5})) {
  Shape uneven(param.count);
  std::iota(uneven.rbegin(), uneven.rend(), 30);
  Shape one_empty = uneven;
  one_empty[param.count / 2] = 0;
  const std::vector<Shape> calls = {uneven, one_empty, Shape(param.count, 0), Shape(param.count, 1),
                                    Shape(param.count, 30)};
  std::vector<TrialCase> cases;
  add_topologies(cases, {.name = "one byte", .shape = {1}, .element_bytes = 1});
  add_topologies(cases, {.name = "eight dimensions", .shape = {2, 1, 3, 2, 5, 2, 1, 3}, .dim = -4, .element_bytes = 3});
  cases.push_back(trial(GatherCase{.name = "small and uneven",
                                   .shape = {0, 33},
                                   .element_bytes = 3,
                                   .lengths = uneven,
                                   .skew = 1,
                                   .call_lengths = calls,
                                   .rounds = 6}));
  add_topologies(cases, {.name = "off by a byte", .shape = {20001}, .element_bytes = 4, .skew = 1});
  add_topologies(cases, {.name = "payload as flag",
                         .shape = {1024},
                         .element_bytes = 4,
                         .words = {0x80000000, 0x80000001, 0xFFFFFFFF, 0}});
  for (const auto& [input, output] : {std::pair{Where::kDevice, Where::kDevice},
                                      {Where::kBuffer, Where::kDevice},
                                      {Where::kDevice, Where::kBuffer}}) {
    add_topologies(cases, {.name = "uneven",
                           .shape = {3, 0, 520},
                           .dim = 1,
                           .lengths = uneven,
                           .input = input,
                           .output = output,
                           .call_lengths = calls,
                           .rounds = 6});
  }
  run_trials(Ranks(backend, param.count), cases);
}

BACKEND_TEST(AllGatherRanks, MemoryConfigPlacesTheOutput) {
  std::vector<TrialCase> cases;
  for (const Where output : {Where::kDevice, Where::kPinned, Where::kBuffer}) {
    const std::string name = "memory " + std::to_string(static_cast<int>(output));
    add_topologies(cases, {.name = name, .shape = {40, 512}, .output = output, .rounds = 1});
    add_topologies(
        cases,
        {.name = name + " padded", .shape = {40, 512}, .dim = 1, .output = output, .strides = {1600, 1}, .rounds = 1});
    add_topologies(
        cases, {.name = name + " transposed", .shape = {40, 512}, .output = output, .strides = {1, 121}, .rounds = 1});
    add_topologies(
        cases,
        {.name = name + " spread", .shape = {2, 7, 5}, .dim = 1, .output = output, .strides = {2, 40, 7}, .rounds = 1});
  }
  run_trials(Ranks(backend, 3), cases);
}

// Runs the case, and returns one rank's schedule and sizes.
std::pair<shunt_all_gather_schedule, shunt_sizes> run_and_describe(const Ranks& ranks, const GatherCase& param,
                                                                   int rank) {
  run_trials(ranks, {trial(param)});
  const GatherTrial again(ranks[rank], param);
  return {again.schedule(), again.plan().sizes()};
}

BACKEND_TEST(AllGatherRanks, EachParameterChangesTheScheduleAndNoneTheValues) {
  constexpr int64_t kShard = 192 << 10;
  const Ranks ranks(backend, 6);
  const GatherCase base{.shape = {kShard}, .element_bytes = 1, .num_workers = 1, .rounds = 1};
  const auto with = [&](int GatherCase::* field, int value, int rank = 0) {
    GatherCase changed = base;
    changed.*field = value;
    changed.name = "a parameter of " + std::to_string(value);
    return run_and_describe(ranks, changed, rank);
  };
  const auto route = [&](shunt_topology topology, int rank) {
    const shunt_all_gather_schedule got = with(&GatherCase::topology, topology, rank).first;
    return std::vector<int64_t>{got.topology, got.num_steps, got.num_peers, got.bytes_per_link / kShard};
  };
  EXPECT_EQ(route(SHUNT_TOPOLOGY_AUTO, 0), (Shape{SHUNT_TOPOLOGY_DIRECT, 1, 5, 5}));
  EXPECT_EQ(route(SHUNT_TOPOLOGY_RING, 0), (Shape{SHUNT_TOPOLOGY_RING, 3, 2, 5}));
  EXPECT_EQ(route(SHUNT_TOPOLOGY_LINEAR, 0), (Shape{SHUNT_TOPOLOGY_LINEAR, 5, 1, 1}));
  EXPECT_EQ(route(SHUNT_TOPOLOGY_LINEAR, 2), (Shape{SHUNT_TOPOLOGY_LINEAR, 5, 2, 7}));

  const auto [usual, usual_sizes] = with(&GatherCase::num_links, 0);
  EXPECT_EQ(usual.num_links, 1);
  const auto links = with(&GatherCase::num_links, 3).first;
  EXPECT_EQ(links.num_links, 3);
  EXPECT_EQ(links.bytes_per_link, usual.bytes_per_link / 3);

  const auto workers = with(&GatherCase::num_workers, 48).first;  // more than a rank's budget
  EXPECT_EQ(workers.num_workers, 48);
  EXPECT_EQ(workers.buffer_bytes, usual.buffer_bytes / 48);
  EXPECT_EQ(workers.bytes_per_link, usual.bytes_per_link);

  const auto [buffers, buffer_sizes] = with(&GatherCase::num_buffers, 5);
  EXPECT_EQ(buffers.num_buffers_per_channel, 5);
  EXPECT_EQ(buffer_sizes.peer_bytes - usual_sizes.peer_bytes,
            (5 - usual.num_buffers_per_channel) * 5 * usual.buffer_bytes);
}

EXEMPT_TEST(AllGatherRanks, StreamsThroughItsStaging, kThreadSanitizer);  // too large
BACKEND_TEST(AllGatherRanks, StreamsThroughItsStaging) {
  const Ranks ranks(backend, 4);
  for (const shunt_topology topology : kTopologies) {
    for (const int buffers : {1, 2, 3}) {
      const GatherCase param{.name = std::to_string(buffers) + " buffers, topology " + std::to_string(topology),
                             .shape = {1'100'001},
                             .element_bytes = 1,
                             .topology = topology,
                             .num_workers = 1,
                             .num_buffers = buffers,
                             .rounds = 2};
      EXPECT_LT(run_and_describe(ranks, param, 0).first.buffer_bytes * buffers, elements(param.shape));
    }
  }
}

// Random strides, with gaps, in a random order of the dimensions.
Shape random_strides(Random& random, const Shape& shape) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t at = order.size(); at > 1; --at) std::swap(order[at - 1], order[random.below(static_cast<int64_t>(at))]);
  Shape strides(shape.size());
  int64_t span = 1;
  for (const size_t dim : order) {
    strides[dim] = span + random.below(2) * random.below(4);
    span = strides[dim] * std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

EXEMPT_CASE(AllGatherRanks, RandomProblems, "8", kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(AllGatherRanks, RandomProblems, rank_counts({2, 3, 8})) {
  Random random(param.count);
  const auto below = [&](int limit) { return static_cast<int>(random.below(limit)); };
  const auto somewhere = [&] { return below(2) != 0 ? Where::kBuffer : Where::kDevice; };
  std::vector<TrialCase> cases;
  for (int index = 0; index < 10; ++index) {
    GatherCase problem{.name = "problem " + std::to_string(index),
                       .shape = Shape(1 + below(4)),
                       .element_bytes = 1 << below(5),
                       .num_links = below(4),
                       .num_workers = below(4),
                       .num_buffers = below(4),
                       .input = somewhere(),
                       .output = somewhere(),
                       .rounds = 2};
    for (int64_t& extent : problem.shape) extent = 1 + below(7);
    problem.shape.back() *= 1 + below(64);
    problem.dim = below(static_cast<int>(problem.shape.size()));
    Shape whole = problem.shape;
    whole[problem.dim] = 0;
    for (int member = 0; member < param.count; ++member) {
      whole[problem.dim] += problem.lengths.emplace_back(index % 2 == 0 ? problem.shape[problem.dim] : below(12));
    }
    if (index % 3 == 0) problem.strides = random_strides(random, whole);
    add_topologies(cases, problem);
  }
  run_trials(Ranks(backend, param.count), cases);
}

}  // namespace
}  // namespace shunt::test
