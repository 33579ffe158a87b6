// What the phases of the decoding kernel share: its parameters, and how its blocks claim tasks and wait for them.
#pragma once

#include <cuda/atomic>

#include "core/base/divisor.h"
#include "core/moe/decode.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda::decode {

constexpr int kWarps = 16;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kGroupRows = 8;  // an mma's N: the most rows that one pass over an expert's weights serves
constexpr int kTileRows = 16;  // an mma's M, in rows of weights
constexpr int kUpTileColumns = kTileRows / 2;  // half of a tile's rows are the gate's, and half the up's
constexpr int kLogitTokens = 4;                // that share one pass over a row of the router's matrix
constexpr int kScratchBytes = 64 * 1024;       // the most dynamic shared memory; L1 gets the rest, for the tokens

// Elements of K that a warp loads at once: 4 KiB of a tile's weights, or 2 KiB in four bits.
SHUNT_HD constexpr int piece_elements(Format format) { return format.code_bits() == 16 ? 128 : 256; }

// How the tasks of one set of experts are cut.
struct SetTiling {
  int32_t up_pieces = 0;  // along the hidden width
  int32_t up_shift = 0;   // log2 of the warps that divide one tile's pieces
  int32_t up_strips = 0;  // tasks for each group
  int32_t down_pieces = 0;
  int32_t down_span = 0;  // pieces in a part
  Divisor down_parts;
  int32_t first_partial = 0;  // of the rows of partial sums, one for each part of each row

  SHUNT_HD int up_strip_columns() const { return (kWarps >> up_shift) * kUpTileColumns; }
};

struct Parameters {
  DecodeParams layer;
  int32_t logit_shift = 0;  // log2 of the warps that divide one expert's row of the router's matrix
  Divisor logit_strips;     // tasks for each kLogitTokens tokens
  int32_t logit_tasks = 0;
  int32_t rounding_tasks[2] = {};
  int32_t input_tasks = 0;  // all those
  int32_t routing_warps = 0;
  SetTiling tilings[2];
  Divisor down_tiles;  // in a task
  int32_t down_tasks = 0;
  int32_t prefetch_distance = 0;      // in tasks
  int32_t down_prefetch_bytes = 0;    // of each down task
  int32_t shared_prefetch_bytes = 0;  // of the shared experts, for all blocks together
};

template <class Body>
SHUNT_DEVICE void with_decoded_format(Format format, const Body& body) {
  with_format(format, [&]<shunt_format kFormat> {
    if constexpr (can_decode({kFormat})) body.template operator()<kFormat>();
  });
}

// Each phase uses it in turn.
template <class T>
SHUNT_DEVICE T* scratch() {
  extern __shared__ uint4 decode_scratch[];
  return reinterpret_cast<T*>(decode_scratch);
}

using Counter = ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_device>;

// Draws task numbers for the block. One thread asks early, and hands the answer over just before a barrier that the
// block needs anyway, so the round trip to L2 is hidden.
class Claims {
 public:
  SHUNT_DEVICE void ask(uint32_t& counter) {
    if (is_asker()) answer_ = Counter(counter).fetch_add(1, order::memory_order_relaxed);
  }

  // A block barrier.
  SHUNT_DEVICE int sync_and_take() {
    __shared__ uint32_t answers[2];  // alternating, since a slow warp may not yet have read the last
    parity_ ^= 1;
    if (is_asker()) answers[parity_] = answer_;
    __syncthreads();
    return static_cast<int>(answers[parity_]);
  }

  // 0 or 1, alternating with the tasks.
  SHUNT_DEVICE int parity() const { return parity_; }

 private:
  SHUNT_DEVICE static bool is_asker() { return thread_index() == kThreads - 1; }

  uint32_t answer_ = 0;
  int parity_ = 0;
};

// A block barrier must come between the tasks' stores and this. The release is cumulative over them.
SHUNT_DEVICE void report_done(uint32_t& counter, int tasks) {
  if (thread_index() == 0) Counter(counter).fetch_add(tasks, order::memory_order_release);
}

// Only claimed tasks are awaited, so running blocks will finish them. The bound, of some seconds, is for counters that
// two executions on one workspace have spoilt.
SHUNT_DEVICE void await_done(uint32_t& counter, int tasks, const FaultSlot& fault) {
  constexpr int kMostPolls = 1 << 25;
  if (thread_index() == 0) {
    int polls = 0;
    while (Counter(counter).load(order::memory_order_acquire) < tasks && ++polls < kMostPolls) {
    }
    if (polls == kMostPolls) fault.report(FaultKind::kWorkspaceInUse, 0);
  }
  __syncthreads();
}

}  // namespace shunt::cuda::decode
