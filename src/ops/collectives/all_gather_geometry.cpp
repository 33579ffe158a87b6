#include "ops/collectives/all_gather_geometry.h"

#include <algorithm>
#include <numeric>

#include "core/base/arguments.h"
#include "transport/connect/identity.h"

namespace shunt {
namespace {

constexpr int kMaxLinks = 32;
constexpr int kMaxChannels = 1024;
constexpr int kMaxBuffers = 64;
constexpr const char* kStridesName = "desc.memory_config.strides";

}  // namespace

std::optional<int64_t> Placement::offset(int member) const {
  if (walk.num_dims > 1) return std::nullopt;
  return std::accumulate(lengths.begin(), lengths.begin() + member, int64_t{0}) * bytes_per_length;
}

Shards Placement::shards(int first) const {
  const int left = static_cast<int>(lengths.size()) - first;
  Shards shards{.first = first, .count = left, .bytes_per_index = bytes_per_length / axis_unit};
  if (shortest == longest) {
    shards.common_length = longest * axis_unit;
    return shards;
  }
  shards.count = std::min(left, Shards::kMaxListed);
  shards.starts[0] = std::accumulate(lengths.begin(), lengths.begin() + first, int64_t{0}) * axis_unit;
  for (int i = 0; i < shards.count; ++i) shards.starts[i + 1] = shards.starts[i] + lengths[first + i] * axis_unit;
  return shards;
}

AllGatherGeometry::AllGatherGeometry(const shunt_all_gather_desc& desc, const shunt_mesh_desc& mesh)
    : element_bytes_(desc.element_bytes) {
  check_range(desc.element_bytes, 1, SHUNT_MAX_WIDTH, "desc.element_bytes");
  check_enum(desc.cluster_axis, kClusterAxisNames, "desc.cluster_axis");
  check_enum(desc.topology, kTopologyNames, "desc.topology");
  check_range(desc.num_links, 0, kMaxLinks, "desc.num_links");
  const int num_links = std::max(desc.num_links, 1);
  check_range(desc.num_workers, 0, kMaxChannels / num_links, "desc.num_workers",
              "each worker of each of the num_links takes one of a fixed number of channels");
  check_range(desc.num_buffers_per_channel, 0, kMaxBuffers, "desc.num_buffers_per_channel");
  // NVSwitch and the network join every pair of ranks, so by default each shard takes one hop.
  links_ = {.cluster_axis = desc.cluster_axis,
            .topology = desc.topology != SHUNT_TOPOLOGY_AUTO ? desc.topology : SHUNT_TOPOLOGY_DIRECT,
            .num_links = num_links,
            .num_workers = desc.num_workers,
            .num_buffers = desc.num_buffers_per_channel};
  shape_ = Shape::read(desc.shape, desc.num_dims, element_bytes_, "desc.shape");
  dim_ = shape_.checked_dim(desc.dim, "desc.dim");
  read_lengths(desc.shard_lengths, RankGroup::of(mesh, desc.cluster_axis));
  if (desc.memory_config != nullptr) read_memory_config(read_struct(desc.memory_config, "desc.memory_config"));
}

void AllGatherGeometry::read_lengths(const int64_t* shard_lengths, const RankGroup& group) {
  lengths_.assign(group.size, shape_.extents[dim_]);
  if (shard_lengths != nullptr) {
    check_aligned(shard_lengths, alignof(int64_t), "desc.shard_lengths");
    for (int member = 0; member < group.size; ++member) {
      check_range(shard_lengths[member], 0, kMaxTensorBytes, text("desc.shard_lengths[{}]", member));
    }
    require(shard_lengths[group.own] == shape_.extents[dim_], "desc.shard_lengths[{}] is {}, but shape[{}] is {}",
            group.own, shard_lengths[group.own], dim_, shape_.extents[dim_]);
    lengths_.assign(shard_lengths, shard_lengths + group.size);
  }
  const Shape output = gathered(lengths_);
  Shape::read(output.extents.data(), output.num_dims, element_bytes_,
              shard_lengths != nullptr ? "desc.shard_lengths" : "desc.shape");
  shape_.extents[dim_] = std::ranges::max(lengths_);
}

void AllGatherGeometry::read_memory_config(const shunt_memory_config& config) {
  check_enum(config.memory, kMemoryNames, "desc.memory_config.memory");
  memory_ = config.memory;
  if (config.strides == nullptr) return;
  check_aligned(config.strides, alignof(int64_t), kStridesName);
  for (int dim = 0; dim < shape_.num_dims; ++dim) {
    check_range(config.strides[dim], 0, kMaxTensorBytes, text("{}[{}]", kStridesName, dim));
    strides_[dim] = config.strides[dim];
  }
  // No two elements meet if each dimension steps over all that the finer ones span.
  const Shape output = gathered(lengths_);
  const Strides strides = byte_strides(output);
  std::vector<int> order(output.num_dims);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int dim) { return strides[dim]; });
  int64_t span = element_bytes_;
  for (const int dim : order) {
    if (output.extents[dim] <= 1) continue;
    require(strides[dim] >= span, "{}[{}] is {}; it must be at least {}, or the output's elements overlap",
            kStridesName, dim, strides[dim] / element_bytes_, span / element_bytes_);
    span += bounded_product(strides[dim], output.extents[dim] - 1, kStridesName);
  }
  // Zero strides are fixed now. If they shrank with a shorter call, its elements could overlap along a given stride.
  if (std::ranges::any_of(strides_, [](int64_t stride) { return stride != 0; })) {
    for (int dim = 0; dim < output.num_dims; ++dim) strides_[dim] = strides[dim] / element_bytes_;
  }
}

