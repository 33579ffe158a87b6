// The decoding kernel on the portable path, where the loader warp fills the ring by cp.async.
#include "cuda/moe/decode/box.cuh"
#include "cuda/runtime.h"

#define SHUNT_ARCHITECTURE sm80

namespace shunt::cuda::sm80::decode {

constexpr Architecture kArchitecture = Architecture::kSm80;
constexpr int kMostSharedBytes = kLeastSharedBytes;

constexpr int kStages = 2;
constexpr int kMostPieceRowBytes = 128;

struct Boxes {
  using Map = BoxedMatrices;
  static constexpr int kArrivals = kWarpSize;

  static Map map(const BoxedMatrices& all) { return all; }

  SHUNT_DEVICE static void prefetch(const Map& /*map*/) {}

  // The whole warp calls it, each lane with a box of its own. Once the stage is empty it copies them one by one.
  SHUNT_DEVICE static void fill(const Map& map, const Box& box, Barrier& empty, uint32_t parity, Barrier& full) {
    constexpr int kVectorElements = kVectorBytes / kMapElementBytes;
    const std::byte* own =
        map.data + box.expert * map.expert_stride + box.y * map.row_stride + box.x * kMapElementBytes;
    // Both are at most a box's, so that they travel in one word.
    const int own_extents =
        smaller(map.rows - box.y, map.box_rows) << 16 | smaller(map.width - box.x, map.box_width) / kVectorElements;
    const int own_shift = __ffs(map.box_width / kVectorElements) - 1;
    empty.wait(parity);
#pragma unroll 1
    for (uint32_t lanes = __ballot_sync(kAllLanes, box.bytes > 0); lanes != 0; lanes &= lanes - 1) {
      const int owner = __ffs(static_cast<int>(lanes)) - 1;
      const auto owners = [&](auto value) { return __shfl_sync(kAllLanes, value, owner); };
      const std::byte* source = from_lane(own, owner);
      const int64_t stride = owners(map.row_stride);
      const SharedAddress destination = owners(box.destination);
      const int extents = owners(own_extents);
      const int shift = owners(own_shift);
      const int vectors = owners(box.bytes) / kVectorBytes;
#pragma unroll 2
      for (int vector = lane_index(); vector < vectors; vector += kWarpSize) {
        const int row = vector >> shift;
        const int column = vector - (row << shift);
        copy_vector_or_zeros(destination + vector * kVectorBytes, source + row * stride + column * kVectorBytes,
                             row >= extents >> 16 || column >= (extents & 0xFFFF));
      }
    }
    full.arrive_after_copies();
  }
};

}  // namespace shunt::cuda::sm80::decode

#include "cuda/moe/decode/kernel.cuh"
