// What the warps of a portable GEMM block share: the kernel's parameters, the queue of tiles, and the ring.
#pragma once

#include "core/gemm/sm80_geometry.h"
#include "core/gemm/tile.h"
#include "cuda/gemm/code_vector.cuh"
#include "cuda/ptx/shared.cuh"

namespace shunt::cuda::sm80 {

using namespace shunt::sm80;

// The math warps come first, and then the loaders. A scheduler's three warps have 168 registers for each thread.
constexpr int kMathWarps = 8;
constexpr int kMathThreads = kMathWarps * kWarpSize;
constexpr int kLoaderWarps = 4;
constexpr int kLoaderThreads = kLoaderWarps * kWarpSize;
constexpr int kBlockThreads = kMathThreads + kLoaderThreads;

// The weights are mma's M and the rows of A its N, so a group is padded to 8 rows. A tile has a strip of 32 rows of B
// for each math warp, and each quad owns four of a strip. Own rows 2 i and 2 i + 1 are mma i's upper and lower.
constexpr int kOwnRows = kTileN / kMathWarps / kBandRows;
constexpr int kMmas = kOwnRows / 2;

SHUNT_DEVICE int loader_thread() { return thread_index() % kLoaderThreads; }

// The shuffle changes nothing, but it stops ptxas from working out an offset anew in each stage.
SHUNT_DEVICE int opaque(int offset) { return __shfl_sync(kAllLanes, offset, lane_index()); }

// Named barriers.
constexpr int kQueueFullBarrier = 1;
constexpr int kQueueEmptyBarrier = 2;
constexpr int kMathBarrier = 3;
constexpr int kLoaderBarrier = 4;
constexpr int kFirstEmptyBarrier = 5;  // of a stage

struct alignas(kGeneralGroupBytes) PreparedGroup : GeneralGroup {};
static_assert(sizeof(PreparedGroup) == kGeneralGroupBytes);

struct Parameters {
  GemmParams gemm;
  Tiling tiling;
  // Worked out on the host, so that they are constant-bank operands.
  int32_t stage_bytes;
  int32_t scales_offset;
  int32_t group_shift;  // log2 of the elements of B that share a scale
  bool is_plain[2];     // whether the plain epilogue serves the groups, and the extra one
  bool claims;          // whether tiles come from the counter

  SHUNT_DEVICE int turn_jobs() const { return claims ? 1 : kTurnJobs; }
  SHUNT_DEVICE PreparedGroup* prepared() const { return reinterpret_cast<PreparedGroup*>(gemm.group_records); }
};

// One of a strip's rows. Each two quads own a run of neighbouring rows, which the epilogue transposes to one
// lane. With two matrices a run has half as many rows, of each.
struct OwnRow {
  int quad;
  int own;

  // Among the strip's rows of its matrix.
  SHUNT_DEVICE int column(bool has_up) const {
    return (has_up ? quad / 2 * 4 + own / 2 * 2 : quad / 2 * 8 + own * 2) + quad % 2;
  }
  // Among all the strip's rows, where those of a second matrix come last.
  SHUNT_DEVICE int in_strip(bool has_up) const { return column(has_up) + (has_up ? own % 2 * 2 * kBandRows : 0); }

  SHUNT_DEVICE static OwnRow at(int in_strip, bool has_up) {
    if (has_up) return {in_strip / 4 % 4 * 2 + in_strip % 2, in_strip / 2 % 2 * 2 + in_strip / 16};
    return {in_strip / 8 * 2 + in_strip % 2, in_strip / 2 % 4};
  }
};

// One tile.
struct alignas(kVectorBytes) Job {
  static constexpr int32_t kEnd = -1;

  int32_t rows;   // kEnd ends the block's work; an invalid group's tile has none
  int32_t group;  // -1 is the extra one
  int32_t expert;
  int32_t first_row;
  int32_t row_in_group;
  int32_t first_column;
  int32_t n;
  int32_t k;
  Span k_tiles;
  int32_t part;

  SHUNT_DEVICE const GemmOperands& operands(const Parameters& parameters) const {
    return parameters.gemm.operands(group < 0);
  }
  SHUNT_DEVICE const EncodedRows& a(const Parameters& parameters) const {
    return parameters.prepared() != nullptr ? parameters.prepared()[group].a : operands(parameters).a;
  }

  // With two matrices, an mma has the same columns of each, so that a gate and its up meet in one thread.
  SHUNT_DEVICE const Weights& weights(const Parameters& parameters, int own) const {
    if (parameters.prepared() != nullptr) return parameters.prepared()[group].b;
    return own % 2 == 1 && parameters.gemm.has_up() ? operands(parameters).up : operands(parameters).b;
  }

  SHUNT_DEVICE int column(const Parameters& parameters, int strip, OwnRow row) const {
    const bool has_up = parameters.gemm.has_up();
    return first_column + strip * (has_up ? 2 : kOwnRows) * kBandRows + row.column(has_up);
  }
};

// What a math warp multiplies of a tile. Each weight is widened only once if a warp has one strip and all rows of A.
// BF16 has nothing to widen, and reads a fifth less from shared memory with two strips and half the rows.
template <shunt_format kFormat>
struct Share {
  static constexpr int kStrips = Format{kFormat}.has_scales() ? 1 : 2;
  static constexpr int kOctets = tallest_tile({kFormat}) / kStrips / 8;  // of A's rows, at most

