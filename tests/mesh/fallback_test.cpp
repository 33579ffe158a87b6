// How ranks fall into hosts, and why AUTO takes NCCL. Most reasons need machines that the tests do not have, so this
// gives the library's own choice made-up tickets.
#include <gtest/gtest.h>

#include "core/base/error.h"
#include "transport/connect/topology.h"
#include "transport/nccl/rails.h"

namespace shunt::test {
namespace {

// Three processes on one host, each with a GPU that reaches the other two, and a plan that it can share.
std::vector<Ticket> one_node() {
  std::vector<Ticket> tickets(3);
  for (uint64_t rank = 0; rank < tickets.size(); ++rank) {
    Ticket& ticket = tickets[rank];
    ticket.rank = static_cast<int32_t>(rank);
    ticket.num_ranks = ticket.columns = 3;
    ticket.backend = SHUNT_BACKEND_CUDA;
    ticket.process = 1 + rank;
    ticket.location = {
        .host = 1, .gpu = 10 + rank, .visible = {10 + (rank + 1) % 3, 10 + (rank + 2) % 3}, .reachable = 3};
    ticket.num_windows = 1;
    ticket.windows[0].handle[0] = std::byte{1};
  }
  return tickets;
}

std::vector<int32_t> bounds_of(const std::vector<Ticket>& tickets) {
  const Hosts hosts = find_hosts(tickets);
  return {hosts.bounds().begin(), hosts.bounds().end()};
}

// The obstacle lies between ranks 0 and 2, and not between 0 and 1.
void expect_fallback(std::vector<Ticket> tickets, const std::string& reason) {
  EXPECT_EQ(bounds_of(tickets), (std::vector{0, 2, 3}));
  EXPECT_EQ(fallback_reasons(tickets, find_hosts(tickets), 0), (std::vector<std::string>{"", "", reason}));
  for (Ticket& ticket : tickets) ticket.transport = SHUNT_TRANSPORT_PEER;
  EXPECT_THROW(find_hosts(tickets), Error);
}

TEST(MeshFallback, IsNotNeededOnOneNode) { EXPECT_EQ(bounds_of(one_node()), (std::vector{0, 3})); }

TEST(MeshFallback, CanBeAskedFor) {
  std::vector<Ticket> tickets = one_node();
  for (Ticket& ticket : tickets) ticket.transport = SHUNT_TRANSPORT_NCCL;
  EXPECT_EQ(bounds_of(tickets), (std::vector{0, 1, 2, 3}));
  for (Ticket& ticket : tickets) ticket.ranks_per_host = 2;
  EXPECT_EQ(bounds_of(tickets), (std::vector{0, 2, 3}));
}

TEST(MeshFallback, RanksThatAreNotConsecutive) {
  std::vector<Ticket> tickets = one_node();
  tickets[1].location.host = 2;
  EXPECT_EQ(bounds_of(tickets), (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(fallback_reasons(tickets, find_hosts(tickets), 0)[2],
            "ranks 0 and 2 could share memory, but only consecutive ranks that all can form a host");
}

// Each rank is a process, and each host has one GPU.
std::vector<Ticket> sharing_gpus(const std::vector<uint64_t>& hosts) {
  std::vector<Ticket> tickets(hosts.size(), one_node()[0]);
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    tickets[rank].rank = static_cast<int32_t>(rank);
    tickets[rank].num_ranks = tickets[rank].columns = static_cast<int32_t>(hosts.size());
    tickets[rank].process = 1 + rank;
    tickets[rank].location.host = hosts[rank];
  }
  return tickets;
}

TEST(MeshFallback, NeedsACommunicatorForEachRankOfAGpu) {
  EXPECT_EQ(nccl::Rails(one_node()).count(), 1);
  const std::vector<Ticket> tickets = sharing_gpus({1, 1, 2, 2, 3});
  const nccl::Rails rails(tickets);
  EXPECT_EQ((std::vector{rails.count(), rails.root(0), rails.root(1)}), (std::vector{2, 0, 1}));
  EXPECT_EQ(rails.members(0), (std::vector{0, 2, 4}));
  EXPECT_EQ(rails.members(1), (std::vector{1, 3, 4}));
  EXPECT_EQ(rails.between(0, 3), nccl::Rails::kNone);
  EXPECT_NO_THROW(check_fit_for_nccl(tickets, find_hosts(tickets)));
  const std::vector<Ticket> crossed = sharing_gpus({1, 1, 2, 2, 2});
  EXPECT_THROW(check_fit_for_nccl(crossed, find_hosts(crossed)), Error);
}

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
