#include "transport/connect/topology.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/base/error.h"
#include "transport/nccl/rails.h"

namespace shunt {
namespace {

using Tickets = std::span<const Ticket>;

bool share_gpu(const Ticket& a, const Ticket& b) {
  return a.backend == SHUNT_BACKEND_CUDA && a.location.host == b.location.host && a.location.gpu == b.location.gpu;
}

// The kernels of one process share a GPU's SMs; those of several take turns on all of them.
int ranks_on_gpu_of(const Ticket& ticket, Tickets tickets) {
  if (ticket.backend != SHUNT_BACKEND_CUDA) return 0;
  return static_cast<int>(std::ranges::count_if(
      tickets, [&](const Ticket& other) { return other.process == ticket.process && share_gpu(ticket, other); }));
}

bool can_export(const Ticket& ticket) {
  return std::ranges::none_of(std::span(ticket.windows).first(ticket.num_windows),
                              [](const WindowRecord& window) { return window.handle == BlockHandle{}; });
}

// Why `from` cannot address the memory of `to`, or empty if it can.
std::string obstacle_between(const Ticket& from, const Ticket& to) {
  if (from.process != to.process) {
    if (from.location.host != to.location.host) {
      return text("ranks {} and {} are on different hosts", from.rank, to.rank);
    }
    if (!can_export(to)) return text("rank {} cannot share memory with other processes (no CUDA IPC)", to.rank);
  }
  if (from.location.gpu == to.location.gpu || from.location.reaches(to.location.gpu)) return {};
  if (!from.location.sees(to.location.gpu)) {
    return text("the GPU of rank {} is not visible to rank {}, through CUDA or NVML", to.rank, from.rank);
  }
  return text("the GPU of rank {} has no peer access with atomics to that of rank {}", from.rank, to.rank);
}

std::string obstacle_either_way(const Ticket& a, const Ticket& b) {
  std::string obstacle = obstacle_between(a, b);
  return obstacle.empty() ? obstacle_between(b, a) : obstacle;
}

// The first obstacle between a rank and one of those from `first` up to it, or empty if there is none.
std::string obstacle_to_joining(Tickets tickets, int first, int rank) {
  // A rank in the same place as the one before it has been cleared with that one.
  const Ticket& before = tickets[rank - 1];
  if (tickets[rank].process == before.process && tickets[rank].location.gpu == before.location.gpu) return {};
  for (const Ticket& member : tickets.subspan(first, rank - first)) {
    if (std::string obstacle = obstacle_either_way(member, tickets[rank]); !obstacle.empty()) return obstacle;
  }
  return {};
}

// The hosts that the ranks' descriptions give.
Hosts described_hosts(Tickets tickets) {
  const int num_ranks = static_cast<int>(tickets.size());
  std::vector<int32_t> bounds = {0};
  while (bounds.back() < num_ranks) {
    const Ticket& first = tickets[bounds.back()];
    const int size = described_host_size(num_ranks, static_cast<int>(first.ranks_per_host), first.transport);
    bounds.push_back(std::min(first.rank + size, num_ranks));
    for (const Ticket& ticket : tickets.subspan(first.rank, bounds.back() - first.rank)) {
      if (ticket.ranks_per_host == first.ranks_per_host) continue;
      fail(SHUNT_ERROR_MISMATCH, "mesh: ranks_per_host is {} on rank {}, but {} on rank {}, which is of that host",
           first.ranks_per_host, first.rank, ticket.ranks_per_host, ticket.rank);
    }
  }
  return Hosts(std::move(bounds));
}

void check_fit_for_peer_memory(Tickets tickets) {
  for (const Ticket& ticket : tickets) {
    if (const int sharers = ranks_on_gpu_of(ticket, tickets); sharers > SHUNT_MAX_RANKS_PER_GPU) {
      fail(SHUNT_ERROR_UNSUPPORTED, "{} ranks of one process share the GPU of rank {}; SHUNT_MAX_RANKS_PER_GPU is {}",
           sharers, ticket.rank, SHUNT_MAX_RANKS_PER_GPU);
    }
  }
}

void check_rails(Tickets tickets, const nccl::Rails& rails, const Hosts& hosts, const RankGroup& group) {
  const Hosts of_group = hosts.of(group);
  of_group.for_each_forwarder(group.own, [&](int /*host*/, int forwarder) {
    const int rank = group.rank(group.own);
    const int partner = group.rank(forwarder);
    if (rails.between(rank, partner) != nccl::Rails::kNone) return;
    if (share_gpu(tickets[rank], tickets[partner])) {
      fail(SHUNT_ERROR_UNSUPPORTED,
           "the transport is NCCL, which takes one rank per GPU, but ranks {} and {} share one", rank, partner);
    }
    fail(SHUNT_ERROR_UNSUPPORTED,
         "ranks {} and {} need NCCL, which takes one rank per GPU; they share theirs, and fall to different "
         "communicators",
         rank, partner);
  });
}

}  // namespace

Hosts find_hosts(Tickets tickets) {
  const Hosts described = described_hosts(tickets);
  const Ticket& any = tickets.front();
  // The CPU backend's hosts are make-believe, and its ranks must all share memory.
  if (any.transport == SHUNT_TRANSPORT_PEER || any.backend != SHUNT_BACKEND_CUDA) {
    for (int rank = 1; rank < std::ssize(tickets); ++rank) {
      const std::string obstacle = obstacle_to_joining(tickets, 0, rank);
      if (!obstacle.empty()) fail(SHUNT_ERROR_UNSUPPORTED, "the transport is peer memory, but {}", obstacle);
    }
  }
  std::vector<int32_t> bounds = {0};
  for (int rank = 1; rank < std::ssize(tickets); ++rank) {
    if (described.host_of(rank).first == rank || !obstacle_to_joining(tickets, bounds.back(), rank).empty())
      bounds.push_back(rank);
  }
  bounds.push_back(described.num_ranks());
  check_fit_for_peer_memory(tickets);
  return Hosts(std::move(bounds));
}

void check_fit_for_nccl(Tickets tickets, const Hosts& hosts) {
  if (tickets.front().backend != SHUNT_BACKEND_CUDA || hosts.count() == 1) return;
  const nccl::Rails rails(tickets);
  if (rails.count() == 1) return;
  for (const Ticket& ticket : tickets) {
    const auto check_group = [&](shunt_cluster_axis axis) {
      check_rails(tickets, rails, hosts, RankGroup::of(ticket.rank, ticket.num_ranks, ticket.columns, axis));
    };
    check_group(SHUNT_CLUSTER_AXIS_NONE);
    for (const WindowRecord& window : std::span(ticket.windows).first(ticket.num_windows))
      check_group(window.cluster_axis);
  }
}

std::vector<std::string> fallback_reasons(Tickets tickets, const Hosts& hosts, int rank) {
  const Hosts described = described_hosts(tickets);
  std::vector<std::string> reasons(tickets.size());
  for (const Ticket& peer : tickets) {
    if (hosts.host_of(rank).holds(peer.rank)) continue;
    std::string& reason = reasons[peer.rank] = obstacle_either_way(tickets[rank], peer);
    if (!reason.empty()) continue;
    reason = described.host_of(rank).holds(peer.rank)
                 ? text("ranks {} and {} could share memory, but only consecutive ranks that all can form a host", rank,
                        peer.rank)
                 : text("ranks_per_host puts ranks {} and {} on different hosts", rank, peer.rank);
  }
  return reasons;
}

bool share_one_gpu(Tickets tickets) {
  return std::ranges::all_of(tickets, [&](const Ticket& ticket) { return share_gpu(ticket, tickets.front()); });
}

int common_budget(Tickets tickets) {
  int budget = tickets.front().sm_budget;
  for (const Ticket& ticket : tickets) {
    budget = std::min(budget, ticket.sm_budget);
    if (ticket.backend == SHUNT_BACKEND_CUDA) {
      budget = std::min(budget, ticket.sm_count / ranks_on_gpu_of(ticket, tickets));
    }
  }
  return std::max(budget, 1);
}

}  // namespace shunt
