// The sender warp: issues the TMA stores or adds of what the math warps have staged. Issuing takes longer than staging,
// and here it holds up no wgmma.
#pragma once

#include "cuda/gemm/sm90/linear_epilogue.cuh"

namespace shunt::cuda::sm90 {

// The rows of a tile from `first` on, as far as one chunk holds them.
class OutgoingChunk {
 public:
  // Looks up where the rows go, which can be done before they are staged.
  SHUNT_DEVICE OutgoingChunk(const Parameters& parameters, const Job& job, int first)
      : parameters_(parameters), job_(job), first_(first) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = first + pass * kWarpSize + lane_index();
      std::byte* const* scattered = job.operands(parameters).linear.row_addresses;
      rows_[pass] =
          scattered != nullptr && row < job.rows ? scattered[job.first_row + row] : job.c + row * job.c_stride;
      rows_[pass] += job.columns[0] * parameters.staging.element_bytes;
    }
  }

  SHUNT_DEVICE void send(SharedAddress buffer) const {
    const LinearOutput& output = job_.operands(parameters_).linear;
    if (output.reduce) {
      with_dtype(output.c.dtype, [&]<shunt_dtype kDtype> { send(ReduceExecutor<kDtype>{}, buffer); });
    } else {
      send(StoreExecutor{}, buffer);
    }
    __syncwarp();
    commit_stores();
  }

 private:
  static constexpr int kBands = 8;
  static constexpr int kPasses = Staging{2}.tma_bm() / kWarpSize;

  template <class Executor>
  SHUNT_DEVICE void send(const Executor& executor, SharedAddress buffer) const {
    const Staging& staging = parameters_.staging;
    const int tile_rows = uniform(job_.rows);
    const int first_column = job_.columns[0];
    const int columns = uniform(smaller(job_.n - first_column, kTileN));
    if (leaves_as_boxes(parameters_, job_, first_ + parameters_.chunk_rows, tile_rows)) {
      if (!elect_one()) return;
#pragma unroll 1
      for (int column = 0; column < columns; column += staging.stage_n(), buffer += staging.box_bytes()) {
        executor.box(job_.maps(parameters_).c, first_column + column, job_.c_row + first_, buffer);
      }
    } else if (columns > 0) {
      send_rows(executor, buffer, smaller(tile_rows - first_, parameters_.chunk_rows), columns * staging.element_bytes);
    }
  }

  // A copy's operands must be uniform. Where each lane has its own, ptxas makes a slow loop over the lanes; so all but
  // the last few rows are gathered to one lane, a row of each band at a time.
  template <class Executor>
  SHUNT_DEVICE void send_rows(const Executor& executor, SharedAddress buffer, int rows, int bytes) const {
    const auto own_of = [&](int row) { return row < kWarpSize ? rows_[0] : rows_[1]; };
    int first = 0;
#pragma unroll 1
    for (; first + kBands <= rows; first += kBands) {
      std::byte* destinations[kBands];
#pragma unroll
      for (int band = 0; band < kBands; ++band) destinations[band] = from_lane(own_of(first), first + band);
      const SharedAddress source = buffer + parameters_.staging.row_offset(first);
      if (!elect_one()) continue;
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        executor.run(destinations[band], source + band * Staging::kBandBytes, bytes);
    }
    const int row = first / kWarpSize * kWarpSize + lane_index();
    if (row >= first && row < rows) executor.run(own_of(row), buffer + parameters_.staging.row_offset(row), bytes);
  }

  const Parameters& parameters_;
  const Job& job_;
  int first_;
  std::byte* rows_[kPasses];
};

template <shunt_format kFormat>
SHUNT_DEVICE void send_tiles(const Parameters& parameters) {
  Control& control = shared_memory().control;
  Pipeline<kFormat> pipeline(parameters);
  uint32_t parity = 0;  // of the round
  for_each_job([&](const Job& job) {
    const int rows = uniform(job.rows);
    const bool borrows = uniform(job.borrows_stage);
    pipeline.skip(job.k_tiles.count);
#pragma unroll 1
    for (int first = 0, chunk = 0; first < rows; first += parameters.chunk_rows, ++chunk) {
      const bool opens_round = chunk % Staging::kNumBuffers == 0;
      const int rows_left = rows - first - parameters.chunk_rows;
      const OutgoingChunk outgoing(parameters, job, first);
      if (opens_round) control.staged.wait(parity);
      outgoing.send(chunk_buffer(pipeline, borrows && opens_round));
      wait_for_store_reads<0>();
      __syncwarp();
      // The ring gets its stage back before the other buffer is sent: the loaders will soon be waiting for it.
      const bool opens_last_round = opens_round && rows_left <= parameters.chunk_rows;
      if (borrows && opens_last_round) pipeline.give_back();
      if (opens_round && rows_left > 0) continue;
      control.sent.arrive();
      parity ^= 1;
    }
    if (borrows) pipeline.advance();
  });
  // In full, not only the reads: the kernel's end is what tells later work, and peers, that the sums are complete.
  wait_for_stores();
}

}  // namespace shunt::cuda::sm90
