// The decoding kernel's first phase: the router's product, and the tokens in the activations' format.
#pragma once

#include "core/formats/block_scale.h"
#include "cuda/gemm/code_vector.cuh"
#include "cuda/moe/decode/block.cuh"

namespace shunt::cuda::decode {

// A thread's share of the products of one expert's row with up to kLogitTokens tokens. With so few tokens the CUDA
// cores keep up with the loads, and they take every dtype exactly.
template <shunt_dtype kInput, shunt_dtype kMatrix>
SHUNT_DEVICE void score_tokens(const LogitsParams& params, int first_token, int expert, int first_item, int step,
                               float (&sums)[kLogitTokens]) {
  constexpr int kInFlight = kInput == SHUNT_DTYPE_F32 || kMatrix == SHUNT_DTYPE_F32 ? 2 : 4;
  const int n_items = params.hidden / kItemElements;
  const int tokens = params.num_tokens - first_token;
#pragma unroll 1
  for (int first = first_item; first < n_items; first += kInFlight * step) {
    StoredItem<kMatrix> weights[kInFlight] = {};
    StoredItem<kInput> inputs[kInFlight][kLogitTokens] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int item = first + i * step;
      if (item >= n_items) break;
      weights[i] = StoredItem<kMatrix>::load(params.matrix.row(expert), item);
#pragma unroll
      for (int t = 0; t < kLogitTokens; ++t) {
        if (t < tokens) inputs[i][t] = StoredItem<kInput>::load(params.input.row(first_token + t), item);
      }
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * step >= n_items) break;
      const Item weight = weights[i].widen();
#pragma unroll
      for (int t = 0; t < kLogitTokens; ++t) {
        if (t >= tokens) break;
        const Item input = inputs[i][t].widen();
#pragma unroll
        for (int j = 0; j < kItemElements; ++j) sums[t] = fmaf(input.values[j], weight.values[j], sums[t]);
      }
    }
  }
}

// A task is kLogitTokens tokens by a strip of experts. Several warps divide each expert's row.
SHUNT_DEVICE void compute_logits(const Parameters& parameters, int task) {
  const LogitsParams& params = parameters.layer.logits;
  const int parts = 1 << parameters.logit_shift;
  const auto [token_group, strip] = parameters.logit_strips.divide(task);
  const int first_token = token_group * kLogitTokens;
  const int warp = warp_index();
  const int expert = (strip * kWarps + warp) >> parameters.logit_shift;
  const bool has_expert = expert < params.num_experts;
  const bool finishes = has_expert && warp % parts == 0 && lane_index() < kLogitTokens;
  float logit = finishes && params.bias != nullptr ? params.bias[expert] : 0.0F;

  float sums[kLogitTokens] = {};
  if (has_expert) {
    with_dtype(params.input.dtype, [&]<shunt_dtype kInput> {
      with_dtype(params.matrix.dtype, [&]<shunt_dtype kMatrix> {
        const int first_item = thread_index() & (parts * kWarpSize - 1);
        score_tokens<kInput, kMatrix>(params, first_token, expert, first_item, parts * kWarpSize, sums);
      });
    });
  }
  auto* partials = scratch<float[kLogitTokens]>();
#pragma unroll
  for (int t = 0; t < kLogitTokens; ++t) {
    const float sum = sum_over_warp(sums[t]);
    if (lane_index() == 0) partials[warp][t] = sum;
  }
  __syncthreads();
  const int token = first_token + lane_index();
  if (!finishes || token >= params.num_tokens) return;
#pragma unroll
  for (int part = 0; part < kWarps; ++part) logit += part < parts ? partials[warp + part][lane_index()] : 0.0F;
  reinterpret_cast<float*>(params.logits.row(token))[expert] = logit;
}

SHUNT_HD int rounding_warps_per_token(int hidden) { return ceil_div(hidden / kItemElements, kWarpSize); }

// A warp takes 32 items of a token. With FP8 weights they are quantised and dequantised again, so that the experts see
// the same tokens as in a larger batch.
SHUNT_DEVICE void round_tokens(const DecodeParams& layer, const DecodeExperts& experts, int task) {
  const auto [token, stretch] = divide(task * kWarps + warp_index(), rounding_warps_per_token(layer.hidden));
  if (token >= layer.num_tokens()) return;
  const int index = stretch * kWarpSize + lane_index();
  const bool has_item = index < layer.hidden / kItemElements;
  Item item = has_item ? load_item(layer.input.row(token), index, layer.input.dtype) : Item{};
  with_decoded_format(experts.up.format, [&]<shunt_format kFormat> {
    constexpr shunt_format kActivations = kFormatTable[kFormat].activations;
    if constexpr (kActivations != SHUNT_FORMAT_BF16) {
      static_assert(kActivations == SHUNT_FORMAT_FP8);
      const BlockScale scale =
          block_scale({kActivations}, max_over_lanes<kFp8Block / kItemElements>(item.largest_magnitude()));
#pragma unroll
      for (int i = 0; i < kItemElements; i += 2) {
        const uint32_t codes = to_e4m3(float2{item.values[i], item.values[i + 1]}, scale.multiplier);
        const float2 pair = unpack_pair<SHUNT_DTYPE_BF16>(e4m3_pair_to_bf16(codes));
        item.values[i] = pair.x * __uint_as_float(scale.stored);
        item.values[i + 1] = pair.y * __uint_as_float(scale.stored);
      }
    }
  });
  if (has_item) StoredItem<SHUNT_DTYPE_BF16>::round(item).store(experts.tokens.row(token), index);
}

// Returns once every task has been claimed, by this block or another.
SHUNT_DEVICE void run_input_tasks(const Parameters& parameters, Claims& claims) {
  const DecodeParams& layer = parameters.layer;
  claims.ask(layer.counters->input_tasks_claimed);
  for (int task = claims.sync_and_take(); task < parameters.input_tasks; task = claims.sync_and_take()) {
    if (task < parameters.logit_tasks) {
      compute_logits(parameters, task);
    } else {
      task -= parameters.logit_tasks;
      const int set = task < parameters.rounding_tasks[0] ? 0 : 1;
      round_tokens(layer, layer.experts[set], task - set * parameters.rounding_tasks[0]);
    }
    // Asking only now leaves a task for each of the blocks that start a little later.
    claims.ask(layer.counters->input_tasks_claimed);
    __syncthreads();
    report_done(layer.counters->input_tasks_done, 1);
  }
}

}  // namespace shunt::cuda::decode
