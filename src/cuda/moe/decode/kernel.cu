// The layer for a decoding batch, from tokens to output, in one kernel with a block for each SM.
//
//   input tasks (logits, rounded tokens) -> every block routes -> up tasks -> down tasks
//
// Blocks claim tasks in that order from counters, and wait only for tasks that are already claimed. So no block waits
// for one that is not running, and the kernel completes on however few SMs other streams leave it.
#include <cmath>

#include "core/gemm/tile.h"
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/moe/decode/expert_tasks.cuh"
#include "cuda/moe/decode/input_tasks.cuh"
#include "cuda/moe/decode/tiling.cuh"

namespace shunt::cuda::decode {
namespace {

// The blocks divide the rows of a matrix that is no larger than a part of L2.
SHUNT_DEVICE Span share_of_block(int rows) {
  const int share = ceil_div(rows, grid_blocks());
  return {block_index() * share, smaller(share, rows - block_index() * share)};
}

// L2 is coherent, so this may come before the previous kernel has ended, even if that kernel writes the matrix.
SHUNT_DEVICE void prefetch_router(const DecodeParams& layer) {
  const LogitsParams& logits = layer.logits;
  if (logits.num_tokens == 0 || warp_index() != 0 || !elect_one()) return;
  const auto [first, count] = share_of_block(logits.num_experts);
  for (int expert = first; expert < first + count; ++expert) {
    prefetch_range(logits.matrix.row(expert), layer.hidden * bytes_of(logits.matrix.dtype));
  }
  const float* bias = layer.route.choice_bias;
  if (block_index() == 0 && bias != nullptr) prefetch_range(bias, logits.num_experts * 4);
}

// HBM has nothing else to do until the routing is known.
SHUNT_DEVICE void prefetch_shared_experts(const Parameters& parameters) {
  const DecodeExperts& experts = parameters.layer.experts[DecodeParams::kShared];
  const int matrix = warp_index() - 1;
  if (experts.intermediate == 0 || matrix < 0 || matrix > 2) return;
  const int hidden = parameters.layer.hidden;
  const Weights& weights = matrix == 0 ? experts.gate : matrix == 1 ? experts.up : experts.down;
  const auto [first, count] = share_of_block(matrix < 2 ? experts.intermediate : hidden);
  if (count <= 0 || !elect_one()) return;
  prefetch_rows(weights, 0, first, count, matrix < 2 ? hidden : experts.intermediate, parameters.shared_prefetch_bytes);
}

__global__ void __launch_bounds__(kThreads, 1) decode_layer(const __grid_constant__ Parameters parameters) {
  __shared__ Groups groups;
  const DecodeParams& layer = parameters.layer;
  DecodeCounters& counters = *layer.counters;
  const FaultSlot& fault = layer.route.map.fault;
  prefetch_router(layer);
  groups.prepare(layer);
  follow_previous_kernel();

  Claims claims;
  if (parameters.input_tasks > 0) {
    run_input_tasks(parameters, claims);
  } else {
    __syncthreads();
  }
  prefetch_shared_experts(parameters);
  const bool routes_by_matrix = parameters.logit_tasks > 0;
  if (routes_by_matrix) await_done(counters.input_tasks_done, parameters.input_tasks, fault);

  claims.ask(counters.expert_tasks_claimed);
  groups.route(parameters, /*records=*/block_index() == 0);
  int task = claims.sync_and_take();
  groups.form(layer);

  const ExpertTasks tasks(parameters, groups);
  if (!routes_by_matrix && parameters.input_tasks > 0 && task < tasks.count()) {
    tasks.prefetch(task);
    await_done(counters.input_tasks_done, parameters.input_tasks, fault);
  }
  int done = 0;
#pragma unroll 1
  for (; task < tasks.count_up(); ++done) {
    claims.ask(counters.expert_tasks_claimed);
    if (parameters.prefetch_distance > 0 && task + parameters.prefetch_distance >= grid_blocks())
      tasks.prefetch(task + parameters.prefetch_distance);
    task = tasks.run_up(task, claims);
  }
  if (done > 0) {
    __syncthreads();
    report_done(counters.up_tasks_done, done);
  }

  if (task < tasks.count()) {
    tasks.prefetch(task);
    await_done(counters.up_tasks_done, tasks.count_up(), fault);
    // Claiming only after the wait keeps a quick block from taking a second down task before a slow one has its first.
#pragma unroll 1
    while (true) {
      claims.ask(counters.expert_tasks_claimed);
      task = tasks.run_down(task, claims);
      if (task >= tasks.count()) break;
      __syncthreads();
    }
  }

  // Every block ends on one claim past the last task. A block that ran a down task made its claim after all tasks were
  // reported done and after its own waits, so whoever draws the very last number is the last to use the counters.
  if (task == tasks.count() + grid_blocks() - 1 && thread_index() == 0) {
    counters.input_tasks_claimed = counters.input_tasks_done = 0;
    counters.expert_tasks_claimed = counters.up_tasks_done = 0;
  }
}

const KernelEntry kDecodeLayer(decode_layer, kScratchBytes);

}  // namespace
}  // namespace shunt::cuda::decode

namespace shunt::cuda {

void launch(Device& device, Stream stream, const DecodeParams& params) {
  const int blocks = device.info().sm_budget;
  const decode::Parameters parameters = decode::cut_into_tasks(params, blocks);
  launch_on(device, stream, decode::kDecodeLayer,
            {.blocks = blocks, .threads = decode::kThreads, .shared_bytes = decode::scratch_bytes(parameters)},
            parameters);
}

}  // namespace shunt::cuda
