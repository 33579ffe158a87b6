// The decoding kernel on the portable path, where the loader warp fills the ring by cp.async.
#include "cuda/moe/decode/box.cuh"
#include "cuda/runtime.h"

#define SHUNT_ARCHITECTURE sm80

namespace shunt::cuda::sm80::decode {

constexpr Architecture kArchitecture = Architecture::kSm80;
constexpr int kLeastRoom = kLeastSharedBytes;

constexpr int kLeastStages = 2;
constexpr int kMostStages = 6;
constexpr int kPieceRowBytes = 128;

struct Boxes {
  using Map = BoxedMatrices;
  static constexpr int kArrivals = kWarpSize;
  static constexpr bool kAreLarge = false;

  static Map map(const BoxedMatrices& all) { return all; }

  SHUNT_DEVICE static void prefetch(const Map& /*map*/) {}

  // The whole warp calls it, each lane with a box of its own. A box is 8 lines, which are rows or the parts of one
  // band. Once the stage is empty, each 8 lanes copy one box at a time. Every other box continues the one before.
  SHUNT_DEVICE static void fill(const Map& map, const Box& box, Barrier& empty, uint32_t parity, Barrier& full) {
    constexpr int kLines = 8;
    constexpr int kLineVectors = kPieceRowBytes / kVectorBytes;
    const bool is_band = map.box_rows == 1;
    const std::byte* own =
        map.data + box.expert * map.expert_stride + box.y * map.row_stride + box.x * kMapElementBytes;
    const int own_vectors =
        box.bytes > 0 && box.y < map.rows ? (map.width - box.x) * kMapElementBytes / kVectorBytes : 0;
    const int column = lane_index() % kLineVectors;
    empty.wait(parity);
#pragma unroll 2
    for (int turn = 0; turn < kLineVectors; ++turn) {
      const int owner = turn / 2 * 8 + lane_index() / kLineVectors * 2 + turn % 2;
      const auto owners = [&](auto value) { return __shfl_sync(kAllLanes, value, owner); };
      const std::byte* source = from_lane(own, owner) + column * kVectorBytes;
      const int64_t stride = owners(is_band ? kPieceRowBytes : map.row_stride);
      const SharedAddress destination = owners(box.destination) + column * kVectorBytes;
      // The sign says that the lines lie end to end.
      const int vectors = owners(is_band ? -own_vectors : own_vectors);
      const int lines = vectors < 0 ? not_negative(-vectors) / kLineVectors : column < vectors ? kLines : 0;
#pragma unroll
      for (int line = 0; line < kLines; ++line, source += stride) {
        stream_vector_or_zeros(destination + line * kPieceRowBytes, source, line >= lines, L2Policy(/*evicts_first=*/true));
      }
    }
    full.arrive_after_copies();
  }
};

}  // namespace shunt::cuda::sm80::decode

#include "cuda/moe/decode/kernel.cuh"
