// What the warps of a portable GEMM block share: the kernel's parameters, the queue of tiles, and the ring.
#pragma once

#include "core/gemm/sm80_geometry.h"
#include "core/gemm/tile.h"
#include "cuda/gemm/code_vector.cuh"
#include "cuda/ptx/shared.cuh"

namespace shunt::cuda::sm80 {

using namespace shunt::sm80;

// A ninth warp would leave each thread 168 registers, so every warp schedules, loads and multiplies.
constexpr int kWarps = 8;
constexpr int kBlockThreads = kWarps * kWarpSize;

// The weights are mma's M and the rows of A its N, so a group is padded to 8 rows. A warp has all rows of A and four
// bands of 8 rows of B, of which each quad has one row. Bands 2 i and 2 i + 1 are one mma's.
constexpr int kOwnBands = kTileN / kWarps / kBandRows;
constexpr int kOctets = kMaxTileM / 8;  // of A's rows

struct alignas(kGeneralGroupBytes) PreparedGroup : GeneralGroup {};
static_assert(sizeof(PreparedGroup) == kGeneralGroupBytes);

struct Parameters {
  GemmParams gemm;
  Tiling tiling;
  // Worked out on the host, so that they are constant-bank operands.
  int32_t stage_bytes;
  int32_t last_stage;  // its offset in the ring
  int32_t scales_offset;
  int32_t group_shift;  // log2 of the elements of B that share a scale

  SHUNT_DEVICE PreparedGroup* prepared() const { return reinterpret_cast<PreparedGroup*>(gemm.group_records); }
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

  // With two matrices, an mma has the same columns of each, so that a gate and its up meet in one warp.
  SHUNT_DEVICE const Weights& weights(const Parameters& parameters, int band) const {
    if (parameters.prepared() != nullptr) return parameters.prepared()[group].b;
    return band % 2 == 1 && parameters.gemm.has_up() ? operands(parameters).up : operands(parameters).b;
  }
  // The first of one of this warp's bands. N is a multiple of 8, so a band lies wholly before it or wholly past it.
  SHUNT_DEVICE int column(const Parameters& parameters, int band) const {
    const int in_tile = thread_index() / kWarpSize * kOwnBands + band;
    return first_column + (parameters.gemm.has_up() ? in_tile / 2 : in_tile) * kBandRows;
  }
};
static_assert(sizeof(Job) == kJobBytes);

SHUNT_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte portable_gemm_shared[];
  return portable_gemm_shared;
}

SHUNT_DEVICE Job* queued_jobs() { return reinterpret_cast<Job*>(shared_memory()); }

// A place in the ring of stages.
template <shunt_format kFormat>
class Stage {
 public:
  static constexpr Format kRowFormat = Format{kFormat}.activations();
  static constexpr bool kHasFp8Rows = kRowFormat.id == SHUNT_FORMAT_FP8;
  static constexpr int kTileK = tile_k({kFormat});
  static constexpr int kItems = CodeVector<kFormat>::kElements / kItemElements;  // of a row of A, for each lane
  static constexpr int kOctetBytes = 8 * kTileK * bytes_of(SHUNT_DTYPE_BF16);
  static constexpr int kPlaneBytes = kWarpSize * kVectorBytes;

  SHUNT_DEVICE explicit Stage(const Parameters& parameters) : parameters_(parameters) {}

  // Each warp copies the rows of B that it multiplies, so its part of the stage is its own. A band lies there as it
  // does in global memory.
  SHUNT_DEVICE SharedAddress warp_part(int warp) const { return start() + warp * kOwnBands * kPlaneBytes; }
  SHUNT_DEVICE SharedAddress band(int band) const { return warp_part(thread_index() / kWarpSize) + band * kPlaneBytes; }
  SHUNT_DEVICE SharedAddress own_codes(int index) const {
    if constexpr (Format{kFormat}.is_packed())
      return band(index) + packed_offset(lane_index() / 4, lane_index() % 4, 0);
    return band(index) + lane_index() * kVectorBytes;
  }

  SHUNT_DEVICE SharedAddress weight_scales(int row) const {
    return start() + kStageWeightBytes + row * Ring{{kFormat}}.panel_row_bytes();
  }
  SHUNT_DEVICE SharedAddress zero_points(int row) const {
    return start() + Ring{{kFormat}}.zero_points_offset() + row * Ring{{kFormat}}.zero_point_row_bytes();
  }

  // An octet of A has a plane for each of a lane's items. The xor spreads over the banks both the four neighbouring
  // items that a quad copies, and the four that it reads.
  SHUNT_DEVICE SharedAddress item(uint32_t row, uint32_t item) const {
    return further(start() + Ring{{kFormat}}.rows_offset() + row / 8 * kOctetBytes + row % 8 * 4 * kVectorBytes, item);
  }
  // The address `items` after an item whose number has none of their bits. A constant step costs one xor.
  SHUNT_DEVICE static SharedAddress further(SharedAddress item, uint32_t items) {
    const uint32_t plane = items % kItems;
    return (item ^ (items / kItems ^ plane * (4 / kItems)) * kVectorBytes) + plane * kPlaneBytes;
  }
  SHUNT_DEVICE SharedAddress row_scale(int row) const { return start() + parameters_.scales_offset + row * 4; }

  SHUNT_DEVICE void advance() { offset_ = offset_ < parameters_.last_stage ? offset_ + parameters_.stage_bytes : 0; }
  SHUNT_DEVICE Stage previous() const {
    Stage stage = *this;
    stage.offset_ = offset_ > 0 ? offset_ - parameters_.stage_bytes : parameters_.last_stage;
    return stage;
  }

 private:
  SHUNT_DEVICE SharedAddress start() const { return shared_address(shared_memory()) + Ring::kOffset + offset_; }

  const Parameters& parameters_;
  int offset_ = 0;
};

// [octet][mma]: of the mma's upper band the sums with rows 2 (lane % 4) and the next, and then those of its lower band.
using Accumulators = float[kOctets][kOwnBands / 2][4];

}  // namespace shunt::cuda::sm80
