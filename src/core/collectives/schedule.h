// Who sends what to whom in a collective.
#pragma once

#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"

namespace shunt {

constexpr int kNobody = -1;

// An edge carries data from every member to the one a fixed distance round the group. Direct has an edge for every
// distance, and one step. Ring and linear have an edge to the next member and one to the previous, and each step
// forwards what the last one brought.
struct Schedule {
  shunt_topology topology = SHUNT_TOPOLOGY_DIRECT;
  int32_t size = 1;
  int32_t own = 0;

  SHUNT_HD constexpr int num_edges() const { return is_direct() || size == 1 ? size - 1 : 2; }
  SHUNT_HD constexpr int num_steps() const { return size == 1 ? 0 : hops(0); }

  // The member at the edge's other end, or kNobody at the ends of a line.
  SHUNT_HD constexpr int destination(int edge) const { return member_at(shift(edge)); }
  SHUNT_HD constexpr int source(int edge) const { return member_at(-shift(edge)); }

  // The member whose shard leaves or arrives, or kNobody if the edge is idle.
  SHUNT_HD constexpr int sent_origin(int step, int edge) const {
    return step < hops(edge) && destination(edge) != kNobody ? member_at(-step * shift(edge)) : kNobody;
  }
  SHUNT_HD constexpr int received_origin(int step, int edge) const {
    return step < hops(edge) ? member_at(-(step + 1) * shift(edge)) : kNobody;
  }

 private:
  SHUNT_HD constexpr bool is_direct() const { return topology == SHUNT_TOPOLOGY_DIRECT; }

  SHUNT_HD constexpr int shift(int edge) const {
    if (is_direct()) return edge + 1;
    return edge == 0 ? 1 : -1;
  }

  // In a ring of even size, the opposite member is reached forwards.
  SHUNT_HD constexpr int hops(int edge) const {
    if (is_direct()) return 1;
    return topology == SHUNT_TOPOLOGY_RING ? (size - edge) / 2 : size - 1;
  }

  SHUNT_HD constexpr int member_at(int distance) const {
    const int member = own + distance;
    if (member >= 0 && member < size) return member;
    if (topology == SHUNT_TOPOLOGY_LINEAR) return kNobody;
    return member < 0 ? member + size : member - size;
  }
};

}  // namespace shunt
