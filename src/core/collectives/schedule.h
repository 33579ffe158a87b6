// Who sends what to whom in a collective.
#pragma once

#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"

namespace shunt {

constexpr int kNobody = -1;

// A channel carries data a fixed distance round the group. Direct has one for every distance, and one step. Ring and
// linear have one to the next member and one to the previous, and each step forwards what the last one brought.
struct Schedule {
  shunt_topology topology = SHUNT_TOPOLOGY_DIRECT;
  int32_t size = 1;
  int32_t own = 0;

  SHUNT_HD constexpr int num_channels() const { return is_direct() || size == 1 ? size - 1 : 2; }
  SHUNT_HD constexpr int num_steps() const { return size == 1 ? 0 : hops(0); }

  // Members, or kNobody at the ends of a line.
  SHUNT_HD constexpr int destination(int channel) const { return member_at(shift(channel)); }
  SHUNT_HD constexpr int source(int channel) const { return member_at(-shift(channel)); }

  // The member whose shard leaves or arrives, or kNobody if the channel is idle.
  SHUNT_HD constexpr int sent_origin(int step, int channel) const {
    return step < hops(channel) && destination(channel) != kNobody ? member_at(-step * shift(channel)) : kNobody;
  }
  SHUNT_HD constexpr int received_origin(int step, int channel) const {
    return step < hops(channel) ? member_at(-(step + 1) * shift(channel)) : kNobody;
  }

 private:
  SHUNT_HD constexpr bool is_direct() const { return topology == SHUNT_TOPOLOGY_DIRECT; }

  SHUNT_HD constexpr int shift(int channel) const {
    if (is_direct()) return channel + 1;
    return channel == 0 ? 1 : -1;
  }

  // In a ring of even size, the opposite member is reached forwards.
  SHUNT_HD constexpr int hops(int channel) const {
    if (is_direct()) return 1;
    return topology == SHUNT_TOPOLOGY_RING ? (size - channel) / 2 : size - 1;
  }

  SHUNT_HD constexpr int member_at(int distance) const {
    const int member = own + distance;
    if (member >= 0 && member < size) return member;
    if (topology == SHUNT_TOPOLOGY_LINEAR) return kNobody;
    return member < 0 ? member + size : member - size;
  }
};

}  // namespace shunt
