// One process per rank, each of which NCCL takes for a host of its own, over loopback.
#include <chrono>
#include <cstdlib>
#include <thread>

#include "collectives/gather_trial.h"
#include "collectives/rank_counts.h"
#include "collectives/scatter_trial.h"
#include "mesh/nccl_calls.h"
#include "mesh/processes.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/environment.h"
#include "support/exemptions.h"
#include "support/random.h"

namespace shunt::test {
namespace {

constexpr int64_t kPatientMs = 20000;  // processes take turns on the GPU

shunt_transport transport_of(const Rank& rank) {
  auto desc = sized<shunt_mesh_desc>();
  REQUIRE_OK(shunt_mesh_get_desc(rank.mesh(), &desc));
  return desc.transport;
}

std::string reason_for_nccl(const Rank& rank, int other) {
  const shunt_peer_info peer = rank.peer(other);
  EXPECT_EQ(peer.transport, SHUNT_TRANSPORT_NCCL);
  return peer.fallback_reason;
}

// Both sum small integers, which BF16 adds exactly in any order.
void compare_with_nccl(Process& process, const Rank& rank, void* comm) {
  constexpr int kNcclBf16 = 9;
  constexpr int kNcclSum = 0;
  constexpr size_t kPart = 4096;
  const auto total = static_cast<int64_t>(kPart * process.count());
  const ScatterTrial scatter(rank, {.shape = {total}});
  const GatherTrial gather(rank, {.shape = {total}});
  REQUIRE_OK(shunt_mesh_connect_nccl(rank.mesh(), comm));

  Random random(1 + process.index());
  Table values(1, total);
  for (double& value : values.values) value = static_cast<double>(random.below(63) - 31);
  scatter.input().write(to_bytes(values, SHUNT_DTYPE_BF16));
  gather.input().write(random.bytes(2 * total));
  scatter.output().write();
  gather.output().write();
  const DeviceArray sum(rank, 2 * kPart);
  const DeviceArray gathered(rank, 2 * total * process.count());
  scatter.queue();
  gather.queue();
  REQUIRE_OK(gather.plan().finish());
  call_nccl("ncclReduceScatter", scatter.input().data(), sum.data(), kPart, kNcclBf16, kNcclSum, comm, rank.stream());
  call_nccl("ncclAllGather", gather.input().data(), gathered.data(), total, kNcclBf16, comm, rank.stream());
  EXPECT_TRUE(is_equal(scatter.output().read(sum.size()), sum.read()));
  EXPECT_TRUE(is_equal(gather.output().read(gathered.size()), gathered.read()));
}

void replay_in_a_graph(Process& process, const Rank& rank, const TrialCase& param) {
  const std::unique_ptr<Trial> trial = param.make(rank);
  trial->prepare(0);
  process.connect(rank);
  const Graph graph = rank.capture([&] { trial->queue(); });
  for (int replay = 0; replay < 3; ++replay) rank.launch(graph);
  REQUIRE_OK(trial->plan().finish());
  trial->check();
}

EXEMPT_SUITE(MeshNccl, kComputeSanitizer);  // its ranks are other processes, and its kernels NCCL's

CUDA_CASES(MeshNccl, RunsEveryOperation, rank_counts({2, 4})) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(param.count, [&](Process& process) {
    process.pretend_to_be_a_host();
    const Rank forced(backend, process.index(), process.count(), {.transport = SHUNT_TRANSPORT_PEER});
    EXPECT_STATUS(process.try_connect(forced), SHUNT_ERROR_UNSUPPORTED, "different hosts");

    const Rank rank(backend, process.index(), process.count(), {.timeout_ms = kPatientMs * slowdown(), .columns = 2});
    {
      const ScatterTrial differing(rank, {.shape = {process.index() == 1 ? 16 : 8}});
      EXPECT_STATUS(process.try_connect(rank), SHUNT_ERROR_MISMATCH, "shape[0] is 8 on rank 0 and 16 on rank 1");
    }
    process.run(rank, every_operation(process.count()));
    EXPECT_EQ(transport_of(rank), SHUNT_TRANSPORT_NCCL);
    if (process.index() == 0) {
      EXPECT_EQ(reason_for_nccl(rank, 1), "ranks 0 and 1 are on different hosts");
    }
    replay_in_a_graph(process, rank, moe_trial());
    replay_in_a_graph(process, rank, trial(GatherCase{.shape = {999}, .topology = SHUNT_TOPOLOGY_RING}));
  });
}

CUDA_CASES(MeshNccl, BorrowsACommunicatorAndAgreesWithIt, rank_counts({2, 4})) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(param.count, [&](Process& process) {
    const RankOptions options{.timeout_ms = kPatientMs * slowdown(), .on_one_gpu = true};  // as `comm` is
    const Rank near(backend, process.index(), process.count(), options);
    process.pretend_to_be_a_host();
    const Rank far(backend, process.index(), process.count(), options);
    void* comm = make_nccl_comm(process);
    EXPECT_INVALID(shunt_mesh_connect_nccl(Rank(backend, 0, 7).mesh(), comm), "size");
    compare_with_nccl(process, near, comm);
    EXPECT_EQ(transport_of(near), SHUNT_TRANSPORT_PEER);
    compare_with_nccl(process, far, comm);
    EXPECT_EQ(transport_of(far), SHUNT_TRANSPORT_NCCL);
    process.meet();
  });
}

