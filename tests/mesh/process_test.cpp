// One process per rank, over shared memory on the CPU and CUDA IPC on the GPU.
#include <deque>

#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "mesh/processes.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr int64_t kPatientMs = 20000;  // processes take turns on the GPU

EXEMPT_SUITE(MeshProcess, kThreadSanitizer | kComputeSanitizer);  // its ranks are other processes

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

// A dispatch and the combine that answers it, of one token that goes to every rank.
class RoundTrip {
 public:
  explicit RoundTrip(const Rank& rank)
      : rank_(rank),
        dispatch_(rank, shunt_dispatch_plan,
                  sized<shunt_dispatch_desc>({.max_tokens = 1, .hidden = 128, .num_experts = 3, .top_k = 3})),
        combine_(rank, shunt_combine_plan,
                 sized<shunt_combine_desc>({.max_tokens = 1, .hidden = 128, .num_slots = 3, .top_k = 3})),
        workspace_(rank, dispatch_.sizes().workspace_bytes),
        token_(rank, Table(1, 128, 1.0), SHUNT_DTYPE_BF16),
        ids_(rank, std::vector<int32_t>{0, 1, 2}),
        weights_(rank, std::vector<float>{1, 1, 1}),
        rows_(rank, 9, 128, SHUNT_DTYPE_BF16),
        tables_(rank, 3 * kTableInts * sizeof(int32_t)) {}

  shunt_status dispatch() const {
    const auto rows = sized<shunt_rows>({.data = rows_.data()});
    const auto args = sized<shunt_dispatch_args>({.num_tokens = 1,
                                                  .input = token_.data(),
                                                  .ids = ids_.data<int32_t>(),
                                                  .rows = &rows,
                                                  .offsets = table(0),
                                                  .origins = table(1),
                                                  .routes = table(2)});
    REQUIRE_OK(shunt_dispatch_execute(dispatch_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream()));
    return dispatch_.finish();
  }

  shunt_status combine() const {
    const auto args = sized<shunt_combine_args>({.num_tokens = 1,
                                                 .rows = rows_.data(),
                                                 .offsets = table(0),
                                                 .origins = table(1),
                                                 .routes = table(2),
                                                 .weights = weights_.data<float>(),
                                                 .output = token_.data()});
    REQUIRE_OK(shunt_combine_execute(combine_.get(), &args, rank_.stream()));
    return combine_.finish();
  }

 private:
  static constexpr size_t kTableInts = 64;
  int32_t* table(size_t index) const { return tables_.data<int32_t>() + index * kTableInts; }

  const Rank& rank_;
  Plan dispatch_;
  Plan combine_;
  DeviceArray workspace_;
  DeviceMatrix token_;
  DeviceArray ids_;
  DeviceArray weights_;
  DeviceMatrix rows_;
  DeviceArray tables_;
};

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
      const RoundTrip trip(ranks.emplace_back(backend, process.index(), 3, options));
      process.connect(ranks.back());
      REQUIRE_OK(trip.dispatch());

      process.kill(1);
      for (const auto& trial : trials) trial->queue();
      EXPECT_STATUS(trip.combine(), SHUNT_ERROR_TIMEOUT, "rank 1");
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
