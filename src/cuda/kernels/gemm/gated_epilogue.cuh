// One warpgroup holds the gate and the other the up. They meet in shared memory, 64 rows at a time; there four threads
// take a row, apply the activation, and encode it as the next GEMM's A. A tile's 128 columns are one FP8 scale block.
#pragma once

#include "core/block_scale.h"
#include "cuda/kernels/gemm/staging.cuh"

namespace shunt::cuda::gemm {

template <shunt_format kRowFormat>
struct GatedEpilogue {
  using Chunk = StagedChunk<SHUNT_DTYPE_BF16>;
  static constexpr int kRowsPerRound = Staging::kNumBuffers * Chunk::kRows;
  static constexpr int kThreadsPerRow = kMathThreads / kRowsPerRound;
  static constexpr int kItemsPerThread = kHalfN / kItemElements / kThreadsPerRow;
  static constexpr int kBarrier = 1;

  template <bool kUpright>
  SHUNT_DEVICE static void run(const Parameters& parameters, const Job& job, int half, Sums<kUpright>& sums) {
    if (uniform(job.columns[0] >= job.n)) return;
    finish_products(half == 0 ? parameters.stage.b : parameters.stage.gated.up, job, half, sums);
    const int rows = uniform(job.rows);
    const int first_row_of_warp = warp_index() * kWarpSize / kThreadsPerRow;
#pragma unroll 1
    for (int first = 0; first < rows; first += kRowsPerRound) {
      sync_threads(kBarrier, kMathThreads);  // the last round has been read
#pragma unroll
      for (int chunk = 0; chunk < Chunk::kPerTile; ++chunk) {
        if (chunk / Staging::kNumBuffers * kRowsPerRound == first && chunk * Chunk::kRows < rows) {
          Chunk::of(half, chunk, false).write(sums, chunk);
        }
      }
      sync_threads(kBarrier, kMathThreads);
      if (first + first_row_of_warp < rows) activate(parameters.stage.gated, job, first);
    }
  }

  SHUNT_DEVICE static void drain() {}

 private:
  // A thread has pairs of items, a vector of FP8 each. The next row's lie 16 bytes on, in the banks between.
  SHUNT_DEVICE static int column_of(int item) {
    return ((item / 2 * kThreadsPerRow + thread_index() % kThreadsPerRow) * 2 + item % 2) * kItemElements;
  }

  SHUNT_DEVICE static void activate(const GatedOutput& output, const Job& job, int first) {
    const int row = thread_index() / kThreadsPerRow;
    Item items[kItemsPerThread];
    const auto apply = [&](const auto& activation) {
#pragma unroll
      for (int item = 0; item < kItemsPerThread; ++item) {
        const auto read = [&](int half) {
          const SharedAddress address =
              Chunk::of(half, row / Chunk::kRows, false).at(row % Chunk::kRows, column_of(item));
          return StoredItem<SHUNT_DTYPE_BF16>{{load_shared_vector(address)}}.widen();
        };
        const Item gate = read(0);
        const Item up = read(1);
#pragma unroll
        for (int i = 0; i < kItemElements; ++i) items[item].values[i] = activation(gate.values[i], up.values[i]);
      }
    };
    const Activation& general = output.activation;
    if (general.is_plain_swiglu()) {
      apply([](float gate, float up) { return times_sigmoid(gate, gate) * up; });
    } else if (general.kind == SHUNT_ACTIVATION_GPT_OSS) {
      apply(Activation{SHUNT_ACTIVATION_GPT_OSS, general.limit});  // a constant kind leaves no branch
    } else {
      apply(general);
    }
    store(output.rows, job, first + row, items);
  }

  SHUNT_DEVICE static void store(const EncodedRows& output, const Job& job, int row,
                                 const Item (&items)[kItemsPerThread]) {
    const int first_column = job.columns[0];
    const int columns = row < job.rows ? job.n - first_column : 0;
    const int output_row = job.first_row + row;
    std::byte* codes = output.row(output_row) + Format{kRowFormat}.code_bytes(first_column);
    if constexpr (kRowFormat == SHUNT_FORMAT_FP8) {
      float largest = 0.0F;
#pragma unroll
      for (const Item& item : items) largest = fmaxf(largest, item.largest_magnitude());
      const BlockScale scale = f32_scale(max_over_lanes<kThreadsPerRow>(largest));
      if (columns > 0 && thread_index() % kThreadsPerRow == 0) {
        *reinterpret_cast<uint32_t*>(output.scale(output_row, first_column / kFp8Block)) = scale.stored;
      }
#pragma unroll
      for (int item = 0; item < kItemsPerThread; item += 2) {
        const uint2 low = to_e4m3(items[item], scale.multiplier);
        const uint2 high = to_e4m3(items[item + 1], scale.multiplier);
        if (column_of(item) < columns)
          *reinterpret_cast<uint4*>(codes + column_of(item)) = {low.x, low.y, high.x, high.y};
      }
    } else {
#pragma unroll
      for (int item = 0; item < kItemsPerThread; ++item) {
        if (column_of(item) >= columns) break;
        StoredItem<SHUNT_DTYPE_BF16>::round(items[item]).store(codes, column_of(item) / kItemElements);
      }
    }
  }
};

}  // namespace shunt::cuda::gemm
