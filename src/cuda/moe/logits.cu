// The router's product on the CUDA cores, for small batches and for types that the GEMM does not take.
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {
namespace {

constexpr int kTokensPerWarp = 4;

SHUNT_HD int64_t count_tasks(const LogitsParams& params) {
  return int64_t{ceil_div(params.num_tokens, kTokensPerWarp)} * params.num_experts;
}

template <shunt_dtype kInput, shunt_dtype kMatrix>
SHUNT_DEVICE void score_tokens(const LogitsParams& params, int first_token, int expert) {
  float sums[kTokensPerWarp] = {};
#pragma unroll 2
  for (int item = lane_index(); item < params.hidden / kItemElements; item += kWarpSize) {
    const Item weights = StoredItem<kMatrix>::load(params.matrix.row(expert), item).widen();
#pragma unroll
    for (int t = 0; t < kTokensPerWarp; ++t) {
      const std::byte* row = params.input.row(smaller(first_token + t, params.num_tokens - 1));
      const Item token = StoredItem<kInput>::load(row, item).widen();
#pragma unroll
      for (int i = 0; i < kItemElements; ++i) sums[t] = fmaf(token.values[i], weights.values[i], sums[t]);
    }
  }
  const float bias = params.bias != nullptr ? params.bias[expert] : 0.0F;
#pragma unroll
  for (int t = 0; t < kTokensPerWarp; ++t) {
    const float logit = sum_over_warp(sums[t]) + bias;
    if (lane_index() == 0 && first_token + t < params.num_tokens) {
      reinterpret_cast<float*>(params.logits.row(first_token + t))[expert] = logit;
    }
  }
}

__global__ void __launch_bounds__(kWideBlock) router_logits(const __grid_constant__ LogitsParams params) {
  follow_previous_kernel();
  for (int64_t task = grid_warp_index(); task < count_tasks(params); task += grid_warps()) {
    const auto first_token = static_cast<int>(task / params.num_experts) * kTokensPerWarp;
    const auto expert = static_cast<int>(task % params.num_experts);
    with_dtype(params.input.dtype, [&]<shunt_dtype kInput> {
      with_dtype(params.matrix.dtype,
                 [&]<shunt_dtype kMatrix> { score_tokens<kInput, kMatrix>(params, first_token, expert); });
    });
  }
}

const KernelEntry kRouterLogits(router_logits);

}  // namespace

void launch(Device& device, Stream stream, const LogitsParams& params) {
  launch_on(device, stream, kRouterLogits, warp_per_task(device, count_tasks(params)), params);
}

}  // namespace shunt::cuda
