// What the decoding kernel asks an architecture to copy: boxes out of a stack of matrices, into a stage of the ring.
#pragma once

#include "cuda/ptx/shared.cuh"

namespace shunt::cuda {

// A box of TMA's is at most 256 elements wide, so the weights are counted in the widest elements that there are.
constexpr int kMapElementBytes = 8;

// Strides are in bytes. A box's width is a power of two, and its rows lie densely in shared memory.
struct BoxedMatrices {
  const std::byte* data;
  int64_t row_stride;
  int64_t expert_stride;
  int32_t width;
  int32_t rows;
  int32_t experts;
  int32_t box_width;
  int32_t box_rows;
};

// What lies past a matrix's edges reads as zero.
struct Box {
  SharedAddress destination;
  int x;
  int y;
  int expert;
  int bytes;  // 0 if the lane has no box
};

// A stage of the ring, on one lap.
struct RingStage {
  int slot;
  SharedAddress start;
  Barrier& empty;
  uint32_t empty_parity;
  Barrier& full;
};

}  // namespace shunt::cuda
