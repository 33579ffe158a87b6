#include "ops/collectives/links.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/collectives/make_mesh.h"
#include "ops/common/plan.h"
#include "transport/traffic.h"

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

int32_t num_buffers_of(const LinkSpec& spec) { return spec.num_buffers != 0 ? spec.num_buffers : kDefaultBuffers; }

int64_t message_bytes_of(const LinkSpec& spec, int members) {
  const int64_t affordable = num_buffers_of(spec) * (kBufferBytes / members / kQuantum * kQuantum);
  return std::clamp(round_up(spec.shard_bytes, kQuantum), kQuantum, affordable);
}

// Across hosts, a shard of the channels is all the messages of one forwarder.
LinkSpec on_host(LinkSpec spec, int64_t forwarded_bytes) {
  if (forwarded_bytes == 0) return spec;
  spec.shard_bytes = forwarded_bytes;
  spec.has_slots = true;
  return spec;
}

LinkLayout layout_on(const LinkSpec& spec, const shunt_mesh_desc& mesh, const Hosts& of_mesh) {
  const RankGroup group = RankGroup::of(mesh, spec.cluster_axis);
  return {spec, group, of_mesh.of(group)};
}

WindowSpec window_spec(const LinkSpec& spec, PlanSettings settings) {
  settings.cluster_axis = spec.cluster_axis;
  return {std::move(settings), [spec](const Window& window) {
            const LinkLayout layout(spec, window.group(), window.hosts());
            return WindowSpec::Contents{static_cast<size_t>(layout.bytes), layout.channels.first_words()};
          }};
}

}  // namespace

LinkGeometry::LinkGeometry(const LinkSpec& spec, const RankGroup& group) : spec_(spec), group_(group) {
  spec_.num_buffers = num_buffers_of(spec);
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

int64_t LinkGeometry::bytes() const {
  return round_up(staging_offset() + least_slot_bytes_ * max_channels_ * spec_.num_buffers * slots_per_buffer(),
                  kAlignment);
}

std::vector<uint32_t> LinkGeometry::first_words() const {
  const size_t words_per_channel = control_bytes() / sizeof(uint32_t);
  std::vector<uint32_t> words(staging_offset() / sizeof(uint32_t), kFirstEpoch);
  constexpr ChannelHeader kHeader;
  for (int channel = 0; channel < max_channels_; ++channel)
    std::memcpy(&words[channel * words_per_channel], &kHeader, sizeof kHeader);
  return words;
}

LinkLayout::LinkLayout(const LinkSpec& given, const RankGroup& group, const Hosts& hosts)
    : host(hosts.host_of(group.own)),
      num_clients(host.num_clients(group.size)),
      message_bytes(hosts.count() > 1 ? message_bytes_of(given, group.size) : 0),
      channels(on_host(given, num_clients * message_bytes),
               {host.size, group.own - host.first, group.rank(host.first), group.rank_stride}),
      bytes(channels.bytes()) {
  const auto take = [&](int64_t messages) { return std::exchange(bytes, bytes + messages * message_bytes); };
  by_member = take(int64_t{num_clients} * host.size);
  by_client = host.size > 1 ? take(num_clients) : by_member;
  by_host = take(given.sums ? hosts.count() : 0);
  extra = round_up(bytes, kAlignment);
  bytes = extra + (hosts.count() > 1 ? given.extra_bytes_across_hosts : given.extra_bytes_on_one_host);
}

shunt_sizes link_sizes(const LinkSpec& spec, const shunt_mesh_desc& mesh) {
  return {.peer_bytes = static_cast<size_t>(layout_on(spec, mesh, Hosts(mesh)).bytes)};
}

Links::Links(const std::shared_ptr<Device>& device, const std::shared_ptr<Mesh>& mesh, const LinkSpec& spec,
             PlanSettings settings)
    : mesh_(mesh ? mesh : make_mesh(device, queried_ranks(nullptr))),
      spec_(spec),
      layout_(layout_on(spec, mesh_->desc(), mesh_->hosts())),
      window_(mesh_, window_spec(spec, std::move(settings)),
              [this](const Window& window) { layout_ = LinkLayout(spec_, window.group(), window.hosts()); }) {}

GroupWindows Links::windows() const {
  mesh_->check_alive();
  window_.check_connected();
  const LinkGeometry& channels = geometry();
  return {.members = window_.table() + layout_.host.first,
          .own = window_.data(),
          .group = channels.group(),
          .schedule = channels.schedule(),
          .max_teams = mesh_->budget(),
          .control_bytes = channels.control_bytes(),
          .num_buffers = channels.spec().num_buffers,
          .slots_per_buffer = channels.slots_per_buffer(),
          .slots_offset = channels.staging_offset(),
          .slot_bytes = channels.slot_bytes(mesh_->budget()),
          .spin_limit = mesh_->spin_limit()};
}

bool Links::is_small(int64_t shard_bytes) const { return shard_bytes * geometry().group().size <= kSmallBytes; }

void Links::count_relayed(int64_t shard_bytes) const {
  const Schedule schedule = geometry().schedule();
  for (int edge = 0; edge < schedule.num_edges(); ++edge) {
    for (int step = 0; step < schedule.num_steps(); ++step) {
      if (schedule.sent_origin(step, edge) == kNobody) continue;
      mesh_->traffic().add(geometry().group().rank(schedule.destination(edge)), shard_bytes);
    }
  }
}

}  // namespace shunt
