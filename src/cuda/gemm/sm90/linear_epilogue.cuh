// The math warps write a tile to the staging buffers, two chunks in each round, and go on to the next tile. The sender
// warp moves the chunks to global memory.
#pragma once

#include "cuda/gemm/sm90/staging.cuh"
#include "cuda/ptx/tma.cuh"

namespace shunt::cuda::sm90 {

// The hardware clips a box only at the tensor's edge, so a chunk that a tile's end cuts goes row by row. Peers' rows
// never get a map: only the form without one adds at system scope.
SHUNT_DEVICE bool leaves_as_boxes(const Parameters& parameters, const Job& job, int chunk_end, int tile_rows) {
  return parameters.has_c_map[job.is_extra ? 1 : 0] && chunk_end <= tile_rows;
}

// A round's first chunk lies in the borrowed stage, if there is one.
template <shunt_format kFormat>
SHUNT_DEVICE SharedAddress chunk_buffer(const Pipeline<kFormat>& pipeline, bool is_borrowed) {
  return is_borrowed ? pipeline.stage() : shared_address(shared_memory().staging);
}

class LinearEpilogue {
 public:
  static constexpr bool kHasSender = true;

  template <shunt_format kFormat, bool kSwapAb>
  SHUNT_DEVICE void run(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int rows,
                        int warpgroup, Sums<kSwapAb>& sums) {
    const GemmOperands& operands = job.operands(parameters);
    finish_products(operands.b, operands.b, job, warpgroup, sums);
    weigh_rows(operands.linear.row_weights, job, sums);
    with_dtype(parameters.gemm.linear.c.dtype,
               [&]<shunt_dtype kDtype> { write_chunks<kDtype>(pipeline, parameters, job, rows, warpgroup, sums); });
  }

 private:
  template <shunt_dtype kDtype, shunt_format kFormat, bool kSwapAb>
  SHUNT_DEVICE void write_chunks(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int rows,
                                 int warpgroup, const Sums<kSwapAb>& sums) {
    using Chunk = StagedChunk<kDtype>;
    constexpr int kRoundRows = Staging::kNumBuffers * Chunk::kRows;
    Control& control = shared_memory().control;
    const bool borrows = uniform(job.borrows_stage);
    const SharedAddress first_buffer = chunk_buffer(pipeline, borrows);
    if (borrows) {
      pipeline.wait_until_full();
      pipeline.advance();
    }
    const auto chunk_from = [&](int row) {
      return Chunk{row % kRoundRows == 0 ? first_buffer : chunk_buffer(pipeline, false),
                   leaves_as_boxes(parameters, job, row + Chunk::kRows, rows)};
    };
#pragma unroll
    for (int first = 0; first < kMaxTileM; first += kRoundRows) {
      if (first >= rows) break;
      control.sent.wait(round_ ^ 1);
      if constexpr (!kSwapAb) {
        const int own = warp_index() * 16 / Chunk::kRows * Chunk::kRows;
        if (own / kRoundRows * kRoundRows == first) chunk_from(own).write(sums);
      } else {
#pragma unroll
        for (int row = first; row < first + kRoundRows; row += Chunk::kRows) {
          chunk_from(row).write(sums, warpgroup, row, rows);
        }
      }
      fence_shared_for_tma();
      control.staged.arrive();
      round_ ^= 1;
    }
  }

  uint32_t round_ = 0;  // its parity
};

}  // namespace shunt::cuda::sm90
