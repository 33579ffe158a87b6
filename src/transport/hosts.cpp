#include "transport/hosts.h"

#include <algorithm>
#include <utility>

#include "transport/connect/identity.h"

namespace shunt {

int described_host_size(int num_ranks, int ranks_per_host, shunt_transport transport) {
  if (ranks_per_host > 0) return std::min(ranks_per_host, num_ranks);
  return transport == SHUNT_TRANSPORT_NCCL ? 1 : num_ranks;
}

Hosts::Hosts(std::vector<int32_t> bounds) : bounds_(std::move(bounds)) {}

Hosts::Hosts(const shunt_mesh_desc& mesh) {
  const int size = described_host_size(mesh.num_ranks, mesh.ranks_per_host, mesh.transport);
  for (int first = 0; first < mesh.num_ranks; first += size) bounds_.push_back(first);
  bounds_.push_back(mesh.num_ranks);
}

Hosts Hosts::of(const RankGroup& group) const {
  std::vector<int32_t> bounds = {0};
  for (int member = 1; member < group.size; ++member) {
    if (!host_of(group.rank(member - 1)).holds(group.rank(member))) bounds.push_back(member);
  }
  bounds.push_back(group.size);
  return Hosts(std::move(bounds));
}

int Hosts::index_of(int rank) const {
  return static_cast<int>(std::ranges::upper_bound(bounds_, rank) - bounds_.begin()) - 1;
}

uint64_t Hosts::digest() const { return count() == 1 ? 0 : shunt::digest(bounds_.data(), bounds().size_bytes()); }

}  // namespace shunt