// Connects a mesh by its tickets, and runs one good step, at which rank 1 is late.
std::unique_ptr<Trial> start(Process& process, const Rank& rank, const TrialCase& param) {
  std::unique_ptr<Trial> trial = param.make(rank);
  trial->prepare(0);
  process.connect_by_tickets(rank);
  if (process.index() == 1) rank.delay(100'000);
  trial->queue();
  REQUIRE_OK(trial->plan().finish());
  trial->check();
  return trial;
}

CUDA_TEST(MeshNccl, EndsWaitsOnATimeOutAndOnAbort) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(2, [&](Process& process) {
    process.pretend_to_be_a_host();
    {
      const Rank rank(backend, process.index(), 2,
                      {.timeout_ms = 1000 * slowdown(), .transport = SHUNT_TRANSPORT_NCCL});
      const auto moe = start(process, rank, moe_trial());
      if (process.index() == 0) {
        const Graph graph = rank.capture([&] { moe->queue(); });
        for (int replay = 0; replay < 2; ++replay) rank.launch(graph);
        EXPECT_STATUS(moe->plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
      }
      if (process.index() == 0) expect_finished(rank, *moe, SHUNT_ERROR_TIMEOUT, "rank 1");
      process.meet();
    }
    const Rank rank(backend, process.index(), 2, {.timeout_ms = 600'000, .transport = SHUNT_TRANSPORT_NCCL});
    const auto scatter = start(process, rank, trial(ScatterCase{.shape = {4096}}));
    EXPECT_EQ(reason_for_nccl(rank, 1 - process.index()), "");  // the caller chose it
    if (process.index() == 0) {
      scatter->queue();
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        EXPECT_OK(shunt_mesh_abort(rank.mesh()));
      });
      expect_finished(rank, *scatter, SHUNT_ERROR_ABORTED, "aborted");
    }
    process.meet();
  });
}

// Behind a stuck exchange the stream's queue fills up, and then a launch blocks. A few other launches shift which
// one that is, so that NCCL's own has its turn.
CUDA_TEST(MeshNccl, FreesAHostThatRunsAheadOfAStuckExchange) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(2, [&](Process& process) {
    process.pretend_to_be_a_host();
    for (int others = 0; others < 4; ++others) {
      const Rank rank(backend, process.index(), 2, {.timeout_ms = 1000 * slowdown()});
      const auto gather = start(process, rank, trial(GatherCase{.shape = {4096}}));
      if (process.index() == 0) {
        shunt_status status = gather->try_queue();
        for (int other = 0; other < others; ++other) rank.delay(1);
        while (status == SHUNT_OK) status = gather->try_queue();
        EXPECT_STATUS(status, SHUNT_ERROR_TIMEOUT, "rank 1");
        expect_finished(rank, *gather, SHUNT_ERROR_TIMEOUT, "rank 1");
      }
      process.meet();
    }
  });
}

// Rank 1 is aborted before rank 0's tokens come, so the results that it has queued to send back are garbage.
CUDA_TEST(MeshNccl, TakesNothingFromAnAbortedPeer) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(2, [&](Process& process) {
    process.pretend_to_be_a_host();
    const Rank rank(backend, process.index(), 2, {.timeout_ms = 1500 * slowdown()});
    const auto moe = start(process, rank, moe_trial());
    moe->prepare(2);
    if (process.index() == 1) {
      moe->queue();
      EXPECT_OK(shunt_mesh_abort(rank.mesh()));
      expect_finished(rank, *moe, SHUNT_ERROR_ABORTED, "aborted");
    }
    process.meet();
    if (process.index() == 0) {
      const shunt_status queued = moe->try_queue();  // NCCL may already know
      EXPECT_STATUS(queued != SHUNT_OK ? queued : moe->plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
    }
    process.meet();
  });
}

CUDA_TEST(MeshNccl, SurvivesAKilledPeer) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  on_processes(3, [&](Process& process) {
    process.pretend_to_be_a_host();
    {
      const Rank rank(backend, process.index(), 3, {.timeout_ms = 1500 * slowdown()});
      const auto moe = start(process, rank, moe_trial());
      process.kill(1);
      // NCCL may already know, and then says so at once.
      if (const shunt_status status = moe->try_queue(); status != SHUNT_OK) {
        EXPECT_STATUS(status, SHUNT_ERROR_TIMEOUT, "rank 1");
      }
      expect_finished(rank, *moe, SHUNT_ERROR_TIMEOUT, "rank 1");
    }
    const Rank rank(backend, process.index(), 2, {.timeout_ms = kPatientMs * slowdown()});
    process.run(rank, {moe_trial()});
  });
}

CUDA_TEST(MeshNccl, IsRefusedWhereItCannotBeOpened) {
  on_processes(1, [&](Process&) {
    setenv("SHUNT_NCCL_LIBRARY", "libshunt-no-such-nccl.so", 1);
    const Rank rank(backend);
    const auto desc = sized<shunt_mesh_desc>({.num_ranks = 2, .transport = SHUNT_TRANSPORT_NCCL});
    shunt_mesh* mesh = nullptr;
    EXPECT_STATUS(shunt_mesh_create(rank.context(), &desc, &mesh), SHUNT_ERROR_UNSUPPORTED, "libshunt-no-such-nccl.so");
    run_trials(Ranks(backend, 2), {trial(ScatterCase{.shape = {64}})});
  });
}

CUDA_TEST(MeshNccl, TakesOneRankPerGpu) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  EXPECT_STATUS(Ranks(backend, 2, {.transport = SHUNT_TRANSPORT_NCCL, .on_one_gpu = true}).try_connect(),
                SHUNT_ERROR_UNSUPPORTED, "one rank per GPU");
  run_trials(Ranks(backend, 1, {.transport = SHUNT_TRANSPORT_NCCL, .mesh_for_one = true}), every_kind_of_wait());
}

}  // namespace
}  // namespace shunt::test
