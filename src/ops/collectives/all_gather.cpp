#include "ops/collectives/all_gather.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arguments.h"
#include "ops/collectives/queue.h"
#include "transport/peer_memory.h"

namespace shunt {
namespace {

using Path = AllGatherParams::Path;

// All that decides the path is the same on every rank. A rank with an empty shard may have no input to look up.
void choose_path(const Links& links, AllGatherParams& params, const Placement& placement) {
  const int64_t longest = placement.longest_bytes();
  if (links.fits_packets(longest, params.walk)) {
    params.path = Path::kLowLatency;
    params.packets = links.geometry().packets();
    params.division = params.packets.divide(longest);
    return;
  }
  params.division = links.divide({0, longest});
  params.chunks = ceil_div(params.division.channel_bytes, params.windows.slot_bytes);
  if (params.windows.group.size == 1) {
    params.path = Path::kPull;
    return;
  }
  if (links.is_small(longest)) return;
  params.shared = links.mesh().find_shared(params.output, placement.output_bytes);
  if (params.shared.exists()) {
    params.path = Path::kPush;
  } else if (params.windows.schedule.topology == SHUNT_TOPOLOGY_DIRECT && placement.shortest > 0) {
    params.shared = links.mesh().find_shared(params.input, longest);
    if (params.shared.exists()) params.path = Path::kPull;
  }
}

// A launch lists only so many shards of different lengths. All ranks know all lengths, so they make the same launches.
void queue_by_shards(const Links& links, AllGatherParams params, const Placement& placement, Stream stream) {
  for (int member = 0; member < params.windows.group.size; member += params.shards.count) {
    params.shards = placement.shards(member);
    Queue(*links.mesh().device(), stream).push(params);
  }
}

AllGatherParams params_of(const Links& links, const Placement& placement, const void* input, void* output,
                          bool is_in_place) {
  return {.windows = links.windows(),
          .input = static_cast<const std::byte*>(input),
          .output = static_cast<std::byte*>(output),
          .is_in_place = is_in_place,
          .walk = placement.walk};
}

// `placement` has a shard for each of this host's members.
void queue_on_host(const Links& links, AllGatherParams params, const Placement& placement, Stream stream) {
  choose_path(links, params, placement);
  queue_by_shards(links, params, placement, stream);
}

// Whether every member is on a host of its own.
bool has_one_level(const Links& links) { return links.window().hosts().count() == links.group().size; }

Schedule whole_schedule(const Links& links) { return {links.spec().topology, links.group().size, links.group().own}; }

// One round of a group that spans hosts, up to the launch that places the shards.
class NetworkRound {
 public:
  NetworkRound(const Links& links, const AllGatherParams& params, const Placement& placement, Stream stream)
      : links_(links), layout_(links.layout()), params_(params), placement_(placement), stream_(stream) {}

  // The shards follow the schedule, and each is passed on from where it has arrived.
  void queue_in_one_level() const {
    const Schedule schedule = whole_schedule(links_);
    for (int step = 0; step < schedule.num_steps(); ++step) {
      links_.window().exchange(stream_, [&](Messages& messages) {
        for (int edge = 0; edge < schedule.num_edges(); ++edge) {
          const int sent = schedule.sent_origin(step, edge);
          const int received = schedule.received_origin(step, edge);
          if (sent != kNobody) send(messages, schedule.destination(edge), sent);
          if (received != kNobody) receive(messages, schedule.source(edge), received);
        }
      });
    }
  }

  // Each shard crosses to its forwarders, and the members of each host then gather what they hold.
  void queue_in_two_levels() const {
    const Hosts& hosts = links_.window().hosts();
    links_.window().exchange(stream_, [&](Messages& messages) {
      hosts.for_each_forwarder(own(), [&](int /*host*/, int forwarder) { send(messages, forwarder, own()); });
      hosts.for_each_client(own(), [&](int /*client*/, int origin) { receive(messages, origin, origin); });
    });
    if (layout_.host.size == 1) return;
    if (const Piece mine = params_.division.whole(placement_.bytes(own())); mine.bytes > 0)
      links_.mesh().device()->copy(held(own(), mine), params_.input + mine.first, mine.bytes, stream_);

    std::array<int64_t, SHUNT_MAX_RANKS> lengths;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled at once
    lengths.fill(1);
    const int64_t stride = params_.message_stride;
    const int64_t row_bytes = layout_.host.size * stride;
    const Placement by_forwarder{
        .lengths = std::span(lengths).first(layout_.host.size),
        .walk = {.num_dims = 2, .extents = {0, layout_.num_clients}, .strides = {1, row_bytes}},
        .axis_unit = stride,
        .bytes_per_length = layout_.num_clients * stride,
        .shortest = 1,
        .longest = 1,
        .output_bytes = layout_.num_clients * row_bytes};
    queue_on_host(links_,
                  params_of(links_, by_forwarder, links_.at(layout_.by_client), links_.at(layout_.by_member), false),
                  by_forwarder, stream_);
    links_.count_relayed(by_forwarder.bytes_per_length);
  }

 private:
  int own() const { return links_.group().own; }

  std::byte* held(int origin, Piece piece) const {
    return links_.at(layout_.by_client + layout_.host.client_index(origin) * params_.message_stride + piece.first -
                     params_.division.range.first);
  }

  // Each link is a message of its own.
  template <class Add>
  void for_each_link(int origin, const Add& add) const {
    const Division by_link = Division::of(params_.division.range, links_.spec().num_links);
    for (int link = 0; link < by_link.channels; ++link) {
      if (const Piece piece = by_link.piece(link, placement_.bytes(origin)); piece.bytes > 0) add(piece);
    }
  }

