#include "ops/collectives/links.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/collectives/make_mesh.h"
#include "ops/common/plan.h"

namespace shunt {
namespace {

constexpr int64_t kQuantum = Division::kQuantum;
constexpr int64_t kAlignment = 256;
constexpr int kDefaultBuffers = 2;
constexpr int kMostPlannedChannels = 128;
constexpr int64_t kChannelWorkBytes = 32 << 10;  // of all shards together: one trip to memory for a block
constexpr int64_t kBufferBytes = 8 << 20;        // one slot of every channel and edge together
constexpr int64_t kLeastUsefulSlot = 4 << 10;
constexpr int64_t kLargestSlot = 256 << 10;
constexpr int64_t kSmallBytes = 64 << 10;  // of all shards together

PacketLayout packet_layout(const LinkSpec& spec, int members, int64_t offset) {
  const bool is_plain =
      spec.topology == SHUNT_TOPOLOGY_DIRECT && spec.num_links == 1 && spec.num_workers == 0 && spec.num_buffers == 0;
  if (!is_plain || !spec.has_slots || members == 1 || spec.shard_bytes == 0) return {.offset = offset};
  const auto words =
      static_cast<int>(ceil_div(std::min(spec.shard_bytes, kSmallBytes / members), PacketLayout::kWordBytes));
  return {offset, ceil_div(words, PacketLayout::kMaxWords), std::min(words, PacketLayout::kMaxWords), members};
}

WindowSpec window_spec(const LinkGeometry& geometry, PlanSettings settings) {
  WindowSpec spec{.peer_bytes = geometry.bytes(false), .nccl_bytes = geometry.bytes(true)};
  spec.first_words = geometry.first_words();
  spec.settings = std::move(settings);
  spec.settings.cluster_axis = geometry.spec().cluster_axis;
  return spec;
}

}  // namespace

LinkGeometry::LinkGeometry(const LinkSpec& spec, const shunt_mesh_desc& mesh)
    : spec_(spec), group_(RankGroup::of(mesh, spec.cluster_axis)) {
  if (spec_.num_buffers == 0) spec_.num_buffers = kDefaultBuffers;
  const int64_t slots = std::max(slots_per_buffer(), 1);
  max_channels_ =
      channels(spec_.shard_bytes,
               static_cast<int>(std::min<int64_t>(kMostPlannedChannels, kBufferBytes / (slots * kLeastUsefulSlot))));
  const int64_t affordable = std::min(kBufferBytes / (slots * max_channels_), kLargestSlot) / kQuantum * kQuantum;
  least_slot_bytes_ =
      std::max(std::min(Division::of({0, spec_.shard_bytes}, max_channels_).channel_bytes, affordable), kQuantum);
  packets_ = packet_layout(spec, group_.size, int64_t{max_channels_} * control_bytes());
}

int LinkGeometry::channels(int64_t bytes, int budget) const {
  if (spec_.num_workers > 0) return spec_.num_links * spec_.num_workers;
  const int64_t useful = std::min<int64_t>({ceil_div(bytes * group_.size, kChannelWorkBytes), budget, max_channels_});
  return spec_.num_links * std::max(static_cast<int>(useful) / spec_.num_links, 1);
}

int64_t LinkGeometry::slot_bytes(int budget) const {
  return std::min(least_slot_bytes_ * (max_channels_ / channels(spec_.shard_bytes, budget)), kLargestSlot);
}

int64_t LinkGeometry::message_stride() const {
  const int64_t affordable = spec_.num_buffers * (kBufferBytes / group_.size / kQuantum * kQuantum);
  return std::clamp(round_up(spec_.shard_bytes, kQuantum), kQuantum, affordable);
}

int32_t LinkGeometry::control_bytes() const {
  return static_cast<int32_t>(
      round_up(sizeof(ChannelHeader) + sizeof(uint32_t) * 2 * schedule().num_edges(), kQuantum));
}

int32_t LinkGeometry::slots_per_buffer() const {
  if (!spec_.has_slots || group_.size == 1) return 0;
  return schedule().num_edges() + (spec_.sums ? 1 : 0);
}

int64_t LinkGeometry::staging_offset() const {
  return round_up(packets_.offset + packets_.channels * packets_.channel_bytes(), kAlignment);
}

int64_t LinkGeometry::extra_offset(bool over_nccl) const {
  const int64_t staging = over_nccl ? message_stride() * group_.size * (spec_.sums ? 2 : 1)
                                    : least_slot_bytes_ * max_channels_ * spec_.num_buffers * slots_per_buffer();
  return round_up(staging_offset() + staging, kAlignment);
}

size_t LinkGeometry::bytes(bool over_nccl) const {
  return extra_offset(over_nccl) + (over_nccl ? spec_.nccl_extra_bytes : spec_.peer_extra_bytes);
}

std::vector<uint32_t> LinkGeometry::first_words() const {
  const size_t words_per_channel = control_bytes() / sizeof(uint32_t);
  std::vector<uint32_t> words(staging_offset() / sizeof(uint32_t), kFirstEpoch);
  constexpr ChannelHeader kHeader;
  for (int channel = 0; channel < max_channels_; ++channel)
    std::memcpy(&words[channel * words_per_channel], &kHeader, sizeof kHeader);
  return words;
}

shunt_sizes LinkGeometry::sizes(const shunt_mesh_desc& mesh) const {
  return {.struct_size = sizeof(shunt_sizes), .peer_bytes = bytes(mesh.transport == SHUNT_TRANSPORT_NCCL)};
}

Links::Links(const std::shared_ptr<Device>& device, const std::shared_ptr<Mesh>& mesh, const LinkSpec& spec,
             PlanSettings settings)
    : mesh_(mesh ? mesh : make_mesh(device, queried_ranks(nullptr))),
      geometry_(spec, mesh_->desc()),
      window_(mesh_, window_spec(geometry_, std::move(settings))) {}

GroupWindows Links::windows() const {
  mesh_->check_alive();
  window_.check_connected();
  return {.members = window_.table(),
          .own = window_.data(),
          .group = geometry_.group(),
          .schedule = geometry_.schedule(),
          .max_teams = mesh_->budget(),
          .control_bytes = geometry_.control_bytes(),
          .num_buffers = geometry_.spec().num_buffers,
          .slots_per_buffer = geometry_.slots_per_buffer(),
          .slots_offset = geometry_.staging_offset(),
          .slot_bytes = geometry_.slot_bytes(mesh_->budget()),
          .spin_limit = mesh_->spin_limit()};
}

bool Links::is_small(int64_t shard_bytes) const { return shard_bytes * geometry_.group().size <= kSmallBytes; }

}  // namespace shunt
