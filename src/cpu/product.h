// A * B^T for as much as one of the GPU's math warpgroups computes.
#pragma once

#include <array>
#include <cstdint>

#include "core/gemm/tile.h"

namespace shunt::cpu {

struct HalfTile {
  Span rows;     // of A
  Span columns;  // rows of B
  Span k;        // elements, from the start of a scale block
  int32_t expert = 0;
  bool adds_bias = false;
};

using Sums = std::array<std::array<float, kHalfN>, kMaxTileM>;

// sums[row][column] = A * B^T * tensor scale + bias. No sum depends on which other rows or columns the tile has.
void multiply(const EncodedRows& a, const Weights& b, const HalfTile& tile, Sums& sums);

}  // namespace shunt::cpu
