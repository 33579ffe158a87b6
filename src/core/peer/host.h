// A host is a run of consecutive ranks that reach each other through peer memory.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"

namespace shunt {

// Every rank has a forwarder on each host, which is its only partner there. The host's ranks take that role in turn,
// and each is its own. So where all hosts have one size, a rank's forwarders have its own local number.
//
// The ranks that a forwarder serves are its clients. Where hosts differ in size, its first or last may be vacant.
// In a group, read "member" for "rank".
struct Host {
  int32_t first = 0;
  int32_t size = 1;

  SHUNT_HD constexpr int end() const { return first + size; }
  SHUNT_HD constexpr bool holds(int rank) const { return rank >= first && rank < end(); }

  // A rank's place in a table of [clients, size].
  SHUNT_HD constexpr int position(int rank) const { return rank + (size - first % size) % size; }
  SHUNT_HD constexpr int forwarder(int rank) const { return first + position(rank) % size; }
  SHUNT_HD constexpr int client_index(int rank) const { return position(rank) / size; }
  SHUNT_HD constexpr int num_clients(int num_ranks) const { return client_index(num_ranks - 1) + 1; }

  // A client of one of this host's ranks. A vacant one lies outside [0, num_ranks).
  SHUNT_HD constexpr int client(int forwarder, int index) const {
    return index * size + forwarder - first - position(0);
  }
};

}  // namespace shunt
