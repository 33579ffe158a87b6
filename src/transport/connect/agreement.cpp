#include "transport/connect/agreement.h"

#include <algorithm>
#include <bit>
#include <string>

#include "core/base/error.h"
#include "core/peer/rank_group.h"

namespace shunt {
namespace {

using Tickets = std::span<const Ticket>;

// A constant's name if `names` is set and knows it, or else the number.
std::string spelt(int64_t value, const EnumNames* names) {
  const char* name = names != nullptr ? names->of(value) : nullptr;
  return name != nullptr ? name : text("{}", value);
}

// Compares `value(ticket)` of every rank with that of the first rank in its group. `subject` leads the message.
template <class Value>
void check_same(Tickets tickets, std::string_view subject, std::string_view field, const Value& value,
                shunt_cluster_axis axis = SHUNT_CLUSTER_AXIS_NONE) {
  const int count = static_cast<int>(tickets.size());
  for (int rank = 1; rank < count; ++rank) {
    const int first =
        axis == SHUNT_CLUSTER_AXIS_NONE ? 0 : RankGroup::of(rank, count, tickets[0].columns, axis).first_rank;
    if (value(tickets[first]) != value(tickets[rank])) {
      fail(SHUNT_ERROR_MISMATCH, "{}: {} is {} on rank {} and {} on rank {}", subject, field, value(tickets[first]),
           first, value(tickets[rank]), rank);
    }
  }
}

void check_same_window(Tickets tickets, int index, const PlanSettings& own) {
  const auto record = [index](const Ticket& ticket) -> const WindowRecord& { return ticket.windows[index]; };
  check_same(tickets, "the ranks made their plans and buffers in different orders", "the operation",
             [&](const Ticket& ticket) { return record(ticket).name(); });

  const auto compare = [&](std::string_view field, const auto& value) {
    check_same(tickets, own.operation, field, value, own.cluster_axis);
  };
  check_same(tickets, own.operation, "cluster_axis",
             [&](const Ticket& ticket) { return spelt(record(ticket).cluster_axis, &kClusterAxisNames); });
  size_t listed = own.values.size();
  for (const Ticket& ticket : tickets) listed = std::min<size_t>(listed, record(ticket).num_settings);
  for (size_t at = 0; at < listed; ++at) {
    const auto value = [&](const Ticket& ticket) { return ticket.settings[record(ticket).first_setting + at]; };
    const auto as_float = [&](const Ticket& ticket) {
      return std::bit_cast<float>(static_cast<uint32_t>(value(ticket)));
    };
    if (own.values[at].is_float) {
      compare(own.values[at].name, as_float);
    } else if (const EnumNames* names = own.values[at].names) {
      compare(own.values[at].name, [&](const Ticket& ticket) { return spelt(value(ticket), names); });
    } else {
      compare(own.values[at].name, value);
    }
  }
  compare("the number of settings", [&](const Ticket& ticket) { return record(ticket).num_settings; });
  compare("peer_bytes", [&](const Ticket& ticket) { return record(ticket).bytes; });
}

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

// The first pair's obstacle, or empty if every rank can address every other's memory.
std::string obstacle_to_peer_memory(Tickets tickets) {
  for (const Ticket& from : tickets) {
    // A rank in the same place as the one before it meets the same obstacles.
    const Ticket& before = tickets[std::max(from.rank - 1, 0)];
    if (from.rank > 0 && from.process == before.process && from.location.gpu == before.location.gpu) continue;
    for (const Ticket& to : tickets) {
      if (std::string obstacle = obstacle_between(from, to); !obstacle.empty()) return obstacle;
    }
  }
  return {};
}

void check_fit_for_peer_memory(Tickets tickets) {
  for (const Ticket& ticket : tickets) {
    if (const int sharers = ranks_on_gpu_of(ticket, tickets); sharers > SHUNT_MAX_RANKS_PER_GPU) {
      fail(SHUNT_ERROR_UNSUPPORTED, "{} ranks of one process share the GPU of rank {}; SHUNT_MAX_RANKS_PER_GPU is {}",
           sharers, ticket.rank, SHUNT_MAX_RANKS_PER_GPU);
    }
  }
}

void check_fit_for_nccl(Tickets tickets) {
  for (const Ticket& ticket : tickets) {
    for (const Ticket& later : tickets.subspan(ticket.rank + 1)) {
      if (share_gpu(ticket, later)) {
        fail(SHUNT_ERROR_UNSUPPORTED,
             "the transport is NCCL, which takes one rank per GPU, but ranks {} and {} share one", ticket.rank,
             later.rank);
      }
    }
  }
}

}  // namespace

void check_same_mesh(Tickets tickets) {
  const auto compare = [&](std::string_view field, int32_t Ticket::* member, const EnumNames* names = nullptr) {
    check_same(tickets, "mesh", field, [&](const Ticket& ticket) { return spelt(ticket.*member, names); });
  };
  compare("num_ranks", &Ticket::num_ranks);
  for (size_t at = 0; at < tickets.size(); ++at) {
    require(tickets[at].rank == static_cast<int>(at), "tickets[{}] is that of rank {}; they must be in rank order", at,
            tickets[at].rank);
  }
  compare("columns", &Ticket::columns);
  compare("transport", &Ticket::transport, &kTransportNames);
  compare("the context's backend", &Ticket::backend, &kBackendNames);
  compare("the number of earlier connects", &Ticket::connects);
}

void check_same_windows(Tickets tickets, std::span<const PlanSettings* const> own) {
  // The windows that all have come first: a setting that differs is the likely cause of a count that does.
  const int common = std::ranges::min_element(tickets, {}, &Ticket::num_windows)->num_windows;
  for (int index = 0; index < common; ++index) check_same_window(tickets, index, *own[index]);
  for (const Ticket& ticket : tickets) {
    if (ticket.num_windows == common) continue;
    fail(SHUNT_ERROR_MISMATCH, "the ranks made different plans and buffers: rank {} has a new {} that rank {} lacks",
         ticket.rank, ticket.windows[common].name(), std::ranges::find(tickets, common, &Ticket::num_windows)->rank);
  }
}

shunt_transport choose_transport(Tickets tickets) {
  const Ticket& first = tickets.front();
  if (first.transport != SHUNT_TRANSPORT_NCCL) {
    const std::string obstacle = obstacle_to_peer_memory(tickets);
    if (obstacle.empty()) {
      check_fit_for_peer_memory(tickets);
      return SHUNT_TRANSPORT_PEER;
    }
    if (first.transport == SHUNT_TRANSPORT_PEER || first.backend != SHUNT_BACKEND_CUDA) {
      fail(SHUNT_ERROR_UNSUPPORTED, "the transport is peer memory, but {}", obstacle);
    }
  }
  check_fit_for_nccl(tickets);
  return SHUNT_TRANSPORT_NCCL;
}

std::vector<std::string> fallback_reasons(Tickets tickets, int rank) {
  const std::string of_mesh = obstacle_to_peer_memory(tickets);
  std::vector<std::string> reasons;
  for (const Ticket& peer : tickets) {
    std::string reason = obstacle_between(tickets[rank], peer);
    if (reason.empty()) reason = obstacle_between(peer, tickets[rank]);
    if (reason.empty()) reason = text("a mesh has one transport, and {}", of_mesh);
    reasons.push_back(std::move(reason));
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
