// Which communicators a mesh needs.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "transport/connect/ticket.h"

namespace shunt::nccl {

// A communicator takes one rank of each GPU. As a rule that is the whole mesh, on one rail. Where ranks share GPUs,
// rail i has the i-th rank of each, counting round.
class Rails {
 public:
  static constexpr int kNone = -1;

  // One rail.
  explicit Rails(int num_ranks);
  explicit Rails(std::span<const Ticket> tickets);

  int count() const { return static_cast<int>(roots_.size()); }
  // The rank whose ticket carries a rail's id.
  int root(int rail) const { return roots_[rail]; }
  bool is_root(int rank) const { return std::ranges::find(roots_, rank) != roots_.end(); }
  bool holds(int rail, int rank) const { return rail % seats_[rank].sharers == seats_[rank].index; }
  std::vector<int> members(int rail) const;
  // The first rail that holds both, or kNone.
  int between(int a, int b) const;

 private:
  // A rank's place among those of its GPU.
  struct Seat {
    int index = 0;
    int sharers = 1;
  };

  std::vector<Seat> seats_;
  std::vector<int> roots_;
};

}  // namespace shunt::nccl
