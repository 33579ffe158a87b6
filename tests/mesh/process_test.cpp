// One process per rank, over shared memory on the CPU and CUDA IPC on the GPU.
#include <deque>

#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "mesh/processes.h"
#include "mesh/round_trip.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr int64_t kPatientMs = 20000;  // processes take turns on the GPU

EXEMPT_SUITE(MeshProcess, kThreadSanitizer | kComputeSanitizer);  // its ranks are other processes

EXEMPT_TEST(MeshProcess, RunsEveryOperation, kAddressSanitizer);  // slow, and more of the same
BACKEND_CASES(MeshProcess, RunsEveryOperation, rank_counts({2, 4})) {
  on_processes(param.count, [&](Process& process) {
    const Rank rank(backend, process.index(), process.count(), {.timeout_ms = kPatientMs * slowdown(), .columns = 2});
    {
      const ScatterTrial differing(rank, {.shape = {4, process.index() == 1 ? 256 : 128}});
      EXPECT_STATUS(process.try_connect(rank), SHUNT_ERROR_MISMATCH, "shape[1] is 128 on rank 0 and 256 on rank 1");
    }
    process.run(rank, every_operation(process.count()));
    auto desc = sized<shunt_mesh_desc>();
    REQUIRE_OK(shunt_mesh_get_desc(rank.mesh(), &desc));
    EXPECT_EQ(desc.transport, SHUNT_TRANSPORT_PEER);
  });
}

// The survivors still write into the dead rank's memory, which must not fault.
BACKEND_TEST(MeshProcess, SurvivesAKilledPeer) {
  on_processes(3, [&](Process& process) {
    {
      const RankOptions options{.timeout_ms = 1000 * slowdown(), .transport = SHUNT_TRANSPORT_PEER};
      std::deque<Rank> ranks;  // a time-out finishes a mesh, so each trial has its own
      std::vector<std::unique_ptr<Trial>> trials;
      for (const TrialCase& each : every_kind_of_wait()) {
        trials.push_back(each.make(ranks.emplace_back(backend, process.index(), 3, options)));
        trials.back()->prepare(0);
        process.connect_by_tickets(ranks.back());
        trials.back()->queue();
        REQUIRE_OK(trials.back()->plan().finish());
        trials.back()->check();
      }
      RoundTrip trip(ranks.emplace_back(backend, process.index(), 3, options), {});
      trip.prepare(0);
      process.connect(ranks.back());
      REQUIRE_OK(trip.try_dispatch());
      REQUIRE_OK(trip.plan().finish());

      process.kill(1);
      for (const auto& trial : trials) trial->queue();
      REQUIRE_OK(trip.try_combine());
      EXPECT_STATUS(trip.plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
      for (size_t at = 0; at < trials.size(); ++at)
        expect_finished(ranks[at], *trials[at], SHUNT_ERROR_TIMEOUT, "rank 1");
    }
    const Rank rank(backend, process.index(), 2, {.timeout_ms = kPatientMs * slowdown()});
    process.run(rank, {moe_trial(), trial(ScatterCase{.name = "survivors", .shape = {999}})});
  });
}

BACKEND_TEST(MeshProcess, RefusesTheTicketOfADeadProcess) {
  on_processes(2, [&](Process& process) {
    const Rank rank(backend, process.index(), 2, {.timeout_ms = 200, .transport = SHUNT_TRANSPORT_PEER});
    const ScatterTrial scatter(rank, {.shape = {64}});
    Bytes mine(SHUNT_TICKET_BYTES);
    Bytes all(2 * mine.size());
    REQUIRE_OK(shunt_mesh_export(rank.mesh(), mine.data()));
    process.all_gather(mine.data(), all.data(), mine.size());
    process.kill(1);
    EXPECT_STATUS(shunt_mesh_connect(rank.mesh(), all.data(), all.size()), SHUNT_ERROR_BACKEND, "rank 1");
    EXPECT_INVALID(scatter.try_queue(), "connect");
  });
}

}  // namespace
}  // namespace shunt::test
