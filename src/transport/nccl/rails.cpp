#include "transport/nccl/rails.h"

#include <iterator>
#include <map>
#include <utility>

namespace shunt::nccl {

Rails::Rails(int num_ranks) : seats_(num_ranks), roots_{0} {}

Rails::Rails(std::span<const Ticket> tickets) : seats_(tickets.size()) {
  std::map<std::pair<uint64_t, uint64_t>, int> sharers;
  const auto sharers_of = [&](const Ticket& ticket) -> int& {
    return sharers[{ticket.location.host, ticket.location.gpu}];
  };
  for (const Ticket& ticket : tickets) {
    const int index = seats_[ticket.rank].index = sharers_of(ticket)++;
    if (index == count()) roots_.push_back(ticket.rank);
  }
  for (const Ticket& ticket : tickets) seats_[ticket.rank].sharers = sharers_of(ticket);
}

std::vector<int> Rails::members(int rail) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(seats_); ++rank) {
    if (holds(rail, rank)) ranks.push_back(rank);
  }
  return ranks;
}

int Rails::between(int a, int b) const {
  for (int rail = 0; rail < count(); ++rail) {
    if (holds(rail, a) && holds(rail, b)) return rail;
  }
  return kNone;
}

}  // namespace shunt::nccl
