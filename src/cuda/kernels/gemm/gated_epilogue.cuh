// One warpgroup holds the gate and the other the up. They meet in shared memory, 32 rows at a time; there eight threads
// take a row, apply the activation, and encode it as the next GEMM's A. A tile's 128 columns are one FP8 scale block.
#pragma once

#include "core/block_scale.h"
#include "cuda/kernels/gemm/staging.cuh"

namespace shunt::cuda::gemm {

template <shunt_format kRowFormat>
struct GatedEpilogue {
  using Chunk = StagedChunk<SHUNT_DTYPE_BF16>;
  static constexpr int kThreadsPerRow = kMathThreads / Chunk::kRows;
  static constexpr int kItemsPerThread = kHalfN / kItemElements / kThreadsPerRow;
  static constexpr int kBarrier = 1;

  SHUNT_DEVICE static void run(const Parameters& parameters, const Job& job, int half, Accumulators& sums) {
    if (uniform(job.columns[0] >= job.n)) return;
    finish_products(half == 0 ? parameters.stage.b : parameters.stage.gated.up, job, half, sums);
    const int rows = uniform(job.rows);
    sync_threads(kBarrier, kMathThreads);  // the last tile's chunks have been read
#pragma unroll 1
    for (int index = 0; index * Chunk::kRows < rows; ++index) {
#pragma unroll
      for (int constant = 0; constant < Chunk::kPerTile; ++constant) {
        if (constant == index) Chunk::of(half, constant, false).write(sums, constant);
      }
      // Whoever passes this has read the previous chunk, so its buffer is free for the next.
      sync_threads(kBarrier, kMathThreads);
      const int first_row_of_warp = index * Chunk::kRows + warp_index() * kWarpSize / kThreadsPerRow;
      if (first_row_of_warp < rows) activate(parameters.stage.gated, job, index);
    }
  }

  SHUNT_DEVICE static void drain() {}

 private:
  // Interleaved, so that a row's threads read consecutive vectors.
  SHUNT_DEVICE static int column_of(int item) {
    return (item * kThreadsPerRow + thread_index() % kThreadsPerRow) * kItemElements;
  }

  SHUNT_DEVICE static void activate(const GatedOutput& output, const Job& job, int index) {
    const int row_in_chunk = thread_index() / kThreadsPerRow;
    Item items[kItemsPerThread];
    const auto apply = [&](const auto& activation) {
#pragma unroll
      for (int item = 0; item < kItemsPerThread; ++item) {
        const auto read = [&](int half) {
          const SharedAddress address = Chunk::of(half, index, false).at(row_in_chunk, column_of(item));
          return StoredItem<SHUNT_DTYPE_BF16>{{load_shared_vector(address)}}.widen();
        };
        const Item gate = read(0);
        const Item up = read(1);
#pragma unroll
        for (int i = 0; i < kItemElements; ++i) items[item].values[i] = activation(gate.values[i], up.values[i]);
      }
    };
    if (output.activation.is_plain_swiglu()) {
      apply([](float gate, float up) { return times_sigmoid(gate, gate) * up; });
    } else {
      apply(output.activation);
    }
    store(output.rows, job, index * Chunk::kRows + row_in_chunk, items);
  }

  SHUNT_DEVICE static void store(const EncodedRows& output, const Job& job, int row,
                                 const Item (&items)[kItemsPerThread]) {
    const bool exists = row < job.rows;
    BlockScale scale;
    if constexpr (kRowFormat == SHUNT_FORMAT_FP8) {
      const float largest = fmaxf(items[0].largest_magnitude(), items[1].largest_magnitude());
      scale = f32_scale(max_over_lanes<kThreadsPerRow>(largest));
      if (exists && thread_index() % kThreadsPerRow == 0) {
        *reinterpret_cast<uint32_t*>(output.scale(job.first_row + row, job.columns[0] / kFp8Block)) = scale.stored;
      }
    }
    std::byte* codes = output.row(job.first_row + row);
#pragma unroll
    for (int item = 0; item < kItemsPerThread; ++item) {
      const int column = job.columns[0] + column_of(item);
      if (!exists || column >= job.n) continue;
      if constexpr (kRowFormat == SHUNT_FORMAT_FP8) {
        *reinterpret_cast<uint2*>(codes + column) = to_e4m3(items[item], scale.multiplier);
      } else {
        StoredItem<SHUNT_DTYPE_BF16>::round(items[item]).store(codes, column / kItemElements);
      }
    }
  }
};

}  // namespace shunt::cuda::gemm
