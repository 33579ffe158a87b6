// Collectives that follow each other on a stream, with no host in between.
#include <deque>

#include "collectives/fused_trial.h"
#include "collectives/gather_trial.h"
#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "reference/route.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/random.h"

namespace shunt::test {
namespace {

BACKEND_CASES(CollectiveRanks, ReduceScatterThenAllGatherIsTheSum, rank_counts({2, 3, 8})) {
  const Ranks ranks(backend, param.count);
  Random random(param.count);
  for (int index = 0; index < 6; ++index) {
    const ScatterCase problem{
        .shape = {1 + random.below(40), 1 + random.below(900)}, .dim = 0, .dtype = kDtypes[index % 3]};
    const int width = bytes_of(problem.dtype);
    Shape rows;
    for (int rank = 0; rank < param.count; ++rank) {
      rows.push_back(part_start(problem.shape[0], param.count, rank + 1) -
                     part_start(problem.shape[0], param.count, rank));
    }
    std::deque<ScatterTrial> scatters;
    std::deque<GatherTrial> gathers;
    for (const Rank& rank : ranks) {
      scatters.emplace_back(rank, problem).prepare(index);
      gathers
          .emplace_back(
              rank,
              GatherCase{
                  .shape = problem.shape, .element_bytes = width, .lengths = rows, .topology = kTopologies[index / 2]})
          .prepare(index);
    }
    ranks.connect();
    Bytes sum;
    for (const Rank& rank : ranks) {
      const ScatterTrial& scatter = scatters[rank.index()];
      const GatherTrial& gather = gathers[rank.index()];
      scatter.queue();
      const auto args =
          sized<shunt_all_gather_args>({.input = scatter.output().data(), .output = gather.output().data()});
      REQUIRE_OK(shunt_all_gather_execute(gather.plan().get(), &args, rank.stream()));
      const Bytes part = scatter.expected(rank.index());
      sum.insert(sum.end(), part.begin(), part.end());
    }
    for (const GatherTrial& gather : gathers) REQUIRE_OK(gather.plan().finish());
    for (const GatherTrial& gather : gathers)
      EXPECT_TRUE(is_equal(gather.output().read(sum.size()), sum)) << shape_name(problem.shape);
  }
}

// Each replay copies one of three inputs into place, runs, and keeps the output. Ranks are delayed at random, and the
// replays carry every channel's epoch across its wrap.
template <class Kind, class Case, class Expected>
void replay(const Ranks& ranks, const Case& param, size_t input_bytes, const Expected& expected) {
  constexpr int kInputs = 3;
  constexpr int kReplays = 200;
  struct Side {
    std::unique_ptr<Kind> trial;
    std::vector<DeviceArray> inputs;
    std::vector<Bytes> outputs;
    DeviceArray kept;
    Graph graph;
  };
  std::vector<Side> sides(ranks.size());
  for (const Rank& rank : ranks) {
    Side& side = sides[rank.index()];
    side.trial = std::make_unique<Kind>(rank, param);
    for (int round = 0; round < kInputs; ++round) {
      side.trial->prepare(round);
      side.inputs.emplace_back(rank, side.trial->input().read(input_bytes));
      side.outputs.push_back(expected(*side.trial, rank.index()));
    }
    side.kept = DeviceArray(rank, kReplays * side.outputs[0].size());
  }
  ranks.connect();
  for (const Rank& rank : ranks) sides[rank.index()].graph = rank.capture([&] { sides[rank.index()].trial->queue(); });
  Random random;
  for (int at = 0; at < kReplays; ++at) {
    for (const Rank& rank : ranks) {
      const Side& side = sides[rank.index()];
      const size_t bytes = side.outputs[0].size();
      rank.copy(side.trial->input().data(), side.inputs[at % kInputs].data(), input_bytes);
      rank.launch(side.graph);
      rank.copy(side.kept.data() + at * bytes, side.trial->output().data(), bytes);
    }
    // Once all have queued: CUDA runs host functions one at a time, and this one must not hold up an earlier one.
    if (random.below(8) == 0) ranks[static_cast<int>(random.below(ranks.size()))].delay(200);
  }
  for (const Side& side : sides) REQUIRE_OK(side.trial->plan().finish());
  for (const Side& side : sides) {
    Bytes all;
    for (int at = 0; at < kReplays; ++at)
      all.insert(all.end(), side.outputs[at % kInputs].begin(), side.outputs[at % kInputs].end());
    EXPECT_TRUE(is_equal(side.kept.read(), all, std::ssize(side.outputs[0]))) << param.name;
  }
}

BACKEND_TEST(CollectiveRanks, ReduceScatterReplays) {
  const Ranks ranks(backend, 4);
  for (const ScatterCase& param :
       {ScatterCase{.name = "small", .shape = {2048}}, ScatterCase{.name = "staged", .shape = {40000}},
        ScatterCase{.name = "pulled", .shape = {40000}, .where = Where::kBuffer}}) {
    replay<ScatterTrial>(ranks, param, 2 * elements(param.shape),
                         [](const ScatterTrial& trial, int rank) { return trial.expected(rank); });
  }
}

BACKEND_TEST(CollectiveRanks, AllGatherReplays) {
  const Ranks ranks(backend, 4);
  for (const GatherCase& param :
       {GatherCase{.name = "small", .shape = {2048}},
        GatherCase{.name = "one buffer", .shape = {2048}, .topology = SHUNT_TOPOLOGY_RING, .num_buffers = 1},
        GatherCase{.name = "three buffers", .shape = {2048}, .topology = SHUNT_TOPOLOGY_LINEAR, .num_buffers = 3},
        GatherCase{.name = "pulled", .shape = {9000}, .input = Where::kBuffer},
        GatherCase{.name = "pushed", .shape = {9000}, .topology = SHUNT_TOPOLOGY_RING, .output = Where::kBuffer}}) {
    replay<GatherTrial>(ranks, param, 2 * elements(param.shape),
                        [](const GatherTrial& trial, int) { return trial.expected(); });
  }
}

// A rank that runs ahead must not add the next call's tiles into an accumulator that still holds this call's sum.
BACKEND_TEST(CollectiveRanks, GemmReduceScatterReplays) {
  const Ranks ranks(backend, 4);
  for (const Where where : {Where::kDevice, Where::kBuffer}) {
    std::deque<FusedTrial> trials;
    for (const Rank& rank : ranks)
      trials.emplace_back(rank, FusedCase{.rows = {21}, .n = 64, .k = 64, .where = where}).prepare(0);
    ranks.connect();
    std::vector<Graph> graphs;
    for (const Rank& rank : ranks) graphs.push_back(rank.capture([&] { trials[rank.index()].queue(); }));
    for (int at = 0; at < 80; ++at) {
      for (const Rank& rank : ranks) rank.launch(graphs[rank.index()]);
      if (at % 8 == 6) ranks[at / 8 % ranks.size()].delay(200);
    }
    for (const FusedTrial& trial : trials) REQUIRE_OK(trial.plan().finish());
    for (const FusedTrial& trial : trials) trial.check();
  }
}

}  // namespace
}  // namespace shunt::test
