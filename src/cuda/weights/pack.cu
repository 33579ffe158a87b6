// Packs four-bit weights. A block takes a band at a time, and has read all of it before it writes any.
#include <bit>

#include "cuda/launch.h"
#include "cuda/ptx/thread.cuh"
#include "cuda/weights/launchers.h"

namespace shunt::cuda {
namespace {

constexpr int kPassVectors = RepackParams::kMostInPlace / kVectorCodes;  // of each row
constexpr int kRowThreads = kWideBlock / kBandRows;
constexpr int kOwnVectors = kPassVectors / kRowThreads;

__global__ void __launch_bounds__(kWideBlock) pack(const __grid_constant__ RepackParams params) {
  const VectorPacking packing(params.format);
  const int row = thread_index() % kBandRows;
  for (int64_t band = block_index(); band < params.num_bands(); band += grid_blocks()) {
    const auto* input = reinterpret_cast<const uint4*>(params.band_input(band) + row * params.row_stride);
    std::byte* output = params.band_output(band);
    for (int first = 0; first < params.row_vectors; first += kPassVectors) {
      const auto vector = [&](int i) { return first + i * kRowThreads + thread_index() / kBandRows; };
      uint4 stored[kOwnVectors] = {};
#pragma unroll
      for (int i = 0; i < kOwnVectors; ++i) {
        if (vector(i) < params.row_vectors) stored[i] = input[vector(i)];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwnVectors; ++i) {
        if (vector(i) >= params.row_vectors) break;
        *reinterpret_cast<uint4*>(output + packed_offset(row, vector(i), 0)) =
            std::bit_cast<uint4>(packing.pack(std::bit_cast<CodeWords>(stored[i])));
      }
    }
  }
}

const KernelEntry kPack(pack);

}  // namespace

void launch(Device& device, Stream stream, const RepackParams& params) {
  const auto blocks = static_cast<int>(std::min<int64_t>(params.num_bands(), device.info().sm_budget));
  launch_on(device, stream, kPack, {.blocks = blocks, .threads = kWideBlock, .overlaps_previous = false}, params);
}

}  // namespace shunt::cuda
