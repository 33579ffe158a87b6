// What the warps of a GEMM block share: the kernel's parameters, and shared memory.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "core/gemm/sm90_geometry.h"
#include "core/gemm/tile.h"
#include "cuda/ptx/shared.cuh"

namespace shunt::cuda::sm90 {

using namespace shunt::sm90;

template <shunt_format kFormat>
constexpr Mainloop kMainloop = mainloop_for({kFormat});
template <shunt_format kFormat>
constexpr bool kHasRowScales = Format{kFormat}.has_row_scales();
template <shunt_format kFormat>
constexpr bool kIsInt4 = Format{kFormat}.code_type() == CodeType::kInt4;
template <shunt_format kFormat>
constexpr bool kIsPacked = Format{kFormat}.is_packed();
// The mainloop then keeps a second set of sums, for each stage's own.
template <shunt_format kFormat>
constexpr bool kHasFp8Rows = Format{kFormat}.activations().id == SHUNT_FORMAT_FP8;

// Warpgroups 0 and 1 multiply. Of the third, one warp schedules tiles, one loads B, one loads A and one sends C.
constexpr int kMathWarps = 8;
constexpr int kMathThreads = kMathWarps * kWarpSize;
constexpr int kBlockThreads = kMathThreads + kWarpgroupSize;
constexpr int kSchedulerWarp = kMathWarps;
constexpr int kWeightWarp = kMathWarps + 1;
constexpr int kTokenWarp = kMathWarps + 2;
constexpr int kSenderWarp = kMathWarps + 3;

struct alignas(256) PreparedGroup {
  CUtensorMap a_map;
  CUtensorMap b_map;
  GeneralGroup operands;
};
static_assert(sizeof(PreparedGroup) == kGeneralGroupBytes);

struct Maps {
  CUtensorMap a;     // [rows, K], unless the launch gathers
  CUtensorMap b[2];  // [experts, N, K] for each half: the gate and the up, or one matrix twice
  CUtensorMap c;     // [rows, N], if has_c_map
};

struct Parameters {
  Maps maps[2];  // the second are the extra group's
  GemmParams gemm;
  Tiling tiling;
  // Ring's sizes, worked out on the host so that they are constant-bank operands.
  int32_t stage_bytes;
  int32_t scale_bytes;
  int32_t scales_offset;
  int32_t panels_offset;
  int32_t a_box_rows;
  int32_t a_span_bytes;
  Staging staging;
  int32_t chunk_rows;  // the staging's tma_bm
  bool has_c_map[2];
  // A row's bytes of INT4 scales, for each stage and in each panel. One kernel serves all group sizes.
  int32_t int4_stage_bytes;
  int32_t int4_panel_bytes;
};

// One tile, as the scheduler hands it to the other warps. Math warps read it as they need it: they have no registers
// to keep it in.
struct Job {
  const PreparedGroup* general;  // null in the other layouts
  std::byte* c;                  // the tile's first row, at column 0
  int64_t c_stride;
  int32_t rows;  // 0 ends the block's work
  int32_t first_row;
  int32_t c_row;  // first_row, moved for this part of a split K
  int32_t expert;
  int32_t columns[2];  // the first of each half
  int32_t n;
  int32_t k;
  Span k_tiles;
  int32_t awaited_groups;  // of the previous GEMM, if it hands over
  SharedOperand shared;    // each block of the pair loads half of it, for both
  bool borrows_stage;      // the ring's next stage is its second staging buffer; both blocks of a pair agree
  bool adds_bias;
  bool evicts_weights_first;
  bool ends_claim;  // the B loader asks for more tiles as it nears this one's end
  bool group_changed;
  bool is_extra;

  SHUNT_DEVICE const GemmOperands& operands(const Parameters& parameters) const {
    return parameters.gemm.operands(is_extra);
  }
  SHUNT_DEVICE const Maps& maps(const Parameters& parameters) const { return parameters.maps[is_extra ? 1 : 0]; }

