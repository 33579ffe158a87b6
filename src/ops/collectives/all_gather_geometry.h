// The geometry of an all-gather: a checked description, and where one call's shards land in its output.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "capi.h"
#include "core/collectives/all_gather.h"
#include "ops/collectives/links.h"
#include "ops/collectives/shape.h"

namespace shunt {

// One call's shards. Lengths along the walk's axis are `axis_unit` times those along `dim`.
struct Placement {
  std::span<const int64_t> lengths;  // along `dim`
  Walk walk;
  int64_t axis_unit = 1;
  int64_t bytes_per_length = 0;
  int64_t shortest = 0;
  int64_t longest = 0;
  int64_t output_bytes = 0;  // from the output's first byte to its last

  int64_t bytes(int member) const { return lengths[member] * bytes_per_length; }
  // Where a member's shard starts in the output, if the shards are contiguous there.
  std::optional<int64_t> offset(int member) const;
  int64_t longest_bytes() const { return longest * bytes_per_length; }
  // Lists the shards from member `first` on, as many as a Shards holds.
  Shards shards(int first) const;
};

class AllGatherGeometry {
 public:
  AllGatherGeometry(const shunt_all_gather_desc& desc, const shunt_mesh_desc& mesh);

  // The kind of memory that the output was declared to be in.
  std::optional<shunt_memory> memory() const { return memory_; }
  LinkSpec link_spec() const;
  PlanSettings settings() const;

  // Null is the planned lengths. The result points to the lengths.
  Placement place(const int64_t* shard_lengths) const;

 private:
  using Strides = std::array<int64_t, SHUNT_MAX_DIMS>;

  void read_lengths(const int64_t* shard_lengths, const RankGroup& group);
  void read_memory_config(const shunt_memory_config& config);
  Shape gathered(std::span<const int64_t> lengths) const;
  Strides byte_strides(const Shape& output) const;

  LinkSpec links_;
  Shape shape_;  // with the longest shard's length
  int dim_ = 0;
  int64_t element_bytes_;
  std::vector<int64_t> lengths_;
  Strides strides_{};  // of the output; 0 is the next dimension's stride times its extent
  std::optional<shunt_memory> memory_;
};

}  // namespace shunt