Shape AllGatherGeometry::gathered(std::span<const int64_t> lengths) const {
  Shape output = shape_;
  output.extents[dim_] = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  return output;
}

AllGatherGeometry::Strides AllGatherGeometry::byte_strides(const Shape& output) const {
  Strides strides{};
  int64_t packed = element_bytes_;
  for (int dim = output.num_dims - 1; dim >= 0; --dim) {
    strides[dim] = strides_[dim] != 0 ? bounded_product(strides_[dim], element_bytes_, kStridesName) : packed;
    packed = bounded_product(strides[dim], std::max<int64_t>(output.extents[dim], 1), kStridesName);
  }
  return strides;
}

LinkSpec AllGatherGeometry::link_spec() const {
  LinkSpec spec = links_;
  spec.shard_bytes = shape_.elements(0, shape_.num_dims) * element_bytes_;
  return spec;
}

PlanSettings AllGatherGeometry::settings() const {
  static constexpr std::array<const char*, SHUNT_MAX_DIMS> kStrideNames = {
      "strides[0]", "strides[1]", "strides[2]", "strides[3]", "strides[4]", "strides[5]", "strides[6]", "strides[7]"};
  PlanSettings settings{"all_gather"};
  settings.values = {{"element_bytes", element_bytes_},
                     {"dim", dim_},
                     {"topology", links_.topology, &kTopologyNames},
                     {"num_links", links_.num_links},
                     {"num_workers", links_.num_workers},
                     {"num_buffers_per_channel", links_.num_buffers}};
  shape_.append_to(settings.values);
  settings.values.push_back({"the sum of shard_lengths", gathered(lengths_).extents[dim_]});
  settings.values.push_back(
      {"a digest of shard_lengths", static_cast<uint32_t>(digest(lengths_.data(), lengths_.size() * sizeof(int64_t)))});
  // A rank writes into its peers' outputs by its own strides.
  for (int dim = 0; dim < SHUNT_MAX_DIMS; ++dim) settings.values.push_back({kStrideNames[dim], strides_[dim]});
  return settings;
}

Placement AllGatherGeometry::place(const int64_t* shard_lengths) const {
  Placement placement{.lengths = lengths_};
  if (shard_lengths != nullptr) {
    check_aligned(shard_lengths, alignof(int64_t), "args.shard_lengths");
    placement.lengths = {shard_lengths, lengths_.size()};
    for (size_t member = 0; member < lengths_.size(); ++member) {
      require(shard_lengths[member] >= 0 && shard_lengths[member] <= lengths_[member],
              "args.shard_lengths[{}] is {}; it must be from 0 to the plan's {}", member, shard_lengths[member],
              lengths_[member]);
    }
  }
  placement.shortest = std::ranges::min(placement.lengths);
  placement.longest = std::ranges::max(placement.lengths);
  placement.bytes_per_length = shape_.elements(0, dim_) * shape_.elements(dim_ + 1, shape_.num_dims) * element_bytes_;
  if (placement.longest_bytes() == 0) return placement;

  const Shape output = gathered(placement.lengths);
  const Strides strides = byte_strides(output);
  Walk& walk = placement.walk;
  walk.extents[0] = element_bytes_;
  placement.output_bytes = element_bytes_;
  for (int dim = output.num_dims - 1; dim >= 0; --dim) {
    placement.output_bytes += strides[dim] * (output.extents[dim] - 1);
    if (dim != dim_ && output.extents[dim] == 1) continue;
    // Nothing merges into the axis from outside: the other shards lie between.
    const int last = walk.num_dims - 1;
    const bool is_past_axis = dim < dim_ && last == walk.axis;
    if (is_past_axis || walk.extents[last] * walk.strides[last] != strides[dim]) {
      walk.extents[walk.num_dims] = 1;
      walk.strides[walk.num_dims++] = strides[dim];
    }
    if (dim == dim_) {
      walk.axis = walk.num_dims - 1;
      placement.axis_unit = walk.extents[walk.axis];
    }
    walk.extents[walk.num_dims - 1] *= output.extents[dim];
  }
  return placement;
}

}  // namespace shunt
