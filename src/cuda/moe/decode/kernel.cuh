// The layer for a decoding batch, from tokens to output, in one kernel with a block for each SM.
//
//   math warps:  logits, tokens -> routing -> groups -> gate and up ---------------> down, and each token's sum
//   activators:                                            `-> activation -> all blocks -^
//   loader:      the shared experts' gate and up ----> the routed ones' -> down
//
// Blocks claim tasks in that order by tickets, and wait only for tasks that are already claimed. So no block waits for
// one that is not running, and the kernel completes on however few SMs other streams leave it.
//
// Each architecture compiles it once, in its own namespace, after saying how large the ring is and how it is filled.
#pragma once

#include "cuda/code_paths.h"
#include "cuda/launch.h"
#include "cuda/moe/decode/activator.cuh"
#include "cuda/moe/decode/input_tasks.cuh"
#include "cuda/moe/decode/loader.cuh"
#include "cuda/moe/decode/math.cuh"
#include "cuda/moe/decode/tiling.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {
namespace {

__global__ void __launch_bounds__(kBlockThreads, 1) decode_layer(const __grid_constant__ Parameters parameters) {
  const DecodeParams& layer = parameters.layer;
  SharedMemory& shared = shared_memory();
  draw_input_ticket(parameters);
  if (block_index() < parameters.input.logit_tasks) LogitTask(parameters, block_index()).prefetch(layer.logits);
  shared.init_barriers();
  shared.groups.prepare(layer);
  __syncthreads();
  if (const int warp = warp_index(); warp >= kWarps) {
    shrink_registers<kOtherRegisters>();
    if (warp == kLoaderWarp) {
      Loader(parameters).run();
    } else if (warp <= kLoaderWarp + kActivatingWarps) {
      Activator(parameters, warp - kLoaderWarp - 1).run();
    } else {
      for (RingCursor cursor; Boxes::copy(shared.stage(cursor));) cursor.advance(parameters.stages());
    }
    return;
  }

  grow_registers<kMathRegisters>();
  run_input_tasks(parameters);
  shared.groups.form(parameters);
  shared.grouped.arrive();
  shared.groups.receive_weights(layer);
  // A warp that has no choice to wait for makes sure of the tokens.
  if (thread_index() == kMathThreads - kWarpSize) {
    await_done(layer, layer.signals->tokens_done, parameters.input.all_encoding_tasks);
  }
  shared.weighed.arrive();
  shared.weighed.wait(0);
  MathWarps(parameters).run();
}

const KernelEntry kDecodeLayer(decode_layer, shared_bytes(kMostStages), kArchitecture);

void encode_maps(const DecodeExperts& experts, const SetTiling& tiling, int32_t hidden, Boxes::Map (&maps)[3]) {
  for (int matrix = 0; matrix < 3; ++matrix) {
    const Weights& weights = experts.matrices[matrix];
    if (weights.data == nullptr) continue;
    const bool is_down = matrix == DecodeExperts::kDown;
    const int32_t n = is_down ? hidden : experts.intermediate;
    const int32_t k = is_down ? experts.intermediate : hidden;
    const int band = weights.format.band_rows();
    maps[matrix] = Boxes::map({.data = weights.data,
                               .row_stride = band * weights.row_stride,
                               .expert_stride = weights.expert_stride,
                               .width = static_cast<int32_t>(band * weights.format.code_bytes(k) / kMapElementBytes),
                               .rows = n / band,
                               .experts = experts.count,
                               .box_width = (is_down ? 1 : tiling.up_box_pieces) * tiling.row_bytes / kMapElementBytes,
                               .box_rows = (is_down && Boxes::kAreLarge ? kTileRows : kHalfRows) / band});
  }
}

}  // namespace
}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode

namespace shunt::cuda::SHUNT_ARCHITECTURE {

void launch(Device& device, Stream stream, const DecodeParams& params) {
  const int blocks = device.info().sm_budget;
  decode::Parameters parameters = decode::cut_into_tasks(params, blocks, device.info().shared_bytes);
  const CurrentDevice current(device.info().device);  // the driver encodes only with a current context
  for (int set = 0; set < 2; ++set) {
    decode::encode_maps(params.experts[set], parameters.tilings[set], params.hidden, parameters.maps[set]);
  }
  launch_on(device, stream, decode::kDecodeLayer,
            {.blocks = blocks,
             .threads = decode::kBlockThreads,
             .shared_bytes = static_cast<size_t>(decode::shared_bytes(parameters.stages())),
             .overlaps_previous = !params.follows_fill},
            parameters);
}

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE
