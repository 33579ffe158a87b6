// NCCL's in-place forms: a rank's part lies where it belongs in the whole tensor.
#include "collectives/gather_trial.h"
#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

BACKEND_CASES(InPlace, ReduceScatter, rank_counts({1, 3})) {
  std::vector<ScatterCase> cases = {
      {.name = "low latency, with a tail", .shape = {4099}},
      {.name = "fewer rows than ranks", .shape = {2, 41}, .dim = 0},
      {.name = "staged", .shape = {1, 50, 999}, .dim = 1, .call_shapes = {{1, 50, 999}, {1, 47, 998}}},
      {.name = "in a buffer", .shape = {50003}, .where = Where::kBuffer},
      {.name = "in a buffer, off by an element",
       .shape = {30001},
       .dtype = SHUNT_DTYPE_F32,
       .where = Where::kBuffer,
       .skew = 4}};
  for (ScatterCase& each : cases) each.in_place = true;
  run_trials(Ranks(backend, param.count), trials_of(cases));
}

BACKEND_CASES(InPlace, AllGather, rank_counts({1, 4})) {
  Shape uneven = {70, 0, 1, 33};
  uneven.resize(param.count);
  std::vector<GatherCase> cases = {{.name = "low latency", .shape = {1001}, .element_bytes = 3}};
  for (const shunt_topology topology : kTopologies) {
    for (const Where output : {Where::kDevice, Where::kBuffer}) {
      cases.push_back(
          {.name = "topology " + std::to_string(topology) + (output == Where::kBuffer ? ", in a buffer" : ""),
           .shape = {1, 0, 333},
           .dim = 1,
           .lengths = uneven,
           .topology = topology,
           .output = output});
    }
  }
  for (GatherCase& each : cases) each.in_place = true;
  run_trials(Ranks(backend, param.count), trials_of(cases));
}

BACKEND_TEST(InPlace, AnyOtherOverlapIsRefused) {
  const Ranks ranks(backend, 2);
  const Rank& rank = ranks[1];
  const ScatterTrial rows(rank, {.shape = {4, 8}, .dim = 0});
  const auto scatter = sized<shunt_reduce_scatter_args>({.input = rows.input().data(), .output = rows.input().data()});
  EXPECT_INVALID(shunt_reduce_scatter_execute(rows.plan().get(), &scatter, rank.stream()), "start 32 bytes into it");
  const GatherTrial shards(rank, {.shape = {4, 8}});
  const auto gather = sized<shunt_all_gather_args>({.input = shards.output().data(), .output = shards.output().data()});
  EXPECT_INVALID(shunt_all_gather_execute(shards.plan().get(), &gather, rank.stream()), "start 64 bytes into it");

  EXPECT_INVALID(ScatterTrial(rank, {.shape = {4, 8}, .dim = 1, .in_place = true}).try_queue(), "not contiguous");
  EXPECT_INVALID(GatherTrial(rank, {.shape = {4, 8}, .dim = 1, .in_place = true}).try_queue(), "not contiguous");
}

}  // namespace
}  // namespace shunt::test
