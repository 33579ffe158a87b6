// How the ranks of a mesh, or the members of a group, fall into hosts.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "capi.h"
#include "core/peer/host.h"
#include "core/peer/rank_group.h"

namespace shunt {

// The size that a description gives this rank's host.
int described_host_size(int num_ranks, int ranks_per_host, shunt_transport transport);

class Hosts {
 public:
  // `bounds` holds each host's first rank, and then the number of ranks.
  explicit Hosts(std::vector<int32_t> bounds);
  // As far as a checked description tells: every host is like this rank's, but the last may be smaller.
  explicit Hosts(const shunt_mesh_desc& mesh);

  // The hosts of a group, by its members' numbers.
  Hosts of(const RankGroup& group) const;

  int count() const { return static_cast<int>(bounds_.size()) - 1; }
  int num_ranks() const { return bounds_.back(); }
  std::span<const int32_t> bounds() const { return bounds_; }
  Host operator[](int index) const { return {bounds_[index], bounds_[index + 1] - bounds_[index]}; }
  int index_of(int rank) const;
  Host host_of(int rank) const { return (*this)[index_of(rank)]; }

  // It is 0 for one host.
  uint64_t digest() const;

  // Calls visit(host's index, rank) for the forwarder of `rank` on each other host.
  template <class Visit>
  void for_each_forwarder(int rank, const Visit& visit) const {
    for (int index = 0; index < count(); ++index) {
      if (const Host host = (*this)[index]; !host.holds(rank)) visit(index, host.forwarder(rank));
    }
  }

  // Calls visit(index, rank) for each client of `forwarder` on another host.
  template <class Visit>
  void for_each_client(int forwarder, const Visit& visit) const {
    const Host host = host_of(forwarder);
    for (int index = 0; index < host.num_clients(num_ranks()); ++index) {
      const int rank = host.client(forwarder, index);
      if (rank >= 0 && rank < num_ranks() && rank != forwarder) visit(index, rank);
    }
  }

 private:
  std::vector<int32_t> bounds_;
};

}  // namespace shunt
