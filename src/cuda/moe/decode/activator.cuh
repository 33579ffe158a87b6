// The activating warps finish the up tasks, and stand between them and the down tasks: they alone tell other blocks of
// this one's activations, and wait for theirs. A release takes a microsecond or two, and here it holds up no round.
#pragma once

#include "cuda/moe/decode/expert_tasks.cuh"
#include "cuda/moe/decode/product.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

class Activator {
 public:
  SHUNT_DEVICE Activator(const Parameters& parameters, int index)
      : parameters_(parameters), layer_(parameters.layer), index_(index) {}

  SHUNT_DEVICE void run() {
    SharedMemory& shared = shared_memory();
    DecodeSignals& signals = *layer_.signals;
    wait_for_previous_kernel();
    PassReader passes;
    int tiles = 0;
#pragma unroll 1
    for (; passes.wait().kind == Pass::Kind::kUp; passes.release()) {
      const RingCursor buffer = passes.buffer();
      shared.sums_full[buffer.slot].wait(buffer.full_parity());
      tiles += finish_task(passes.wait(), passes.up_sums());
      shared.sums_empty[buffer.slot].arrive();
    }
    __syncwarp();
    if (lane_index() == 0 && tiles > 0) report_done(signals.up_tiles_done, tiles);
    if (index_ == 0 && lane_index() == 0 && passes.wait().kind != Pass::Kind::kNone) {
      await_done(layer_, signals.up_tiles_done,
                 ExpertTasks(parameters_, shared.groups.count_routed()).count_up_tiles());
    }
    __syncwarp();
    shared.activated.arrive();
    if (index_ == 0) check_out();
    while (passes.wait().kind != Pass::Kind::kNone) passes.release();
  }

 private:
  // The warps take turns at the task's tiles. It gives the number that this one took.
  SHUNT_DEVICE int finish_task(const Pass& pass, const float4* sums) const {
    const Run& first = pass.runs[0];
    const SetTiling& tiling = parameters_.tilings[first.set];
    const int parts = first.step;
    int tiles = 0;
#pragma unroll 1
    for (int tile = index_; tile * parts < kWarps && pass.runs[tile * parts].end > 0;
         tile += kActivatingWarps, ++tiles) {
      float4 sum{};
#pragma unroll 8
      for (int warp = tile * parts; warp < (tile + 1) * parts; ++warp) {
        const float4 part = sums[warp * kWarpSize + lane_index()];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      activate(first, pass.first_column + tile * tiling.up_tile_columns + lane_index() / 4, sum);
      __syncwarp();
    }
    return tiles;
  }

  SHUNT_DEVICE void activate(const Run& run, int column, const float4& sums) const {
    const DecodeExperts& experts = layer_.experts[run.set];
#pragma unroll 1
    for (int i = 0, member = lane_index() % 4 * 2; i < 2 && member < run.size; ++i, ++member) {
      const int row = static_cast<int>(byte_of(run.rows, member));
      const float factor = layer_.weighs_inputs && run.set == kRouted ? shared_memory().groups.weight(row) : 1.0F;
      const auto product = [&](int half, int of_column) {
        const float sum = half == 0 ? (i == 0 ? sums.x : sums.y) : (i == 0 ? sums.z : sums.w);
        return round_to_bf16(
            DecodeParams::finish(factor * sum, experts.matrices[run.matrices[half]], run.slot, of_column));
      };
      // With no gate, each half has columns of its own.
#pragma unroll 1
      for (int half = experts.has_gate() ? 1 : 0, own = column; half < 2 && own < experts.intermediate;
           ++half, own += kHalfRows) {
        const float gate = experts.has_gate() ? product(0, own) : 0.0F;
        store_element(experts.activations.row(row), own, SHUNT_DTYPE_BF16,
                      experts.activation(gate, product(half, own)));
      }
    }
  }

  // The last block to be done with the signals leaves them at 0. Some block has then seen every up tile reported.
  SHUNT_DEVICE void check_out() const {
    DecodeSignals& signals = *layer_.signals;
    shared_memory().weighed.wait(0);
    const uint32_t earlier =
        lane_index() == 0 ? signal(signals.blocks_done).fetch_add(1, order::memory_order_acq_rel) : 0;
    if (uniform(earlier) != gridDim.x - 1) return;
    __syncwarp();  // orders lane 0's acquire before the other lanes' stores
    if (lane_index() == 0) signals.tokens_done = signals.up_tickets = signals.up_tiles_done = signals.blocks_done = 0;
#pragma unroll 1
    for (int index = lane_index(); index < layer_.num_weights(); index += kWarpSize) {
      signals.weights[index] = 0;
      if (index < layer_.num_choices()) signals.slots[index] = 0;
    }
  }

  const Parameters& parameters_;
  const DecodeParams& layer_;
  int index_;
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
