// Each warpgroup sends its half of a tile out by TMA, on its own: stored or added, in boxes or row by row.
#pragma once

#include "cuda/kernels/gemm/staging.cuh"
#include "cuda/kernels/hardware/tma.cuh"

namespace shunt::cuda::gemm {

template <shunt_dtype kDtype, bool kUpright>
SHUNT_DEVICE void send_half(const Parameters& parameters, const Job& job, int half, const Sums<kUpright>& sums) {
  using Chunk = StagedChunk<kDtype>;
  constexpr Staging kStaging = Chunk::kStaging;
  const LinearOutput& output = parameters.stage.linear;
  const int warp = warp_index() % 4;
  const int rows = uniform(job.rows);
  const int column = job.columns[half];
  const int columns = smaller(job.n - column, kHalfN);

  // A thread answers for one row. Copies issue one lane at a time, so each chunk's rows are spread over all four warps.
  constexpr int kRowsPerWarp = Chunk::kRows / 4;
  const int my_chunk = lane_index() / kRowsPerWarp;
  const int my_row_in_chunk = warp * kRowsPerWarp + lane_index() % kRowsPerWarp;
  const int my_row = my_chunk * Chunk::kRows + my_row_in_chunk;
  std::byte* my_destination = job.c + my_row * job.c_stride;
  if (output.row_addresses != nullptr && my_row < rows) my_destination = output.row_addresses[job.first_row + my_row];

#pragma unroll
  for (int index = 0; index < Chunk::kPerTile; ++index) {
    if (index * Chunk::kRows >= rows) break;
    // Peers' rows never get a map: only the form without one adds at system scope.
    // The hardware clips a box only at the tensor's edge, so a chunk that a tile's end cuts goes row by row.
    const Chunk chunk = Chunk::of(half, index, parameters.has_c_map && (index + 1) * Chunk::kRows <= rows);
    if (index == 0) wait_for_store_reads<0>();
    if (index >= Staging::kNumBuffers) wait_for_store_reads<Staging::kNumBuffers - 1>();
    if (index == 0 || index >= Staging::kNumBuffers) sync_threads(1 + half, kWarpgroupSize);
    chunk.write(sums, index);
    fence_shared_for_tma();
    sync_threads(1 + half, kWarpgroupSize);

    const auto send = [&](const auto& executor) {
      if (chunk.as_boxes) {
        const int x = warp * kStaging.stage_n();
        if (x < columns && elect_one()) {
          executor.box(parameters.c_map, column + x, job.c_row + index * Chunk::kRows,
                       chunk.buffer + warp * kStaging.box_bytes());
        }
      } else if (my_chunk == index && my_row < rows) {
        executor.run(my_destination + column * bytes_of(kDtype), chunk.at(my_row_in_chunk, 0),
                     columns * bytes_of(kDtype));
      }
    };
    if (output.reduce) {
      send(ReduceExecutor{kDtype});
    } else {
      send(StoreExecutor{});
    }
    commit_stores();
    __syncwarp();
  }
}

struct LinearEpilogue {
  template <bool kUpright>
  SHUNT_DEVICE static void run(const Parameters& parameters, const Job& job, int half, Sums<kUpright>& sums) {
    const LinearOutput& output = parameters.stage.linear;
    if (uniform(job.columns[half] >= job.n)) return;
    finish_products(parameters.stage.b, job, half, sums);
    if (output.row_weights != nullptr) {
      const float* weights = output.row_weights + job.first_row;
      const int rows = job.rows;
      sums.template transform</*kByRow=*/true>([&](int row) { return row < rows ? weights[row] : 0.0F; },
                                               [](float sum, float weight) { return sum * weight; });
    }
    with_dtype(output.c.dtype, [&]<shunt_dtype kDtype> { send_half<kDtype>(parameters, job, half, sums); });
  }

  // In full, not only the reads: the kernel's end is what tells later work, and peers, that the sums are complete.
  SHUNT_DEVICE static void drain() { wait_for_stores(); }
};

}  // namespace shunt::cuda::gemm
