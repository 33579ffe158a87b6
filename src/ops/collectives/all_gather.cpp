#include "ops/collectives/all_gather.h"

#include <algorithm>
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

// Each link is a message of its own. A shard is forwarded from the receive buffer.
void list_step(const Links& links, nccl::Messages& messages, const AllGatherParams& params, const Placement& placement,
               int step) {
  const RankGroup& group = params.windows.group;
  const Schedule& schedule = params.windows.schedule;
  const Division by_link = Division::of(params.division.range, links.geometry().spec().num_links);
  const auto received_at = [&](int origin, Piece piece) {
    return links.receive_buffer() + origin * params.message_stride +
           (piece.bytes > 0 ? piece.first - by_link.range.first : 0);
  };
  for (int edge = 0; edge < schedule.num_edges(); ++edge) {
    for (int link = 0; link < by_link.channels; ++link) {
      if (const int origin = schedule.sent_origin(step, edge); origin != kNobody) {
        const Piece piece = by_link.piece(link, placement.bytes(origin));
        messages.send(group.rank(schedule.destination(edge)),
                      origin == group.own ? params.input + piece.first : received_at(origin, piece), piece.bytes);
      }
      if (const int origin = schedule.received_origin(step, edge); origin != kNobody) {
        const Piece piece = by_link.piece(link, placement.bytes(origin));
        messages.receive(group.rank(schedule.source(edge)), received_at(origin, piece), piece.bytes);
      }
    }
  }
}

// A launch lists only so many shards of different lengths. All ranks know all lengths, so they make the same launches.
void queue_by_shards(const Links& links, AllGatherParams params, const Placement& placement, Stream stream) {
  for (int member = 0; member < params.windows.group.size; member += params.shards.count) {
    params.shards = placement.shards(member);
    Queue(*links.mesh().device(), stream).push(params);
  }
}

void queue_over_nccl(const Links& links, AllGatherParams params, const Placement& placement, Stream stream) {
  params.path = Path::kUnpack;
  params.receive_buffer = links.receive_buffer();
  params.message_stride = links.geometry().message_stride();
  const int64_t longest = placement.longest_bytes();
  for (int64_t first = 0; first < longest; first += params.message_stride) {
    params.division = links.divide({first, std::min(params.message_stride, longest - first)});
    for (int step = 0; step < params.windows.schedule.num_steps(); ++step) {
      links.window().exchange(stream,
                              [&](nccl::Messages& messages) { list_step(links, messages, params, placement, step); });
    }
    queue_by_shards(links, params, placement, stream);
  }
}

}  // namespace

void queue_all_gather(const Links& links, const Placement& placement, const void* input, void* output, bool is_in_place,
                      Stream stream) {
  AllGatherParams params{.windows = links.windows(),
                         .input = static_cast<const std::byte*>(input),
                         .output = static_cast<std::byte*>(output),
                         .is_in_place = is_in_place,
                         .walk = placement.walk};
  if (placement.longest_bytes() == 0) return;
  if (links.window().is_over_nccl()) return queue_over_nccl(links, params, placement, stream);
  choose_path(links, params, placement);
  queue_by_shards(links, params, placement, stream);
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
  const LinkSpec& spec = links_.geometry().spec();
  int64_t bytes = 0;
  if (links_.window().is_over_nccl()) {
    const int64_t stride = links_.geometry().message_stride();
    for (int64_t first = 0; first < shard_bytes; first += stride) {
      const Piece round{first, std::min(stride, spec.shard_bytes - first)};
      bytes += Division::of(round, spec.num_links).piece(0, shard_bytes).bytes;
    }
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
  const Schedule steps = geometry.schedule();
  const Placement placement = geometry_.place(nullptr);
  shunt_all_gather_schedule schedule{.struct_size = sizeof schedule,
                                     .buffer_bytes = links_.window().is_over_nccl()
                                                         ? ceil_div(geometry.message_stride(), spec.num_buffers)
                                                         : geometry.slot_bytes(links_.mesh().budget()),
                                     .topology = spec.topology,
                                     .num_links = spec.num_links,
                                     .num_workers = links_.divide({0, spec.shard_bytes}).channels / spec.num_links,
                                     .num_buffers_per_channel = spec.num_buffers,
                                     .num_steps = steps.num_steps()};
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
  const int own = links_.geometry().group().own;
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
