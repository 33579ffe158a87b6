// Meshes of several hosts, which the CPU backend plays on one machine.
#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "hosts/layouts.h"
#include "mesh/round_trip.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/exemptions.h"
#include "transport/connect/hand_over.h"

namespace shunt::test {
namespace {

EXEMPT_TEST(Hosts, RunEveryOperation, kThreadSanitizer);          // too large
EXEMPT_CASE(Hosts, RunEveryOperation, "2x4", kAddressSanitizer);  // slow, and more of the same
CPU_CASES(Hosts, RunEveryOperation, host_layouts()) {
  run_trials(Ranks(backend, param.num_ranks(), {.columns = 2, .hosts = param.sizes}),
             every_operation(param.num_ranks()));
}

CPU_CASES(Hosts, RunEveryKindOfWait, host_layouts()) {
  std::vector<TrialCase> cases = every_kind_of_wait();
  cases.push_back(trial(RoundTripCase{.name = "dispatch and combine"}));
  run_trials(Ranks(backend, param.num_ranks(), {.hosts = param.sizes}), cases);
}

EXEMPT_TEST(Hosts, EightOfEight, kAddressSanitizer | kThreadSanitizer);  // too many threads
CPU_TEST(Hosts, EightOfEight) {
  run_trials(Ranks(backend, 64, {.columns = 4, .hosts = std::vector(8, 8)}),
             {moe_trial(), moe_trial(SHUNT_COMBINE_REDUCE),
              trial(ScatterCase{.name = "all-reduce", .shape = {5003}, .is_all_reduce = true, .rounds = 1}),
              trial(ScatterCase{.name = "columns", .shape = {5003}, .cluster_axis = SHUNT_CLUSTER_AXIS_0, .rounds = 1}),
              trial(GatherCase{.name = "rows", .shape = {333}, .cluster_axis = SHUNT_CLUSTER_AXIS_1, .rounds = 1}),
              trial(GatherCase{.name = "all-gather", .shape = {3, 111}, .dim = 1, .rounds = 1})});
}

CPU_TEST(Hosts, TellEachPeersTransportAndHost) {
  const Ranks ranks(backend, 5, {.hosts = {2, 3}});
  ranks.connect();
  auto desc = sized<shunt_mesh_desc>();
  REQUIRE_OK(shunt_mesh_get_desc(ranks[3].mesh(), &desc));
  EXPECT_EQ((Shape{desc.transport, desc.ranks_per_host, desc.exchange_bytes}),
            (Shape{SHUNT_TRANSPORT_NCCL, 3, int64_t{2} << 30}));
  EXPECT_EQ((Shape{ranks[3].peer(4).transport, ranks[3].peer(4).host}), (Shape{SHUNT_TRANSPORT_PEER, 1}));
  EXPECT_STREQ(ranks[3].peer(4).fallback_reason, "");
  EXPECT_EQ((Shape{ranks[3].peer(1).transport, ranks[3].peer(1).host}), (Shape{SHUNT_TRANSPORT_NCCL, 0}));
  EXPECT_STREQ(ranks[3].peer(1).fallback_reason, "ranks_per_host puts ranks 3 and 1 on different hosts");
}

// Rank 0 takes all hosts to be like its own, and so lays its second plan out wrongly, after its first ticket has gone.
CPU_TEST(Hosts, TakeAPlanThatWasMadeWhileTheyConnected) {
  const Ranks ranks(backend, 4, {.hosts = {1, 3}});
  Bytes tickets(ranks.size() * size_t{SHUNT_TICKET_BYTES});
  std::vector<std::unique_ptr<Trial>> trials;
  for (const Rank& rank : ranks) {
    REQUIRE_OK(shunt_mesh_export(rank.mesh(), &tickets[rank.index() * size_t{SHUNT_TICKET_BYTES}]));
    trials.emplace_back(moe_trial().make(rank))->prepare(0);
  }
  for (const Rank& rank : ranks) REQUIRE_OK(shunt_mesh_connect(rank.mesh(), tickets.data(), tickets.size()));
  ranks.connect();
  for (const auto& each : trials) each->queue();
  for (const auto& each : trials) REQUIRE_OK(each->plan().finish());
  for (const auto& each : trials) each->check();
}

TEST(Hosts, TakeNeitherZerosNorAnotherBoardsNoticeForANewBlock) {
  const WindowRecord record{.block_serial = 7};
  for (uint64_t serial = 1; serial < 1000; ++serial) {
    const WindowRecord board{.block_serial = serial};
    EXPECT_TRUE(Notice::on(board, record).is_whole_on(board));
    EXPECT_FALSE(Notice{}.is_whole_on(board)) << serial;
    EXPECT_FALSE(Notice::on({.block_serial = serial + 1}, record).is_whole_on(board)) << serial;
  }
}

CPU_TEST(Hosts, MustBeDescribedAlike) {
  const auto try_connect = [&](const RankOptions& first, const RankOptions& second) {
    const Rank a(backend, 0, 2, first);
    const Rank b(backend, 1, 2, second);
    shunt_mesh* meshes[] = {a.mesh(), b.mesh()};
    return shunt_mesh_connect_local(meshes, 2);
  };
  EXPECT_STATUS(try_connect({.hosts = {2}}, {.hosts = {1, 1}}), SHUNT_ERROR_MISMATCH,
                "ranks_per_host is 2 on rank 0, but 1 on rank 1");
  EXPECT_STATUS(try_connect({.exchange_bytes = 5}, {.exchange_bytes = 6}), SHUNT_ERROR_MISMATCH,
                "exchange_bytes is 5 on rank 0 and 6 on rank 1");

  const Rank alone(backend);
  const auto try_create = [&](const shunt_mesh_desc& desc) {
    shunt_mesh* mesh = nullptr;
    return shunt_mesh_create(alone.context(), &desc, &mesh);
  };
  EXPECT_INVALID(try_create(sized<shunt_mesh_desc>({.num_ranks = 2, .ranks_per_host = -1})), "ranks_per_host");
  EXPECT_INVALID(try_create(sized<shunt_mesh_desc>({.num_ranks = 2, .exchange_bytes = -1})), "exchange_bytes");
  EXPECT_INVALID(
      try_create(sized<shunt_mesh_desc>({.num_ranks = 2, .transport = SHUNT_TRANSPORT_PEER, .ranks_per_host = 1})),
      "does not reach another host");
}

}  // namespace
}  // namespace shunt::test
