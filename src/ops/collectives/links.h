// The window behind a collective: its channels' flags, packets and staging slots, and across hosts its messages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "capi.h"
#include "core/collectives/channel.h"
#include "core/collectives/low_latency.h"
#include "core/collectives/transfer.h"
#include "transport/window.h"

namespace shunt {

struct LinkSpec {
  shunt_cluster_axis cluster_axis = SHUNT_CLUSTER_AXIS_NONE;
  shunt_topology topology = SHUNT_TOPOLOGY_DIRECT;
  int64_t shard_bytes = 0;  // of the longest shard or part
  int32_t num_links = 1;
  int32_t num_workers = 0;  // 0 follows the message and the budget
  int32_t num_buffers = 0;  // 0 is two
  bool sums = false;        // then a rank stages its own term too, and across hosts receives one from each
  bool has_slots = true;
  int64_t extra_bytes_on_one_host = 0;  // the plan's own, after the rest
  int64_t extra_bytes_across_hosts = 0;
};

// The channels among the members of one host. Sizes follow from the spec alone: only the number of channels in use
// depends on the ranks' budgets.
class LinkGeometry {
 public:
  LinkGeometry(const LinkSpec& spec, const RankGroup& group);

  const LinkSpec& spec() const { return spec_; }
  const RankGroup& group() const { return group_; }
  Schedule schedule() const { return {spec_.topology, group_.size, group_.own}; }

  // How many channels serve shards of `bytes`, with `budget` teams running at once. The links take them in turn.
  int channels(int64_t bytes, int budget) const;
  // The size of a staging slot. Fewer channels get larger slots.
  int64_t slot_bytes(int budget) const;

  // The low-latency layout. It has no channels if the spec asks for a schedule of its own.
  const PacketLayout& packets() const { return packets_; }

  int32_t control_bytes() const;
  int32_t slots_per_buffer() const;
  int64_t staging_offset() const;
  int64_t bytes() const;
  std::vector<uint32_t> first_words() const;

 private:
  LinkSpec spec_;
  RankGroup group_;
  int max_channels_ = std::numeric_limits<int>::max();
  PacketLayout packets_;
  int64_t least_slot_bytes_ = 0;  // with max_channels_ in use
};

// A group that spans hosts works in rounds, each of which moves one range of every shard as a message. Messages cross
// between a member and its forwarders, and the channels carry those of all a forwarder's clients at once.
struct LinkLayout {
  // `hosts` count in members.
  LinkLayout(const LinkSpec& given, const RankGroup& group, const Hosts& hosts);

  Host host;
  int32_t num_clients;
  int64_t message_bytes;  // the most that a round moves of each shard; 0 on one host
  LinkGeometry channels;
  // Offsets of messages, by Host::position, by client and by host. A host of one member has the first two in one place.
  int64_t by_member = 0;
  int64_t by_client = 0;
  int64_t by_host = 0;
  int64_t extra = 0;
  int64_t bytes = 0;
};

shunt_sizes link_sizes(const LinkSpec& spec, const shunt_mesh_desc& mesh);

class Links {
 public:
  // With no mesh, the rank is alone.
  Links(const std::shared_ptr<Device>& device, const std::shared_ptr<Mesh>& mesh, const LinkSpec& spec,
        PlanSettings settings);

  const LinkSpec& spec() const { return spec_; }
  const RankGroup& group() const { return window_.group(); }
  const LinkLayout& layout() const { return layout_; }
  const LinkGeometry& geometry() const { return layout_.channels; }
  const Window& window() const { return window_; }
  Mesh& mesh() const { return *mesh_; }
  shunt_sizes sizes() const { return {.peer_bytes = window_.bytes()}; }

  // Of this host's members. Throws unless the mesh is alive and has connected since this was made.
  GroupWindows windows() const;
  Division divide(Piece range) const { return Division::of(range, geometry().channels(range.bytes, mesh_->budget())); }
  // For a small call, one round of flags and a staging copy beat the two rounds that reaching into a buffer takes.
  bool is_small(int64_t shard_bytes) const;

  bool fits_packets(int64_t shard_bytes, const Walk& walk) const {
    return walk.num_dims == 1 && shard_bytes <= geometry().packets().capacity();
  }

  std::byte* at(int64_t offset) const { return window_.data() + offset; }
  std::byte* extra() const { return at(layout_.extra); }

  // Across hosts: calls visit(division, stride) for each round of shards of up to `longest` bytes. The division is for
  // the launch that packs or unpacks the round, and its messages lie `stride` bytes apart.
  template <class Visit>
  void for_each_round(int64_t longest, const Visit& visit) const {
    for (int64_t first = 0; first < longest; first += layout_.message_bytes) {
      const Piece range{first, std::min(layout_.message_bytes, longest - first)};
      visit(Division::of(range, geometry().channels(range.bytes * layout_.num_clients, mesh_->budget())),
            round_up(range.bytes, Division::kQuantum));
    }
  }
  // Counts what this rank sends in one collective among its host's members, with shards of so many bytes.
  void count_relayed(int64_t shard_bytes) const;

 private:
  std::shared_ptr<Mesh> mesh_;
  LinkSpec spec_;
  LinkLayout layout_;
  Window window_;  // last, since connecting may set the layout at once
};

}  // namespace shunt
