// Rank 1 stays away while rank 0 makes an NCCL communicator, in each way in which NCCL may wait for it.
#include <chrono>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "mesh/nccl_calls.h"
#include "mesh/processes.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/environment.h"
#include "transport/nccl/library.h"

namespace shunt::test {
namespace {

// In the last two, rank 1 takes part in the splits before that step, and in nothing more.
enum class Way { kTickets, kSplit, kSecondSplit, kFirstExchange };

struct Absence {
  std::string name;
  Way way;
  const char* blocking;  // NCCL_COMM_BLOCKING, or null
  bool aborts;
};

std::vector<Absence> absences() {
  std::vector<Absence> all;
  for (const bool aborts : {false, true}) {
    const std::string end = aborts ? "_abort" : "_timeout";
    all.push_back({"tickets" + end, Way::kTickets, nullptr, aborts});
    all.push_back({"blocking_tickets" + end, Way::kTickets, "1", aborts});
    all.push_back({"blocking_parent" + end, Way::kSplit, nullptr, aborts});
    all.push_back({"nonblocking_parent" + end, Way::kSplit, "0", aborts});
    all.push_back({"second_split" + end, Way::kSecondSplit, nullptr, aborts});
    all.push_back({"first_exchange" + end, Way::kFirstExchange, nullptr, aborts});
    all.push_back({"blocking_first_exchange" + end, Way::kFirstExchange, "1", aborts});
  }
  return all;
}

// Collective. Gives the call that connects the rank.
std::function<shunt_status()> prepare_connect(Process& process, const Rank& rank, void* parent) {
  if (parent != nullptr) return [&rank, parent] { return shunt_mesh_connect_nccl(rank.mesh(), parent); };
  Bytes mine(SHUNT_TICKET_BYTES);
  Bytes all(mine.size() * process.count());
  REQUIRE_OK(shunt_mesh_export(rank.mesh(), mine.data()));
  process.all_gather(mine.data(), all.data(), mine.size());
  return [&rank, all] { return shunt_mesh_connect(rank.mesh(), all.data(), all.size()); };
}

// Rank 1's part in a split, whose child shares all with its own children.
void* split(void* parent) {
  nccl::Config config{.blocking = 1, .split_share = 1};
  void* child = nullptr;
  call_nccl("ncclCommSplit", parent, 0, 1, &child, &config);
  return child;
}

void wait_in_vain(const Rank& rank, const std::function<shunt_status()>& connect, const Absence& absence) {
  const std::jthread aborter([&] {
    if (!absence.aborts) return;
    std::this_thread::sleep_for(std::chrono::seconds(3));
    EXPECT_OK(shunt_mesh_abort(rank.mesh()));
  });
  const shunt_status status = absence.aborts ? SHUNT_ERROR_ABORTED : SHUNT_ERROR_TIMEOUT;
  const char* cause = absence.way == Way::kFirstExchange ? "rank 1" : "a peer did not join";
  const char* fragment = absence.aborts ? "aborted" : cause;
  EXPECT_STATUS(connect(), status, fragment);
  EXPECT_STATUS(shunt_mesh_poll(rank.mesh()), status, fragment);
  EXPECT_STATUS(connect(), status, fragment);
}

CUDA_CASES(MeshNccl, GivesUpOnAnAbsentPeer, absences()) {
  if (nccl_library() == nullptr) GTEST_SKIP() << "no NCCL";
  allow_seconds(120);  // each rank waits for at least 20 s
  on_processes(2, [&](Process& process) {
    process.pretend_to_be_a_host();
    if (param.blocking != nullptr) setenv("NCCL_COMM_BLOCKING", param.blocking, 1);
    {
      const bool waits_for_abort = param.aborts && process.index() == 0;
      const Rank rank(backend, process.index(), 2,
                      {.timeout_ms = waits_for_abort ? 600'000 : 1000, .on_one_gpu = true});
      void* parent = param.way == Way::kTickets ? nullptr : make_nccl_comm(process);
      const auto connect = prepare_connect(process, rank, parent);
      if (process.index() == 0) {
        wait_in_vain(rank, connect, param);
      } else if (param.way == Way::kSecondSplit) {
        split(parent);
      } else if (param.way == Way::kFirstExchange) {
        split(split(parent));
      }
      process.meet();
      // Coming too late wakes the call that rank 0 has left behind.
      if (process.index() == 1 && param.way <= Way::kSplit) {
        EXPECT_NE(connect(), SHUNT_OK);
      }
      process.meet();
    }
    const Rank rank(backend, process.index(), 2, {.timeout_ms = int64_t{20000} * slowdown()});
    process.run(rank, {moe_trial()});
  });
}

}  // namespace
}  // namespace shunt::test