  void send(Messages& messages, int member, int origin) const {
    for_each_link(origin, [&](Piece piece) {
      messages.send(member, origin == own() ? params_.input + piece.first : held(origin, piece), piece.bytes);
    });
  }

  void receive(Messages& messages, int member, int origin) const {
    for_each_link(origin, [&](Piece piece) { messages.receive(member, held(origin, piece), piece.bytes); });
  }

  const Links& links_;
  const LinkLayout& layout_;
  const AllGatherParams& params_;
  const Placement& placement_;
  Stream stream_;
};

}  // namespace

void queue_all_gather(const Links& links, const Placement& placement, const void* input, void* output, bool is_in_place,
                      Stream stream) {
  AllGatherParams params = params_of(links, placement, input, output, is_in_place);
  if (placement.longest_bytes() == 0) return;
  if (!links.window().spans_hosts()) return queue_on_host(links, params, placement, stream);

  params.path = Path::kUnpack;
  params.windows.group = links.group();
  links.for_each_round(placement.longest_bytes(), [&](const Division& division, int64_t stride) {
    params.division = division;
    params.message_stride = stride;
    params.receive_buffer = links.at(links.layout().by_member + links.layout().host.position(0) * stride);
    const NetworkRound round(links, params, placement, stream);
    has_one_level(links) ? round.queue_in_one_level() : round.queue_in_two_levels();
    queue_by_shards(links, params, placement, stream);
  });
}

shunt_sizes AllGatherPlan::query_sizes(const shunt_all_gather_desc& desc, const shunt_mesh_desc& mesh) {
  return link_sizes(AllGatherGeometry(desc, mesh).link_spec(), mesh);
}

AllGatherPlan::AllGatherPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh,
                             const shunt_all_gather_desc& desc)
    : Plan(device, std::move(mesh)),
      geometry_(desc, ranks()),
      links_(device, this->mesh(), geometry_.link_spec(), geometry_.settings()) {}

// Link 0 has the first channel, and so is the busiest.
int64_t AllGatherPlan::bytes_on_first_link(int64_t shard_bytes) const {
  const LinkSpec& spec = links_.spec();
  int64_t bytes = 0;
  if (links_.window().spans_hosts()) {
    links_.for_each_round(spec.shard_bytes, [&](const Division& round, int64_t /*stride*/) {
      bytes += Division::of(round.range, spec.num_links).piece(0, shard_bytes).bytes;
    });
    return bytes;
  }
  const Division division = links_.divide({0, spec.shard_bytes});
  for (int channel = 0; channel < division.channels; channel += spec.num_links)
    bytes += division.piece(channel, shard_bytes).bytes;
  return bytes;
}

shunt_all_gather_schedule AllGatherPlan::schedule() const {
  const LinkGeometry& geometry = links_.geometry();
  const LinkSpec& spec = geometry.spec();
  const Window& window = links_.window();
  const Placement placement = geometry_.place(nullptr);
  shunt_all_gather_schedule schedule{.struct_size = sizeof schedule,
                                     .buffer_bytes = window.spans_hosts()
                                                         ? ceil_div(links_.layout().message_bytes, spec.num_buffers)
                                                         : geometry.slot_bytes(links_.mesh().budget()),
                                     .topology = spec.topology,
                                     .num_links = spec.num_links,
                                     .num_workers = links_.divide({0, spec.shard_bytes}).channels / spec.num_links,
                                     .num_buffers_per_channel = spec.num_buffers};
  // Of two levels, the bytes are those between hosts, where each shard takes one step to each forwarder.
  if (window.spans_hosts() && !has_one_level(links_)) {
    schedule.num_steps = 1 + geometry.schedule().num_steps();
    schedule.num_peers = window.hosts().count() - 1;
    schedule.bytes_per_link = schedule.num_peers * bytes_on_first_link(placement.bytes(links_.group().own));
    return schedule;
  }
  const Schedule steps = whole_schedule(links_);
  schedule.num_steps = steps.num_steps();
  for (int edge = 0; edge < steps.num_edges(); ++edge) {
    if (steps.sent_origin(0, edge) != kNobody) ++schedule.num_peers;
    for (int step = 0; step < steps.num_steps(); ++step) {
      const int origin = steps.sent_origin(step, edge);
      if (origin != kNobody) schedule.bytes_per_link += bytes_on_first_link(placement.bytes(origin));
    }
  }
  return schedule;
}

bool AllGatherPlan::check_tensors(const shunt_all_gather_args& args, const Placement& placement) const {
  const int own = links_.group().own;
  const Region input{"args.input", args.input, placement.bytes(own)};
  const Region output{"args.output", args.output, placement.output_bytes};
  if (input.row_bytes > 0) check_pointer(args.input, 1, input.name);
  check_pointer(args.output, 1, output.name);
  if (const auto kind = geometry_.memory()) {
    require(links_.mesh().memory().may_be(*kind, args.output),
            "args.output is {}, which is not in the {} memory that memory_config names", output.data,
            *kind == SHUNT_MEMORY_DEVICE ? "device" : "pinned host");
  }
  return check_apart_or_in_place(output, input, placement.offset(own));
}

void AllGatherPlan::execute(const shunt_all_gather_args& args, Stream stream) const {
  const Placement placement = geometry_.place(args.shard_lengths);
  const bool is_in_place = placement.longest_bytes() > 0 && check_tensors(args, placement);
  queue_all_gather(links_, placement, args.input, args.output, is_in_place, stream);
}

}  // namespace shunt
