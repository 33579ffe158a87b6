// A rank that stalls finishes the mesh on both levels. See also MeshAbort.AcrossHosts.
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

// Ranks that give up race with their peers by design.
EXEMPT_SUITE(HostsFailure, kThreadSanitizer);

// Rank 2 is the forwarder of rank 0, shares a host with rank 3, and has no dealings with rank 1.
CPU_TEST(HostsFailure, AnAbsentForwarderTimesEveryRankOut) {
  for (const TrialCase& each : every_kind_of_wait()) {
    SCOPED_TRACE(each.name);
    const Ranks ranks(backend, 4, {.timeout_ms = 50, .hosts = {2, 2}});
    std::vector<std::unique_ptr<Trial>> trials;
    for (const Rank& rank : ranks) trials.emplace_back(each.make(rank))->prepare(0);
    ranks.connect();
    for (const int rank : {0, 1, 3}) trials[rank]->queue();
    for (const int rank : {0, 1, 3}) expect_finished(ranks[rank], *trials[rank], SHUNT_ERROR_TIMEOUT, "rank ");
  }
}

CPU_TEST(HostsFailure, WaitingForExactCountsEnds) {
  const Ranks ranks(backend, 2, {.timeout_ms = 50, .hosts = {1, 1}});
  const std::unique_ptr<Trial> present = moe_trial().make(ranks[0]);
  const std::unique_ptr<Trial> absent = moe_trial().make(ranks[1]);
  present->prepare(0);
  ranks.connect();
  REQUIRE_OK(shunt_plan_send_exact_sizes(present->plan().get(), 1));
  EXPECT_STATUS(present->try_queue(), SHUNT_ERROR_TIMEOUT, "rank 1");
  expect_finished(ranks[0], *present, SHUNT_ERROR_TIMEOUT, "rank 1");
}

CPU_TEST(HostsFailure, AnAbortEndsTheWaitForAReplacedBlock) {
  const Ranks ranks(backend, 3, {.hosts = {1, 2}});
  std::vector<std::unique_ptr<Trial>> trials;
  Bytes tickets(ranks.size() * size_t{SHUNT_TICKET_BYTES});
  for (const Rank& rank : ranks) {
    trials.push_back(moe_trial().make(rank));
    REQUIRE_OK(shunt_mesh_export(rank.mesh(), &tickets[rank.index() * size_t{SHUNT_TICKET_BYTES}]));
  }
  on_threads(2, [&](int thread) {
    if (thread == 0) return REQUIRE_OK(shunt_mesh_abort(ranks[1].mesh()));
    EXPECT_STATUS(shunt_mesh_connect(ranks[1].mesh(), tickets.data(), tickets.size()), SHUNT_ERROR_ABORTED, "aborted");
  });
}

}  // namespace
}  // namespace shunt::test
