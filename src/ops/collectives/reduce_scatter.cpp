#include "ops/collectives/reduce_scatter.h"

#include <algorithm>
#include <utility>

#include "core/base/arguments.h"
#include "ops/collectives/queue.h"

namespace shunt {
namespace {

using Path = ReduceScatterParams::Path;

ReduceScatterParams params_of(const Links& links, const Parts& parts, const void* input, void* output) {
  return {.windows = links.windows(),
          .input = static_cast<const std::byte*>(input),
          .output = static_cast<std::byte*>(output),
          .parts = parts,
          .walk = parts.walk()};
}

// `parts` divide the input among this host's members.
void queue_on_host(const Links& links, const Parts& parts, const void* input, InputOwner owner, void* output,
                   Stream stream) {
  ReduceScatterParams params = params_of(links, parts, input, output);
  const int64_t longest = parts.longest_bytes();
  if (longest == 0) return;
  const bool is_alone = params.windows.group.size == 1;
  const Queue queue(*links.mesh().device(), stream);
  if (links.fits_packets(longest, params.walk)) {
    params.path = Path::kLowLatency;
    params.packets = links.geometry().packets();
    params.division = params.packets.divide(longest);
    return queue.push(params);
  }
  // Peers must not read a whole input in place, since its owner may be overwriting it with the sum.
  if (owner == InputOwner::kCaller && !is_alone && !parts.is_whole && !links.is_small(longest)) {
    params.shared = links.mesh().find_shared(input, parts.rows * parts.row_bytes());
  }
  params.path = is_alone || params.shared.exists() ? Path::kPull : Path::kStaged;
  params.division = links.divide({0, longest});
  params.chunks = ceil_div(params.division.channel_bytes, params.windows.slot_bytes);
  queue.push(params);
}

// Each host first adds its members' terms, and leaves every part's sum with the owner's forwarder. That sends it on,
// and the owner adds the hosts' sums. NCCL only moves them: its own reduce-scatter would add in another order, and
// round at every hop.
void queue_across_hosts(const Links& links, const Parts& parts, const void* input, void* output, Stream stream) {
  Device& device = *links.mesh().device();
  const Queue queue(device, stream);
  const Window& window = links.window();
  const LinkLayout& layout = links.layout();
  const int own = links.group().own;
  ReduceScatterParams params = params_of(links, parts, input, output);
  params.windows.group = links.group();
  params.num_received = window.hosts().count();
  links.for_each_round(parts.longest_bytes(), [&](const Division& division, int64_t stride) {
    params.division = division;
    params.message_stride = stride;
    params.path = Path::kPack;
    params.messages = links.at(layout.by_member + layout.host.position(0) * stride);
    queue.push(params);
    if (layout.host.size > 1) {
      const Partition by_forwarder(layout.host.size, layout.host.size, stride / bytes_of(parts.dtype));
      queue_on_host(links, {by_forwarder, layout.num_clients, parts.dtype}, links.at(layout.by_member),
                    InputOwner::kPlan, links.at(layout.by_client), stream);
      links.count_relayed(layout.num_clients * stride);
    }

    const auto bytes_of_part = [&](int member) { return division.whole(parts.bytes(member)).bytes; };
    const auto of_client = [&](int client) { return links.at(layout.by_client + client * stride); };
    const auto of_host = [&](int host) { return links.at(layout.by_host + host * stride); };
    device.copy(of_host(window.hosts().index_of(own)), of_client(layout.host.client_index(own)), bytes_of_part(own),
                stream);
    window.exchange(stream, [&](Messages& messages) {
      window.hosts().for_each_client(
          own, [&](int client, int owner) { messages.send(owner, of_client(client), bytes_of_part(owner)); });
      window.hosts().for_each_forwarder(
          own, [&](int host, int forwarder) { messages.receive(forwarder, of_host(host), bytes_of_part(own)); });
    });
    params.path = Path::kSumReceived;
    params.messages = of_host(0);
    queue.push(params);
  });
}

}  // namespace

void queue_reduce_scatter(const Links& links, const Parts& parts, const void* input, InputOwner owner, void* output,
                          Stream stream) {
  if (links.window().spans_hosts()) return queue_across_hosts(links, parts, input, output, stream);
  queue_on_host(links, parts, input, owner, output, stream);
}

ReduceScatterPlan::Problem::Problem(const shunt_reduce_scatter_desc& desc, const shunt_mesh_desc& mesh)
    : dtype(desc.dtype), cluster_axis(desc.cluster_axis) {
  check_enum(dtype, kDtypeNames, "desc.dtype");
  check_enum(cluster_axis, kClusterAxisNames, "desc.cluster_axis");
  check_range(desc.granularity, 0, kMaxTensorBytes, "desc.granularity");
  shape = Shape::read(desc.shape, desc.num_dims, bytes_of(dtype), "desc.shape");
  granularity = std::max<int64_t>(desc.granularity, 1);
  group_size = RankGroup::of(mesh, cluster_axis).size;
  if (desc.has_dim != 0) {
    dim = shape.checked_dim(desc.dim, "desc.dim");
    bounded_product(granularity, shape.elements(dim + 1, shape.num_dims), "desc.granularity");
  } else {
    require(desc.dim == 0, "desc.dim is {}, but has_dim is 0", desc.dim);
    require(granularity == 1, "desc.granularity is {}, but has_dim is 0, so a unit is 16 bytes", granularity);
  }
}

Parts ReduceScatterPlan::Problem::parts(const Shape& of, const char* name) const {
  if (dim == kFlat) {
    return {Partition::flat(of.elements(0, of.num_dims), group_size, kVectorBytes / bytes_of(dtype)), 1, dtype};
  }
  require(of.extents[dim] % granularity == 0, "{}[{}] is {}; it must be a multiple of granularity, which is {}", name,
          dim, of.extents[dim], granularity);
  return {Partition(of.extents[dim] / granularity, group_size, granularity * of.elements(dim + 1, of.num_dims)),
          of.elements(0, dim), dtype};
}

LinkSpec ReduceScatterPlan::Problem::link_spec() const {
  return {.cluster_axis = cluster_axis, .shard_bytes = parts(shape, "desc.shape").longest_bytes(), .sums = true};
}

PlanSettings ReduceScatterPlan::Problem::settings() const {
  PlanSettings settings{kOperation};
  settings.values = {
      {"dtype", dtype, &kDtypeNames}, {"has_dim", dim != kFlat ? 1 : 0}, {"dim", dim}, {"granularity", granularity}};
  shape.append_to(settings.values);
  return settings;
}

shunt_sizes ReduceScatterPlan::query_sizes(const shunt_reduce_scatter_desc& desc, const shunt_mesh_desc& mesh) {
  return link_sizes(Problem(desc, mesh).link_spec(), mesh);
}

ReduceScatterPlan::ReduceScatterPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh,
                                     const shunt_reduce_scatter_desc& desc)
    : Plan(device, std::move(mesh)),
      problem_(desc, ranks()),
      links_(device, this->mesh(), problem_.link_spec(), problem_.settings()) {}

void ReduceScatterPlan::execute(const shunt_reduce_scatter_args& args, Stream stream, InputOwner owner) const {
  const int element_bytes = bytes_of(problem_.dtype);
  Shape shape = problem_.shape;
  if (args.shape != nullptr) shape = Shape::read(args.shape, shape.num_dims, element_bytes, "args.shape");
  for (int dim = 0; dim < shape.num_dims; ++dim) {
    require(shape.extents[dim] <= problem_.shape.extents[dim], "args.shape[{}] is {}; the plan's is {}", dim,
            shape.extents[dim], problem_.shape.extents[dim]);
  }
  const Parts parts = problem_.parts(shape, "args.shape");
  const int own = links_.group().own;
  const Region input{"args.input", args.input, parts.rows * parts.row_bytes()};
  const Region output{"args.output", args.output, parts.bytes(own)};
  for (const Region& region : {input, output}) {
    if (region.row_bytes > 0) check_pointer(region.data, element_bytes, region.name);
  }
  check_apart_or_in_place(input, output, parts.rows == 1 ? std::optional(parts.start(own)) : std::nullopt);
  queue_reduce_scatter(links_, parts, args.input, owner, args.output, stream);
}

}  // namespace shunt
