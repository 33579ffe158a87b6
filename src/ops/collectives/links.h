// The window behind a collective: its channels' flags, packets and staging slots, or over NCCL its message buffers.
#pragma once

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
  bool sums = false;        // then a rank stages its own term too, and NCCL needs a send buffer
  bool has_slots = true;
  int64_t peer_extra_bytes = 0;  // the plan's own, after the rest
  int64_t nccl_extra_bytes = 0;
};

// Sizes follow from the description alone. Only the number of channels in use depends on the ranks' budgets.
class LinkGeometry {
 public:
  LinkGeometry(const LinkSpec& spec, const shunt_mesh_desc& mesh);

  const LinkSpec& spec() const { return spec_; }
  const RankGroup& group() const { return group_; }
  Schedule schedule() const { return {spec_.topology, group_.size, group_.own}; }

  // How many channels serve shards of `bytes`, with `budget` teams running at once. The links take them in turn.
  int channels(int64_t bytes, int budget) const;
  // Over peer memory: the size of a staging slot. Fewer channels get larger slots.
  int64_t slot_bytes(int budget) const;
  // Over NCCL: what one exchange carries of each shard.
  int64_t message_stride() const;

  // The low-latency layout. It has no channels if the spec asks for a schedule of its own.
  const PacketLayout& packets() const { return packets_; }

  int32_t control_bytes() const;
  int32_t slots_per_buffer() const;
  int64_t staging_offset() const;
  int64_t extra_offset(bool over_nccl) const;
  size_t bytes(bool over_nccl) const;
  shunt_sizes sizes(const shunt_mesh_desc& mesh) const;
  std::vector<uint32_t> first_words() const;

 private:
  LinkSpec spec_;
  RankGroup group_;
  int max_channels_ = std::numeric_limits<int>::max();
  PacketLayout packets_;
  int64_t least_slot_bytes_ = 0;  // with max_channels_ in use
};

inline shunt_sizes link_sizes(const LinkSpec& spec, const shunt_mesh_desc& mesh) {
  return LinkGeometry(spec, mesh).sizes(mesh);
}

class Links {
 public:
  // With no mesh, the rank is alone.
  Links(const std::shared_ptr<Device>& device, const std::shared_ptr<Mesh>& mesh, const LinkSpec& spec,
        PlanSettings settings);

  const LinkGeometry& geometry() const { return geometry_; }
  const Window& window() const { return window_; }
  Mesh& mesh() const { return *mesh_; }
  shunt_sizes sizes() const { return geometry_.sizes(mesh_->desc()); }

  // Throws unless the mesh is alive and has connected since this was made.
  GroupWindows windows() const;
  Division divide(Piece range) const { return Division::of(range, geometry_.channels(range.bytes, mesh_->budget())); }
  // For a small call, one round of flags and a staging copy beat the two rounds that reaching into a buffer takes.
  bool is_small(int64_t shard_bytes) const;

  bool fits_packets(int64_t shard_bytes, const Walk& walk) const {
    return walk.num_dims == 1 && shard_bytes <= geometry_.packets().capacity();
  }

  // Over NCCL: [group size, message_stride] each.
  std::byte* receive_buffer() const { return window_.data() + geometry_.staging_offset(); }
  std::byte* send_buffer() const { return receive_buffer() + geometry_.group().size * geometry_.message_stride(); }
  std::byte* extra() const { return window_.data() + geometry_.extra_offset(window_.is_over_nccl()); }

 private:
  std::shared_ptr<Mesh> mesh_;
  LinkGeometry geometry_;
  Window window_;
};

}  // namespace shunt