  SHUNT_DEVICE const Weights& weights(const Parameters& parameters, int half) const {
    if (general != nullptr) return general->operands.b;
    return half == 1 && parameters.gemm.has_up() ? operands(parameters).up : operands(parameters).b;
  }
};

// A lane that has used a buffer arrives for itself: racecheck does not see a __syncwarp carry the others' accesses to
// one lane's arrival.
struct Control {
  Barrier full[Ring::kMaxStages];
  Barrier empty[Ring::kMaxStages];
  Barrier panel_empty[Panel::kNumBuffers];
  Barrier job_full[kSchedulerStages];
  Barrier job_empty[kSchedulerStages];
  Barrier nearly_loaded;  // the B loaders of this block and its partner are about to need another job
  Barrier claimed;        // `claim` has come from the first block of the pair
  uint32_t claim;
  Barrier staged;  // a round of chunks is ready for the sender
  Barrier sent;    // and has been read
  Job jobs[kSchedulerStages];
};
static_assert(sizeof(Control) <= Ring::kControlBytes);

struct SharedMemory {
  std::byte ring[Ring::kSharedBytes - Ring::kReservedBytes];  // the stages, then their scales
  Control control;
  std::byte padding[Ring::kControlBytes - sizeof(Control)];
  std::byte staging[Staging::kBufferBytes];
};
static_assert(sizeof(SharedMemory) == Ring::kSharedBytes && offsetof(SharedMemory, staging) % kSwizzleBytes == 0);

SHUNT_DEVICE SharedMemory& shared_memory() {
  extern __shared__ __align__(1024) std::byte gemm_shared[];
  return *reinterpret_cast<SharedMemory*>(gemm_shared);
}

// A warp's place in the ring of operand stages.
template <shunt_format kFormat>
class Pipeline {
 public:
  static constexpr Ring kRing{{kFormat}};

  SHUNT_DEVICE explicit Pipeline(const Parameters& parameters) : parameters_(parameters) {}

  SHUNT_DEVICE SharedAddress stage() const { return ring() + cursor_.slot * parameters_.stage_bytes; }
  SHUNT_DEVICE SharedAddress b_half(int half) const { return stage() + half * kRing.half_bytes(); }
  SHUNT_DEVICE SharedAddress a_span(int span) const { return b_half(2) + span * parameters_.a_span_bytes; }
  SHUNT_DEVICE SharedAddress scales() const {
    return ring() + parameters_.scales_offset + cursor_.slot * parameters_.scale_bytes;
  }

  SHUNT_DEVICE int slot() const { return cursor_.slot; }
  SHUNT_DEVICE Barrier& full() const { return shared_memory().control.full[cursor_.slot]; }
  SHUNT_DEVICE bool is_full() const { return full().has_completed(cursor_.full_parity()); }
  SHUNT_DEVICE void wait_until_full() const { full().wait(cursor_.full_parity()); }
  SHUNT_DEVICE void wait_until_empty() const {
    shared_memory().control.empty[cursor_.slot].wait(cursor_.empty_parity());
  }
  SHUNT_DEVICE void advance() { cursor_.advance(parameters_.gemm.config.pipeline_stages); }
  SHUNT_DEVICE void skip(int stages) {
#pragma unroll 1
    for (; stages > 0; --stages) advance();
  }

  // A math warp has read all it needs of a stage. Each block of a pair loads for both, so both are told. One lane
  // tells the partner for all, so a __syncwarp must follow whatever the lanes read for themselves.
  SHUNT_DEVICE void release(int slot, int warps = 1) const {
    Barrier& empty = shared_memory().control.empty[slot];
    empty.arrive(warps);
    if (lane_index() < warps && parameters_.gemm.config.cta_group == 2) empty.arrive_in(block_in_cluster() ^ 1);
  }

  SHUNT_DEVICE SharedAddress panel() const { return ring() + parameters_.panels_offset + panel_.slot * Panel::kBytes; }
  SHUNT_DEVICE void wait_until_panel_empty() const {
    shared_memory().control.panel_empty[panel_.slot].wait(panel_.empty_parity());
  }
  SHUNT_DEVICE void release_panel() const { shared_memory().control.panel_empty[panel_.slot].arrive(); }
  SHUNT_DEVICE void advance_panel() { panel_.advance(Panel::kNumBuffers); }

  // A loader hands a stage on as it is, making the arrivals that filling it would have made.
  SHUNT_DEVICE void lend(int arrivals) {
    wait_until_empty();
    __syncwarp();  // every lane sees this phase before the next can complete
    if (lane_index() == 0) full().arrive(arrivals);
    __syncwarp();
    advance();
  }

  // The sender releases a borrowed stage in the name of all math warps.
  SHUNT_DEVICE void give_back() const {
    release(cursor_.slot, kMathWarps);
    __syncwarp();
  }

 private:
  SHUNT_DEVICE static SharedAddress ring() { return shared_address(shared_memory().ring); }

  const Parameters& parameters_;
  RingCursor cursor_;
  RingCursor panel_;
};

// Calls `work` with each of the block's jobs, on a whole warp.
template <class Work>
SHUNT_DEVICE void for_each_job(const Work& work) {
  Control& control = shared_memory().control;
  for (RingCursor cursor;; cursor.advance(kSchedulerStages)) {
    control.job_full[cursor.slot].wait(cursor.full_parity());
    const Job& job = control.jobs[cursor.slot];
    if (uniform(job.rows) == 0) return;
    work(job);
    control.job_empty[cursor.slot].arrive();
  }
}

}  // namespace shunt::cuda::sm90
