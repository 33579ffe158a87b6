// The choices of a GEMM's configuration that every architecture makes alike.
#pragma once

#include "ops/gemm/architecture.h"

namespace shunt {

// The tiles of a typical launch, if rows fall on groups at random.
struct Workload {
  double rows_per_group;
  double m_tiles;  // of a group that has rows
  double n_tiles;
  double tiles;

  Workload(const GemmShape& shape, int tile_m, int tile_n);
};

// What one pipeline stage costs an SM. The figures only rank configurations, so they need not be exact.
struct StageCost {
  int32_t tile_k;
  double weight_bytes;
  double cycles_per_row;  // of the tensor cores
};

int32_t choose_split_k(const GemmShape& shape, const Workload& work, const StageCost& stage,
                       const shunt_context_info& device);
int32_t choose_band(const GemmShape& shape);

inline int32_t or_else(int32_t given, int32_t chosen) { return given != 0 ? given : chosen; }

}  // namespace shunt
