// The router's product on the CUDA cores, for small batches and for types that the GEMM does not take.
#include "cuda/kernels/hardware/numbers.cuh"
#include "cuda/kernels/launch.h"
#include "cuda/stages.h"

namespace shunt::cuda {
namespace {

constexpr int kTokensPerWarp = 4;

SHUNT_HD int64_t count_tasks(const LogitsStage& stage) {
  return int64_t{ceil_div(stage.num_tokens, kTokensPerWarp)} * stage.num_experts;
}

template <shunt_dtype kInput, shunt_dtype kMatrix>
SHUNT_DEVICE void score_tokens(const LogitsStage& stage, int first_token, int expert) {
  float sums[kTokensPerWarp] = {};
#pragma unroll 2
  for (int item = lane_index(); item < stage.hidden / kItemElements; item += kWarpSize) {
    const Item weights = StoredItem<kMatrix>::load(stage.matrix.row(expert), item).widen();
#pragma unroll
    for (int t = 0; t < kTokensPerWarp; ++t) {
      const std::byte* row = stage.input.row(smaller(first_token + t, stage.num_tokens - 1));
      const Item token = StoredItem<kInput>::load(row, item).widen();
#pragma unroll
      for (int i = 0; i < kItemElements; ++i) sums[t] = fmaf(token.values[i], weights.values[i], sums[t]);
    }
  }
  const float bias = stage.bias != nullptr ? stage.bias[expert] : 0.0F;
#pragma unroll
  for (int t = 0; t < kTokensPerWarp; ++t) {
    const float logit = sum_over_warp(sums[t]) + bias;
    if (lane_index() == 0 && first_token + t < stage.num_tokens) {
      reinterpret_cast<float*>(stage.logits.row(first_token + t))[expert] = logit;
    }
  }
}

__global__ void __launch_bounds__(kWideBlock) router_logits(const __grid_constant__ LogitsStage stage) {
  follow_previous_kernel();
  for (int64_t task = grid_warp_index(); task < count_tasks(stage); task += grid_warps()) {
    const auto first_token = static_cast<int>(task / stage.num_experts) * kTokensPerWarp;
    const auto expert = static_cast<int>(task % stage.num_experts);
    with_dtype(stage.input.dtype, [&]<shunt_dtype kInput> {
      with_dtype(stage.matrix.dtype,
                 [&]<shunt_dtype kMatrix> { score_tokens<kInput, kMatrix>(stage, first_token, expert); });
    });
  }
}

const KernelEntry kRouterLogits(router_logits);

}  // namespace

void launch(Device& device, Stream stream, const LogitsStage& stage) {
  launch_on(device, stream, kRouterLogits, warp_per_task(device, count_tasks(stage)), stage);
}

}  // namespace shunt::cuda
