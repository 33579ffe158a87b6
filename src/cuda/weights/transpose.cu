#include "cuda/launch.h"
#include "cuda/ptx/thread.cuh"
#include "cuda/weights/launchers.h"

namespace shunt::cuda {
namespace {

constexpr int kTile = TransposeParams::kTile;
using Staged = uint32_t[kTile][kTile + 1];  // padded, so that a column lies in different banks

// Consecutive threads take consecutive elements of the input, and then consecutive words of the output.
template <class Elements>
SHUNT_DEVICE void transpose_tile(const TransposeParams& params, const TransposeParams::Tile& tile, Staged& staged) {
#pragma unroll
  for (int first = 0; first < kTile * kTile; first += kWideBlock) {
    const int row = (first + thread_index()) / kTile;
    const int column = thread_index() % kTile;
    if (row < tile.k && column < tile.n) {
      staged[row][column] = Elements::load(params.input, tile.input + row * params.row_stride + column);
    }
  }
  __syncthreads();
  constexpr int kWords = kTile / Elements::kPerWord;
#pragma unroll
  for (int first = 0; first < kTile * kWords; first += kWideBlock) {
    const int column = (first + thread_index()) / kWords;
    const int row = thread_index() % kWords * Elements::kPerWord;
    if (row < tile.k && column < tile.n) {
      Elements::store(params.output, tile.output + column * params.k + row,
                      [&](int i) { return static_cast<typename Elements::Word>(staged[row + i][column]); });
    }
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kWideBlock) transpose(const __grid_constant__ TransposeParams params) {
  __shared__ Staged staged;
  for (int64_t index = block_index(); index < params.num_tiles(); index += grid_blocks()) {
    params.with_elements(
        [&](auto elements) { transpose_tile<decltype(elements)>(params, params.tile(index), staged); });
  }
}

const KernelEntry kTranspose(transpose);

}  // namespace

void launch(Device& device, Stream stream, const TransposeParams& params) {
  const auto blocks = static_cast<int>(std::min<int64_t>(params.num_tiles(), device.info().sm_budget));
  launch_on(device, stream, kTranspose, {.blocks = blocks, .threads = kWideBlock, .overlaps_previous = false}, params);
}

}  // namespace shunt::cuda
