// The decoding kernel on Hopper, where TMA fills the ring.
#include "cuda/gemm/sm90/tensor_map.h"
#include "cuda/moe/decode/box.cuh"
#include "cuda/ptx/tma.cuh"

#define SHUNT_ARCHITECTURE sm90

namespace shunt::cuda::sm90::decode {

constexpr Architecture kArchitecture = Architecture::kSm90;
constexpr int kLeastRoom = kHopperSharedBytes;

// Three stages hold 8 us of an SM's share of HBM's rate, which is longer than a block ever waits for other blocks.
constexpr int kLeastStages = 3;
constexpr int kMostStages = 3;
constexpr int kPieceRowBytes = 256;

struct Boxes {
  using Map = CUtensorMap;
  static constexpr int kArrivals = 1;
  static constexpr bool kAreLarge = true;

  static Map map(const BoxedMatrices& all) {
    return encode_map<3>(CU_TENSOR_MAP_DATA_TYPE_UINT64, all.data, {all.width, all.rows, all.experts},
                         {all.row_stride, all.expert_stride}, {all.box_width, all.box_rows, 1},
                         CU_TENSOR_MAP_SWIZZLE_NONE);
  }

  SHUNT_DEVICE static void prefetch(const Map& map) { prefetch_map(map); }

  // The whole warp calls it, each lane with a box of its own. They are copied once the stage is empty.
  SHUNT_DEVICE static void fill(const Map& map, const Box& box, const RingStage& stage) {
    const int all_bytes = __reduce_add_sync(kAllLanes, box.bytes);
    if (lane_index() == 0) {
      stage.empty.wait(stage.empty_parity);
      stage.full.arrive_expecting(all_bytes);
    }
    __syncwarp();
    if (box.bytes > 0)
      load_box(box.destination, map, box.x, box.y, box.expert, stage.full, L2Policy(/*evicts_first=*/true));
  }

  // TMA needs no warp to copy for it.
  SHUNT_DEVICE static void close(const RingStage& /*stage*/) {}
  SHUNT_DEVICE static bool copy(const RingStage& /*stage*/) { return false; }
};

}  // namespace shunt::cuda::sm90::decode

#include "cuda/moe/decode/kernel.cuh"
