// A host is a run of consecutive ranks that reach each other through peer memory.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"

namespace shunt {

// Every rank has a forwarder on each host, which is its only partner there. The host's ranks take that role in turn,
// and each is its own. So where all hosts have one size, a rank's forwarders have its own local number.
//
// A forwarder keeps a slot for each rank that it serves. Where hosts differ in size, the first or last may be vacant.
// In a group, read "member" for "rank".
struct Host {
  int32_t first = 0;
  int32_t size = 1;

  SHUNT_HD constexpr int end() const { return first + size; }
  SHUNT_HD constexpr bool holds(int rank) const { return rank >= first && rank < end(); }

  // A rank's place in a table of [slots, size].
  SHUNT_HD constexpr int position(int rank) const { return rank + (size - first % size) % size; }
  SHUNT_HD constexpr int forwarder(int rank) const { return first + position(rank) % size; }
  SHUNT_HD constexpr int slot(int rank) const { return position(rank) / size; }
  SHUNT_HD constexpr int num_slots(int num_ranks) const { return slot(num_ranks - 1) + 1; }

  // The rank that one of this host's ranks serves in a slot. It is outside [0, num_ranks) if the slot is vacant.
  SHUNT_HD constexpr int served(int forwarder, int slot) const { return slot * size + forwarder - first - position(0); }
};

}  // namespace shunt
