// A * B^T for as much of a tile as fits on the stack.
#pragma once

#include <array>
#include <cstdint>

#include "core/gemm/tile.h"

namespace shunt::cpu {

// The columns of a patch are whole scale blocks of an encoded output.
constexpr int32_t kPatchColumns = kFp8Block;

struct Patch {
  Span rows;                           // of A
  Span columns;                        // rows of B
  Span k;                              // elements, from the start of a pipeline stage
  const int32_t* a_sources = nullptr;  // as in GemmOperands
  int32_t expert = 0;
  bool adds_bias = false;
};

using Sums = std::array<std::array<float, kPatchColumns>, kMaxTileM>;

// sums[row][column] = A * B^T * tensor scale + bias. No sum depends on which other rows or columns the patch has.
void multiply(const EncodedRows& a, const Weights& b, const Patch& patch, Sums& sums);

}  // namespace shunt::cpu
