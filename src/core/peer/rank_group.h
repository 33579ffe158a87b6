// The ranks of a 2-D mesh that take part in one collective: all of them, a column or a row.
#pragma once

#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"

namespace shunt {

// A "member" counts within the group, a "rank" within the mesh.
struct RankGroup {
  int32_t size = 1;
  int32_t own = 0;  // this rank's member number
  int32_t first_rank = 0;
  int32_t rank_stride = 1;

  SHUNT_HD static constexpr RankGroup of(int rank, int num_ranks, int columns, shunt_cluster_axis axis) {
    const int row = rank / columns;
    const int column = rank % columns;
    if (axis == SHUNT_CLUSTER_AXIS_0) return {num_ranks / columns, row, column, columns};
    if (axis == SHUNT_CLUSTER_AXIS_1) return {columns, column, row * columns, 1};
    return {num_ranks, rank, 0, 1};
  }

  static constexpr RankGroup of(const shunt_mesh_desc& mesh, shunt_cluster_axis axis) {
    return of(mesh.rank, mesh.num_ranks, mesh.columns, axis);
  }

  SHUNT_HD constexpr int rank(int member) const { return first_rank + member * rank_stride; }
};

}  // namespace shunt
