// Peers that are late, absent or gone, with all ranks in one process.
#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>

#include "collectives/fused_trial.h"
#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/environment.h"

namespace shunt::test {
namespace {

using namespace std::chrono_literals;
using Trials = std::vector<std::unique_ptr<Trial>>;

std::vector<TrialCase> named_waits() {
  std::vector<TrialCase> cases = every_kind_of_wait();
  for (TrialCase& each : cases) {
    each.name = each.name.substr(0, each.name.find(','));
    std::ranges::replace_if(each.name, [](char letter) { return letter == ' ' || letter == '-'; }, '_');
  }
  return cases;
}

Trials prepared(const Ranks& ranks, const TrialCase& param) {
  Trials trials;
  for (const Rank& rank : ranks) trials.emplace_back(param.make(rank))->prepare(0);
  ranks.connect();
  return trials;
}

int64_t short_timeout_ms(shunt_backend backend) {
  return (backend == SHUNT_BACKEND_CUDA ? 100 : 500) * int64_t{slowdown()};
}

BACKEND_CASES(MeshRanks, NamesTheRankThatSkippedAStep, named_waits()) {
  const Ranks ranks(backend, 3, {.timeout_ms = short_timeout_ms(backend)});
  const Trials trials = prepared(ranks, param);
  for (const int rank : {0, 2}) trials[rank]->queue();
  for (const int rank : {0, 2}) expect_finished(ranks[rank], *trials[rank], SHUNT_ERROR_TIMEOUT, "rank 1");
  EXPECT_OK(shunt_mesh_poll(ranks[1].mesh()));
}

BACKEND_CASES(MeshRanks, ALatePeerIsNoError, named_waits()) {
  const Ranks ranks(backend, 3);
  const Trials trials = prepared(ranks, param);
  for (const int rank : {0, 2}) trials[rank]->queue();
  std::this_thread::sleep_for(30ms);
  trials[1]->queue();
  for (const auto& trial : trials) EXPECT_OK(trial->plan().finish());
  for (const auto& trial : trials) trial->check();
}

BACKEND_CASES(MeshRanks, AnotherThreadAborts, named_waits()) {
  const Ranks ranks(backend, 2, {.timeout_ms = 3'600'000});
  const Trials trials = prepared(ranks, param);
  for (int call = 0; call < 3; ++call) trials[0]->queue();
  const std::jthread aborter([&] {
    std::this_thread::sleep_for(10ms);
    EXPECT_OK(shunt_mesh_abort(ranks[0].mesh()));
  });
  expect_finished(ranks[0], *trials[0], SHUNT_ERROR_ABORTED, "aborted");
}

// The slower rank writes into, and reads from, memory whose owner has been destroyed.
BACKEND_CASES(MeshRanks, OutlivesADestroyedPeer, named_waits()) {
  const RankOptions options{.timeout_ms = short_timeout_ms(backend)};
  const Rank rank(backend, 0, 2, options);
  const std::unique_ptr<Trial> trial = param.make(rank);
  trial->prepare(0);
  {
    const Rank peer(backend, 1, 2, options);
    const std::unique_ptr<Trial> peers_trial = param.make(peer);
    shunt_mesh* meshes[] = {rank.mesh(), peer.mesh()};
    REQUIRE_OK(shunt_mesh_connect_local(meshes, 2));
  }
  trial->queue();
  expect_finished(rank, *trial, SHUNT_ERROR_TIMEOUT, "rank 1");
}

// Rank 0 gives up on one call, and runs a second with other data. That must not pass for the first with rank 1.
void expect_silence_after_a_time_out(shunt_backend backend, const GatherCase& param) {
  const Ranks ranks(backend, 2, {.timeout_ms = short_timeout_ms(backend)});
  std::deque<GatherTrial> trials;
  for (const Rank& rank : ranks) trials.emplace_back(rank, param).prepare(0);
  ranks.connect();
  const Graph graph = ranks[0].capture([&] { trials[0].queue(); });
  ranks[0].launch(graph);
  EXPECT_STATUS(trials[0].plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
  trials[0].prepare(1);
  for (int replay = 0; replay < 2; ++replay) ranks[0].launch(graph);
  ranks[0].synchronize();

  trials[1].queue();
  EXPECT_OK(trials[1].plan().finish());
  trials[1].check();
  trials[1].queue();
  EXPECT_STATUS(trials[1].plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 0");
}

BACKEND_TEST(MeshRanks, ARankThatGaveUpSendsNothingMore) {
  expect_silence_after_a_time_out(backend, {.shape = {512}});
  expect_silence_after_a_time_out(backend, {.shape = {512}, .num_buffers = 2});
}

// What it has queued on the mesh's other plans would carry the failed call's garbage.
BACKEND_CASES(MeshRanks, ARankThatGaveUpIsSilentOnEveryPlan, named_waits()) {
  const Ranks ranks(backend, 2, {.timeout_ms = short_timeout_ms(backend)});
  const Trials first = prepared(ranks, trial(ScatterCase{.shape = {64}}));
  const Trials second = prepared(ranks, param);
  const Graph both = ranks[0].capture([&] {
    first[0]->queue();
    second[0]->queue();
  });
  ranks[0].launch(both);
  EXPECT_STATUS(second[0]->plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
  second[1]->queue();
  EXPECT_STATUS(second[1]->plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 0");
}

BACKEND_TEST(MeshRanks, ARankThatGaveUpLeavesItsPeersLastOutputAlone) {
  const Ranks ranks(backend, 2, {.timeout_ms = short_timeout_ms(backend)});
  const Trials trials = prepared(ranks, trial(FusedCase{.rows = {12}, .n = 64, .k = 64, .where = Where::kBuffer}));
  for (const auto& trial : trials) trial->queue();
  trials[0]->queue();
  EXPECT_STATUS(trials[0]->plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
  EXPECT_OK(trials[1]->plan().finish());
  trials[1]->check();
}

BACKEND_TEST(MeshRanks, NamesAnAbsentRankByItsPlaceInTheMesh) {
  const Ranks ranks(backend, 4, {.timeout_ms = short_timeout_ms(backend), .columns = 2});
  const Trials trials = prepared(ranks, trial(ScatterCase{.shape = {64}, .cluster_axis = SHUNT_CLUSTER_AXIS_0}));
  for (const int rank : {0, 2, 1}) trials[rank]->queue();
  expect_finished(ranks[1], *trials[1], SHUNT_ERROR_TIMEOUT, "rank 3");
  for (const int rank : {0, 2}) {
    EXPECT_OK(trials[rank]->plan().finish());
    trials[rank]->check();
  }
}

BACKEND_TEST(MeshRanks, SurvivorsGoOnWithTheirContextsAndANewMesh) {
  const Ranks ranks(backend, 3, {.timeout_ms = short_timeout_ms(backend)});
  {
    const Trials trials = prepared(ranks, trial(ScatterCase{.shape = {64}}));
    for (const int rank : {0, 1}) trials[rank]->queue();
    for (const int rank : {0, 1}) EXPECT_STATUS(trials[rank]->plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 2");
    EXPECT_STATUS(ranks.try_connect(), SHUNT_ERROR_TIMEOUT, "rank 2");
  }
  const int64_t count = 8;
  const auto desc = sized<shunt_reduce_scatter_desc>({.shape = &count, .num_dims = 1, .dtype = SHUNT_DTYPE_F32});
  shunt_mesh* meshes[2] = {};
  std::vector<Handle<shunt_plan, shunt_plan_destroy>> plans;
  std::vector<DeviceArray> inputs;
  std::vector<DeviceArray> outputs;
  for (const int index : {0, 1}) {
    const auto mesh = sized<shunt_mesh_desc>({.rank = index, .num_ranks = 2});
    REQUIRE_OK(shunt_mesh_create(ranks[index].context(), &mesh, &meshes[index]));
    shunt_plan* plan = nullptr;
    REQUIRE_OK(shunt_reduce_scatter_plan(ranks[index].context(), meshes[index], &desc, &plan));
    plans.emplace_back(plan);
    inputs.emplace_back(ranks[index], std::vector<float>(count, 1.0F + static_cast<float>(index)));
    outputs.emplace_back(ranks[index], 4 * sizeof(float));
  }
  REQUIRE_OK(shunt_mesh_connect_local(meshes, 2));
  for (shunt_mesh* mesh : meshes) shunt_mesh_destroy(mesh);  // their plans keep them
  for (const int index : {0, 1}) {
    const auto args =
        sized<shunt_reduce_scatter_args>({.input = inputs[index].data(), .output = outputs[index].data()});
    REQUIRE_OK(shunt_reduce_scatter_execute(plans[index].get(), &args, ranks[index].stream()));
  }
  ranks.synchronize();
  for (const DeviceArray& output : outputs) EXPECT_EQ(output.read<float>(), std::vector<float>(4, 3.0F));
}

}  // namespace
}  // namespace shunt::test
