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

void check_same_window(Tickets tickets, int index, const PlanSettings& own, bool is_one_host) {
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
    const auto value = [&](const Ticket& ticket) { return ticket.settings_of(index)[at]; };
    const auto as_float = [&](const Ticket& ticket) {
      return std::bit_cast<float>(static_cast<uint32_t>(value(ticket)));
    };
    if (own.values[at].may_differ) continue;
    if (own.values[at].is_float) {
      compare(own.values[at].name, as_float);
    } else if (const EnumNames* names = own.values[at].names) {
      compare(own.values[at].name, [&](const Ticket& ticket) { return spelt(value(ticket), names); });
    } else {
      compare(own.values[at].name, value);
    }
  }
  compare("the number of settings", [&](const Ticket& ticket) { return record(ticket).num_settings; });
  if (is_one_host) compare("peer_bytes", [&](const Ticket& ticket) { return record(ticket).bytes; });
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
  check_same(tickets, "mesh", "exchange_bytes", [](const Ticket& ticket) { return ticket.exchange_bytes; });
  compare("the context's backend", &Ticket::backend, &kBackendNames);
  compare("the number of earlier connects", &Ticket::connects);
}

void check_same_windows(Tickets tickets, std::span<const PlanSettings* const> own, const Hosts& hosts) {
  // The windows that all have come first: a setting that differs is the likely cause of a count that does.
  const int common = std::ranges::min_element(tickets, {}, &Ticket::num_windows)->num_windows;
  for (int index = 0; index < common; ++index) check_same_window(tickets, index, *own[index], hosts.count() == 1);
  for (const Ticket& ticket : tickets) {
    if (ticket.num_windows == common) continue;
    fail(SHUNT_ERROR_MISMATCH, "the ranks made different plans and buffers: rank {} has a new {} that rank {} lacks",
         ticket.rank, ticket.windows[common].name(), std::ranges::find(tickets, common, &Ticket::num_windows)->rank);
  }
}

}  // namespace shunt
