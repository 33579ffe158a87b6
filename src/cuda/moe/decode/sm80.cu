// The decoding kernel on the portable path, where a warp of its own fills the ring by cp.async.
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

  // The whole loader warp calls it, each lane with a box of its own. A box is 8 lines, which are rows or the parts of
  // one band. Once the stage is empty, it leaves the orders there for the copying warp.
  SHUNT_DEVICE static void fill(const Map& map, const Box& box, const RingStage& stage) {
    const bool is_band = map.box_rows == 1;
    const int vectors = box.bytes > 0 && box.y < map.rows ? (map.width - box.x) * kMapElementBytes / kVectorBytes : 0;
    post(stage,
         {.source = map.data + box.expert * map.expert_stride + box.y * map.row_stride + box.x * kMapElementBytes,
          .stride = is_band ? kPieceRowBytes : map.row_stride,
          .destination = box.destination,
          .lines = is_band ? smaller(not_negative(larger(vectors, 0)) / kLineVectors, kLines) : kLines,
          .vectors = is_band ? kLineVectors : vectors});
  }

  // Ends the copying warp's work.
  SHUNT_DEVICE static void close(const RingStage& stage) { post(stage, {}); }

  // The whole copying warp calls it. Each 8 lanes copy one box at a time, and every other box continues the one before.
  SHUNT_DEVICE static bool copy(const RingStage& stage) {
    sync_threads(kFirstBarrier + stage.slot, 2 * kWarpSize);
    const Order own = order_in(stage);
    if (uniform(own.destination) == 0) return false;
    stage.empty.wait(stage.empty_parity);  // it passes at once, but racecheck does not follow the loader's wait here
    __syncwarp();                          // the copies overwrite the orders
    const int column = lane_index() % kLineVectors;
#pragma unroll 2
    for (int turn = 0; turn < kLineVectors; ++turn) {
      const int owner = turn / 2 * 8 + lane_index() / kLineVectors * 2 + turn % 2;
      const auto owners = [&](auto value) { return __shfl_sync(kAllLanes, value, owner); };
      const std::byte* source = from_lane(own.source, owner) + column * kVectorBytes;
      const int64_t stride = owners(own.stride);
      const SharedAddress destination = owners(own.destination) + column * kVectorBytes;
      const int all_lines = owners(own.lines);
      const int lines = column < owners(own.vectors) ? all_lines : 0;
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        stream_vector_or_zeros(destination + line * kPieceRowBytes, source + line * stride, line >= lines,
                               L2Policy(/*evicts_first=*/true));
      }
    }
    stage.full.arrive_after_copies();
    return true;
  }

 private:
  static constexpr int kLines = 8;
  static constexpr int kLineVectors = kPieceRowBytes / kVectorBytes;
  static constexpr int kFirstBarrier = 3;  // a named one for each stage, after those of the math warps

  // What lies past its lines, or past a line's vectors, reads as zero.
  struct alignas(kVectorBytes) Order {
    const std::byte* source;
    int64_t stride;
    SharedAddress destination;
    int lines;
    int vectors;
  };

  SHUNT_DEVICE static Order& order_in(const RingStage& stage) {
    return static_cast<Order*>(__cvta_shared_to_generic(stage.start))[lane_index()];
  }

  SHUNT_DEVICE static void post(const RingStage& stage, const Order& order) {
    stage.empty.wait(stage.empty_parity);
    order_in(stage) = order;
    __syncwarp();
    arrive_at(kFirstBarrier + stage.slot, 2 * kWarpSize);
  }
};

}  // namespace shunt::cuda::sm80::decode

#include "cuda/moe/decode/kernel.cuh"
