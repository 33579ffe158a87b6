#include "ops/collectives/all_reduce.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "core/base/arguments.h"
#include "ops/collectives/all_gather.h"
#include "ops/collectives/reduce_scatter.h"

namespace shunt {
namespace {

// The largest tensor that goes whole to every peer. One hop saves a launch and a round of flags, and sends G / 2 times
// as much. Over NVLink a mebibyte takes about as long as what is saved; between hosts, bytes count for more.
int64_t most_bytes_in_one_hop(int group_size) {
  return group_size == 1 ? kMaxTensorBytes : (1 << 20) / (group_size - 1);
}

Parts flat_parts(int64_t elements, int count, shunt_dtype dtype) {
  return {Partition::flat(elements, count, kVectorBytes / bytes_of(dtype)), 1, dtype};
}

LinkSpec checked_link_spec(const shunt_all_reduce_desc& desc, const shunt_mesh_desc& mesh) {
  check_enum(desc.dtype, kDtypeNames, "desc.dtype");
  check_enum(desc.cluster_axis, kClusterAxisNames, "desc.cluster_axis");
  check_range(desc.max_elements, 0, kMaxTensorBytes / bytes_of(desc.dtype), "desc.max_elements");
  const int size = RankGroup::of(mesh, desc.cluster_axis).size;
  const int64_t whole = std::min(desc.max_elements * bytes_of(desc.dtype), most_bytes_in_one_hop(size));
  return {.cluster_axis = desc.cluster_axis,
          .shard_bytes = std::max(whole, flat_parts(desc.max_elements, size, desc.dtype).longest_bytes()),
          .sums = true};
}

PlanSettings settings_of(const shunt_all_reduce_desc& desc) {
  return {AllReducePlan::kOperation, {{"max_elements", desc.max_elements}, {"dtype", desc.dtype, &kDtypeNames}}};
}

}  // namespace

shunt_sizes AllReducePlan::query_sizes(const shunt_all_reduce_desc& desc, const shunt_mesh_desc& mesh) {
  return link_sizes(checked_link_spec(desc, mesh), mesh);
}

AllReducePlan::AllReducePlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh,
                             const shunt_all_reduce_desc& desc)
    : Plan(device, std::move(mesh)),
      desc_(desc),
      links_(device, this->mesh(), checked_link_spec(desc, ranks()), settings_of(desc)) {}

void AllReducePlan::execute(const shunt_all_reduce_args& args, Stream stream) const {
  check_planned(args.num_elements, desc_.max_elements, "args.num_elements");
  const int64_t bytes = args.num_elements * bytes_of(desc_.dtype);
  const Region input{"args.input", args.input, bytes};
  const Region output{"args.output", args.output, bytes};
  for (const Region& region : {input, output}) {
    if (bytes > 0) check_pointer(region.data, bytes_of(desc_.dtype), region.name);
  }
  check_apart_or_in_place(input, output, 0);
  if (links_.window().spans_hosts() || bytes > most_bytes_in_one_hop(links_.group().size)) {
    return queue_in_two_hops(args, stream);
  }
  Parts whole = flat_parts(args.num_elements, 1, desc_.dtype);
  whole.is_whole = true;
  queue_reduce_scatter(links_, whole, args.input, InputOwner::kCaller, args.output, stream);
}

// A peer writes into this rank's output only once this rank has begun its all-gather, and by then all have read the
// input. So the two may be one tensor.
void AllReducePlan::queue_in_two_hops(const shunt_all_reduce_args& args, Stream stream) const {
  const RankGroup& group = links_.group();
  const Parts parts = flat_parts(args.num_elements, group.size, desc_.dtype);
  std::byte* own_sum = static_cast<std::byte*>(args.output) + parts.start(group.own);
  queue_reduce_scatter(links_, parts, args.input, InputOwner::kCaller, own_sum, stream);

  std::array<int64_t, SHUNT_MAX_RANKS> room{};
  const std::span lengths = std::span(room).first(group.size);
  for (int member = 0; member < group.size; ++member) lengths[member] = parts.length(member);
  const Placement placement{.lengths = lengths,
                            .bytes_per_length = 1,
                            .shortest = std::ranges::min(lengths),
                            .longest = std::ranges::max(lengths),
                            .output_bytes = parts.row_bytes()};
  queue_all_gather(links_, placement, own_sum, args.output, /*is_in_place=*/true, stream);
}

}  // namespace shunt
