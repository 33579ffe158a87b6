// What the warps of a decoding block share: the kernel's parameters, and how they wait for each other and for others.
#pragma once

#include <cuda/atomic>

#include "core/base/divisor.h"
#include "core/moe/decode.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

constexpr int kRouted = DecodeParams::kRouted;
constexpr int kShared = DecodeParams::kShared;

// The math warps come first. Of the last warpgroup, one warp loads the weights, and two apply the activation. Where
// there is no TMA, the fourth copies for the loader.
constexpr int kWarps = 16;
constexpr int kMathThreads = kWarps * kWarpSize;
constexpr int kLoaderWarp = kWarps;
constexpr int kActivatingWarps = 2;
constexpr int kActivatingThreads = kActivatingWarps * kWarpSize;
constexpr int kBlockThreads = kMathThreads + kWarpgroupSize;

// The block starts with 96 registers a thread, which only Hopper can share out. Its math warps must not spill: the ring
// leaves too little of L1 for that.
constexpr int kMathRegisters = 104;
constexpr int kOtherRegisters = 64;

// An mma multiplies a tile of weights (its M) by a group of rows (its N). A tile is two halves: the same rows of the
// gate and of the up, or neighbouring rows of one matrix.
constexpr int kGroupRows = 8;
constexpr int kHalfRows = 8;
constexpr int kTileRows = 2 * kHalfRows;
static_assert(kHalfRows == kBandRows);

// A piece is as much of a tile's K as one warp multiplies in one round, and a slice as much as it has registers for.
SHUNT_HD constexpr int piece_elements(Format format) { return kPieceRowBytes * 8 / format.code_bits(); }
SHUNT_HD constexpr int slice_elements(Format format) { return smaller(piece_elements(format), 256); }
constexpr int kHalfBytes = kHalfRows * kPieceRowBytes;

struct InputTiling {
  Divisor logit_tiles;  // of the router's rows
  Divisor logit_parts;  // of K
  int32_t logit_part_steps = 0;
  // The tasks are in this order: the logits, each set's tokens, the routing.
  int32_t logit_tasks = 0;
  int32_t encoding_tasks[2] = {};
  int32_t all_encoding_tasks = 0;
  int32_t first_routing_task = 0;
  int32_t tasks = 0;
};

// How the tasks of one set of experts are cut.
struct SetTiling {
  uint8_t format = 0;  // this and the next are a Run's
  uint8_t group_shift = 0;
  int32_t band_shift = 0;     // log2 of the rows that a box takes as one
  int32_t row_bytes = 0;      // of a piece, in such a row
  int32_t scale_bytes = 0;    // of a piece, in one row
  int32_t scale_shift = 0;    // log2 of the rows that share a scale
  int32_t scale_rows = 0;     // of a half, whose scales the loader prefetches
  int32_t up_box_pieces = 0;  // neighbouring pieces of an up task that one copy brings
  int32_t up_pieces = 0;      // along the hidden width
  int32_t up_shift = 0;       // log2 of the warps that divide one tile's pieces
  int32_t up_tile_columns = 0;
  int32_t up_tiles = 0;   // of each group
  int32_t up_strips = 0;  // tasks of each group
  int32_t down_pieces = 0;
  Divisor down_parts;
  int32_t first_partial = 0;  // among the rows of partial sums, of which each part of each row has one
};

struct Parameters {
  Boxes::Map maps[2][3];  // [experts, N, K], by set and matrix
  DecodeParams layer;
  Divisor top_k;
  InputTiling input;
  SetTiling tilings[2];
  Divisor down_tiles;     // in a task
  int32_t down_span = 0;  // pieces in a part
  int32_t down_tasks = 0;
  int32_t ring_stages = 0;

  SHUNT_HD int stages() const { return kLeastStages == kMostStages ? kMostStages : ring_stages; }
};

SHUNT_DEVICE void sync_math() { sync_threads(1, kMathThreads); }

template <class Word>
SHUNT_DEVICE auto signal(Word& word) {
  return ::cuda::atomic_ref<Word, ::cuda::thread_scope_device>(word);
}

// Every block draws until a ticket is past the last task, so the last of all draws brings the counter back to 0.
SHUNT_DEVICE int draw_ticket(uint32_t& tickets, int tasks) {
  return static_cast<int>(atomicInc(&tickets, tasks + grid_blocks() - 1));
}

// Only claimed tasks are awaited, so running blocks will finish them. The bound, of some seconds, is for signals that
// two executions on one workspace have spoilt.
template <class Condition>
SHUNT_DEVICE void poll_until(const DecodeParams& layer, const Condition& holds) {
  constexpr int kMostPolls = 1 << 24;
  int polls = 0;
  while (!holds() && ++polls < kMostPolls) {
  }
  if (polls == kMostPolls) layer.route.map.fault.report(FaultKind::kWorkspaceInUse, 0);
}

// A barrier must come between the work's stores and this. The release is cumulative over them.
SHUNT_DEVICE void report_done(uint32_t& counter, uint32_t count) {
  signal(counter).fetch_add(count, order::memory_order_release);
}

SHUNT_DEVICE void await_done(const DecodeParams& layer, uint32_t& counter, uint32_t count) {
  poll_until(layer, [&] { return signal(counter).load(order::memory_order_acquire) >= count; });
}

// A word that is its own flag. A float's 0 travels as -0.
SHUNT_DEVICE void send(uint32_t& word, uint32_t bits) { signal(word).store(bits, order::memory_order_relaxed); }
SHUNT_DEVICE void send(uint32_t& word, float value) { send(word, __float_as_uint(value == 0.0F ? -0.0F : value)); }
SHUNT_DEVICE uint32_t peek(uint32_t& word) { return signal(word).load(order::memory_order_relaxed); }

SHUNT_DEVICE uint32_t receive(const DecodeParams& layer, uint32_t& word) {
  uint32_t bits = 0;
  poll_until(layer, [&] { return (bits = peek(word)) != 0; });
  return bits;
}

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