  int first_strip;
  int height;  // rows that it multiplies, the same in all warps
  Span rows;   // those that the tile has; the count may be 0 or less

  SHUNT_DEVICE explicit Share(const Job& job)
      : first_strip(thread_index() / kWarpSize * kStrips % kMathWarps), height(uniform(job.rows)), rows{0, height} {
    if constexpr (kStrips > 1) {
      height = round_up(height, kRowQuantum) / kStrips;
      rows.first = warp_index() / (kMathWarps / kStrips) * height;
      rows.count = smaller(rows.count - rows.first, height);
    }
  }
};

struct Control {
  Job jobs[2][kTurnJobs];  // of even and odd turns
  Barrier full[Ring::kMaxStages];
  float largest[2][kMathWarps][kRowQuantum];  // of each row's activations; the epilogue's rounds take turns at the two
};
static_assert(sizeof(Control) <= Ring::kOffset);

SHUNT_DEVICE Control& control() {
  extern __shared__ __align__(128) std::byte portable_gemm_shared[];
  return *reinterpret_cast<Control*>(portable_gemm_shared);
}

// A place in the ring of stages.
template <shunt_format kFormat>
class Stage {
 public:
  static constexpr Format kRowFormat = Format{kFormat}.activations();
  static constexpr bool kHasFp8Rows = kRowFormat.id == SHUNT_FORMAT_FP8;
  static constexpr int kTileK = tile_k({kFormat});
  static constexpr int kItems = CodeVector<kFormat>::kElements / kItemElements;  // of a row of A, for each lane
  static constexpr int kRowBytes = kTileK * bytes_of(SHUNT_DTYPE_BF16);
  static constexpr int kOctetBytes = 8 * kRowBytes;
  static constexpr int kPlaneBytes = kWarpSize * kVectorBytes;

  SHUNT_DEVICE explicit Stage(const Parameters& parameters) : parameters_(parameters) {}

  SHUNT_DEVICE SharedAddress at(int offset) const { return start() + offset; }

  // A copy is slow unless a line of global memory stays one line. So a strip's four bands of packed rows lie as they do
  // there. Otherwise a plane has one own row of each quad, and the xor spreads a vector of each over the banks.
  SHUNT_DEVICE static int codes_offset(int strip, OwnRow row, int vector, bool has_up) {
    const int first = strip * kOwnRows * kPlaneBytes;
    if constexpr (Format{kFormat}.is_packed()) {
      return first + packed_offset(row.in_strip(has_up), vector, kStageRowBytes);
    }
    return first + row.own * kPlaneBytes + row.quad * kStageRowBytes + (vector ^ row.quad / 2) * kVectorBytes;
  }

  SHUNT_DEVICE static int scales_offset(int row) { return kStageWeightBytes + row * Ring{{kFormat}}.panel_row_bytes(); }
  SHUNT_DEVICE static int zero_points_offset(int row) {
    return Ring{{kFormat}}.zero_points_offset() + row * Ring{{kFormat}}.zero_point_row_bytes();
  }

  // The xor spreads over the banks what 8 lanes read at once: an item of each lane of two quads or, in BF16, of 8 rows.
  SHUNT_DEVICE static int item_offset(uint32_t row, uint32_t item) {
    const uint32_t swizzle = kItems == 1 ? row / 2 % 4 : kItems == 2 ? row % 2 : row % 2 * 2 + item / 8;
    return Ring{{kFormat}}.rows_offset() + row * kRowBytes + (item ^ swizzle) * kVectorBytes;
  }
  // The address up to 3 `items` after an item whose number has none of their bits.
  SHUNT_DEVICE static SharedAddress further(SharedAddress item, uint32_t items) { return item ^ items * kVectorBytes; }
  SHUNT_DEVICE SharedAddress row_scale(int row) const { return start() + parameters_.scales_offset + row * 4; }

  SHUNT_DEVICE Barrier& full() const { return control().full[cursor_.slot]; }
  SHUNT_DEVICE void wait_until_full() const { full().wait(cursor_.full_parity()); }

  // The loaders wait most of the time, and on a named barrier they need not poll.
  SHUNT_DEVICE void release() const { arrive_at(kFirstEmptyBarrier + cursor_.slot, kBlockThreads); }
  SHUNT_DEVICE void wait_until_empty() const { sync_threads(kFirstEmptyBarrier + cursor_.slot, kBlockThreads); }

  SHUNT_DEVICE void advance() { cursor_.advance(parameters_.gemm.config.pipeline_stages); }

 private:
  SHUNT_DEVICE SharedAddress start() const {
    return shared_address(&control()) + Ring::kOffset + cursor_.slot * parameters_.stage_bytes;
  }

  const Parameters& parameters_;
  RingCursor cursor_;
};

// Of each mma, the sums of its upper row with an octet's rows 2 (lane % 4) and the next, and then those of its lower.
using OctetSums = float[kMmas][4];
using Accumulators = OctetSums[kMaxTileM / 8];  // a share's octets, strip by strip

}  // namespace shunt::cuda::sm80
