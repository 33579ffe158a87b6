// Two hosts of processes. On the GPU they use CUDA IPC inside a host, and NCCL over loopback between hosts.
#include "hosts/layouts.h"
#include "mesh/nccl_calls.h"
#include "mesh/processes.h"
#include "mesh/round_trip.h"
#include "mesh/workloads.h"
#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

bool lacks_nccl(shunt_backend backend) { return backend == SHUNT_BACKEND_CUDA && nccl_library() == nullptr; }

// The CPU backend has to be told its hosts. The CUDA backend finds them.
RankOptions on_two_hosts(shunt_backend backend, const Process& process, const std::vector<int>& sizes) {
  Process::pretend_to_be_on_host(process.index() < sizes[0] ? 0 : 1);
  return {.timeout_ms = 20000 * slowdown(),
          .takes_turns = true,
          .hosts = backend == SHUNT_BACKEND_CPU ? sizes : std::vector<int>()};
}

// The layer runs with planned sizes and then with exact ones.
void check_layer(Process& process, const Rank& rank, MoeCase param) {
  SCOPED_TRACE(param.name);
  param.tokens.resize(process.count());
  param.mesh.hosts = {2, 2};  // for the tolerance
  const Problem problem(param);
  const MoeRank moe(rank, problem.model);
  const MoeCall call(moe, problem.batches[rank.index()]);
  process.connect(rank);
  std::vector<Table> outputs;
  for (const int32_t is_exact : {0, 1}) {
    REQUIRE_OK(shunt_plan_send_exact_sizes(moe.plan().get(), is_exact));
    call.write(problem.batches[rank.index()]);
    call.execute();
    REQUIRE_OK(moe.plan().finish());
    if (outputs.emplace_back(call.result()).rows > 0) problem.check_rank(rank.index(), outputs.back());
  }
  EXPECT_TRUE(param.desc.combine == SHUNT_COMBINE_REDUCE || is_equal(outputs[0], outputs[1]));
  process.meet();
}

EXEMPT_SUITE(HostsOfProcesses, kThreadSanitizer | kComputeSanitizer);  // its ranks are other processes

const std::vector<HostLayout> kLayouts = {{"2x2", {2, 2}}, {"1_2", {1, 2}}};

BACKEND_CASES(HostsOfProcesses, RunTheLayer, kLayouts) {
  if (lacks_nccl(backend)) GTEST_SKIP() << "no NCCL";
  allow_seconds(120);
  on_processes(param.num_ranks(), [&](Process& process) {
    RankOptions options = on_two_hosts(backend, process, param.sizes);
    options.exchange_bytes = 4 << 20;
    const Rank rank(backend, process.index(), process.count(), options);
    const std::vector<int64_t> tokens = {37, 3, 19, 0};
    check_layer(process, rank,
                {.name = "messages of several pieces",
                 .tokens = tokens,
                 .format = SHUNT_FORMAT_FP8,
                 .desc = {.hidden = 2304, .intermediate = 32, .shared_intermediate = 32},
                 .source = Source::kMatrix});
    check_layer(process, rank, {.name = "reduce", .tokens = tokens, .desc = {.combine = SHUNT_COMBINE_REDUCE}});
    check_layer(process, rank,
                {.name = "more tokens than a block has threads",
                 .tokens = {2100, 9, 1025, 1},
                 .desc = {.hidden = 16, .intermediate = 16}});
    check_layer(process, rank,
                {.name = "rounds",
                 .tokens = tokens,
                 .desc = {.hidden = 8192, .intermediate = 16, .num_identity_experts = 1},
                 .source = Source::kLogits});
    process.run(rank, {trial(RoundTripCase{.name = "dispatch and combine"})});
    for (int other = 0; other < rank.count(); ++other) {
      const bool is_near = (other < param.sizes[0]) == (rank.index() < param.sizes[0]);
      EXPECT_EQ(rank.peer(other).transport, is_near ? SHUNT_TRANSPORT_PEER : SHUNT_TRANSPORT_NCCL);
      EXPECT_EQ(rank.peer(other).relayed_bytes > 0, is_near && other != rank.index());
    }
  });
}

BACKEND_TEST(HostsOfProcesses, RunEveryOperation) {
  if (lacks_nccl(backend)) GTEST_SKIP() << "no NCCL";
  allow_seconds(120);
  on_processes(4, [&](Process& process) {
    RankOptions options = on_two_hosts(backend, process, {2, 2});
    options.columns = 2;
    process.run(Rank(backend, process.index(), 4, options), every_operation(4));
  });
}

// It also connects by tickets alone, and replays a graph.
BACKEND_TEST(HostsOfProcesses, SurviveAKilledForwarder) {
  if (lacks_nccl(backend)) GTEST_SKIP() << "no NCCL";
  allow_seconds(120);
  on_processes(4, [&](Process& process) {
    RankOptions options = on_two_hosts(backend, process, {2, 2});
    options.timeout_ms = (backend == SHUNT_BACKEND_CUDA ? 3000 : 1000) * slowdown();
    const Rank rank(backend, process.index(), 4, options);
    const std::unique_ptr<Trial> moe = moe_trial().make(rank);
    moe->prepare(0);
    process.connect_by_tickets(rank);
    {
      const Graph graph = rank.capture([&] { moe->queue(); });
      for (int replay = 0; replay < 2; ++replay) rank.launch(graph);
      REQUIRE_OK(moe->plan().finish());
      moe->check();
    }
    process.kill(2);
    // NCCL may already know, and then says so at once.
    if (const shunt_status status = moe->try_queue(); status != SHUNT_OK) {
      EXPECT_STATUS(status, SHUNT_ERROR_TIMEOUT, "rank 2");
    }
    expect_finished(rank, *moe, SHUNT_ERROR_TIMEOUT, "rank ");
    process.meet();
  });
}

}  // namespace
}  // namespace shunt::test
