// Why AUTO takes NCCL. Most reasons need machines that the tests do not have, so this gives the library's own choice
// made-up tickets.
#include <gtest/gtest.h>

#include "core/base/error.h"
#include "transport/connect/agreement.h"

namespace shunt::test {
namespace {

// Three processes on one host, each with a GPU that reaches the other two, and a plan that it can share.
std::vector<Ticket> one_node() {
  std::vector<Ticket> tickets(3);
  for (uint64_t rank = 0; rank < tickets.size(); ++rank) {
    Ticket& ticket = tickets[rank];
    ticket.rank = static_cast<int32_t>(rank);
    ticket.backend = SHUNT_BACKEND_CUDA;
    ticket.process = 1 + rank;
    ticket.location = {
        .host = 1, .gpu = 10 + rank, .visible = {10 + (rank + 1) % 3, 10 + (rank + 2) % 3}, .reachable = 3};
    ticket.num_windows = 1;
    ticket.windows[0].handle[0] = std::byte{1};
  }
  return tickets;
}

// The obstacle lies between ranks 0 and 2, and not between 0 and 1.
void expect_fallback(std::vector<Ticket> tickets, const std::string& reason) {
  EXPECT_EQ(choose_transport(tickets), SHUNT_TRANSPORT_NCCL);
  const std::vector<std::string> reasons = fallback_reasons(tickets, 0);
  EXPECT_EQ(reasons[2], reason);
  EXPECT_EQ(reasons[1], "a mesh has one transport, and " + reason);
  for (Ticket& ticket : tickets) ticket.transport = SHUNT_TRANSPORT_PEER;
  EXPECT_THROW(choose_transport(tickets), Error);
}

TEST(MeshFallback, IsNotNeededOnOneNode) { EXPECT_EQ(choose_transport(one_node()), SHUNT_TRANSPORT_PEER); }

TEST(MeshFallback, AnotherHost) {
  std::vector<Ticket> tickets = one_node();
  tickets[2].location.host = 2;
  expect_fallback(tickets, "ranks 0 and 2 are on different hosts");
}

TEST(MeshFallback, NoCudaIpc) {
  std::vector<Ticket> tickets = one_node();
  tickets[2].windows[0].handle = {};
  expect_fallback(tickets, "rank 2 cannot share memory with other processes (no CUDA IPC)");
}

TEST(MeshFallback, AGpuThatIsNotVisible) {
  std::vector<Ticket> tickets = one_node();
  tickets[2].location = {.host = 1, .gpu = 12};
  expect_fallback(tickets, "the GPU of rank 0 is not visible to rank 2, through CUDA or NVML");
}

TEST(MeshFallback, NoPeerAccess) {
  std::vector<Ticket> tickets = one_node();
  tickets[0].location.reachable = 1;
  expect_fallback(tickets, "the GPU of rank 0 has no peer access with atomics to that of rank 2");
}

}  // namespace
}  // namespace shunt::test
