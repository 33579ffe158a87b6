// The groups of a launch, as the kernels' schedulers read them.
#pragma once

#include "core/gemm/params.h"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {

// Ragged or masked groups, read with no branch: finding the first tile is on a small batch's critical path.
struct CountedGroups {
  const Groups& groups;

  SHUNT_DEVICE int32_t size() const { return groups.size(); }
  SHUNT_DEVICE Problem operator[](int group) const {
    return {larger(groups.counted_rows(group), 0), groups.n, groups.k, groups.split_k};
  }
};

// CountedGroups reads an invalid group as empty, so one warp reports it, off the critical path.
SHUNT_DEVICE void report_bad_groups(const Groups& groups) {
  if (!groups.is_counted() || block_index() != grid_blocks() - 1) return;
  for (int group = lane_index(); group < groups.size(); group += kWarpSize) {
    if (groups.counted_rows(group) < 0) groups.fault.report(FaultKind::kBadGroup, group);
  }
}

// Calls `body` with the launch's `Problems`.
template <class Body>
SHUNT_DEVICE void with_problems(const GemmParams& gemm, const Body& body) {
  if (gemm.groups.is_counted()) {
    const CountedGroups counted{gemm.groups};
    body(WithExtraGroup<CountedGroups>{gemm.extra, counted});
  } else {
    body(gemm.groups);
  }
}

}  // namespace shunt::cuda
