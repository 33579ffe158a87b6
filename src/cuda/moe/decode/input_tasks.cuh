// The decoding kernel's first tasks: the router's product, the tokens in the activations' format, and the routing.
#pragma once

#include "core/moe/row_sums.h"
#include "cuda/gemm/bf16_terms.cuh"
#include "cuda/moe/decode/shared_memory.cuh"
#include "cuda/moe/encode.cuh"
#include "cuda/moe/route.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

constexpr int kLogitStepItems = 4;  // of K; one for each lane of a quad

// A tile of the router's rows by a group of tokens, over one part of K.
struct LogitTask {
  int part;
  int first_expert;
  int first_token;
  int first_item;
  int end_item;

  SHUNT_DEVICE LogitTask(const Parameters& parameters, int task) {
    const InputTiling& tiling = parameters.input;
    const Divided tiles = tiling.logit_parts.divide(task);
    const auto [group, tile] = tiling.logit_tiles.divide(tiles.quotient);
    part = tiles.remainder;
    first_expert = tile * kTileRows;
    first_token = group * kGroupRows;
    first_item = part * tiling.logit_part_steps * kLogitStepItems;
    end_item =
        smaller(first_item + tiling.logit_part_steps * kLogitStepItems, parameters.layer.logits.hidden / kItemElements);
  }

  // It serves whichever block draws the task. L2 is coherent, so this may come before the previous kernel has ended,
  // even if that kernel writes the matrix.
  SHUNT_DEVICE void prefetch(const LogitsParams& params) const {
    const int expert = first_expert + warp_index();
    const int item_bytes = kItemElements * bytes_of(params.matrix.dtype);
    if (warp_index() >= kTileRows || expert >= params.num_experts || !elect_one()) return;
    prefetch_range(params.matrix.row(expert) + first_item * item_bytes, (end_item - first_item) * item_bytes);
  }

  // The warps take turns at the steps. Rows past the last repeat it, and their sums are dropped.
  template <shunt_dtype kInput, shunt_dtype kMatrix>
  SHUNT_DEVICE float4 multiply(const LogitsParams& params) const {
    constexpr int kInFlight = kInput == SHUNT_DTYPE_F32 || kMatrix == SHUNT_DTYPE_F32 ? 2 : 4;
    constexpr int kStride = kWarps * kLogitStepItems;
    const int quad = lane_index() / 4;
    const std::byte* token = params.input.row(smaller(first_token + quad, params.num_tokens - 1));
    const std::byte* upper = params.matrix.row(smaller(first_expert + quad, params.num_experts - 1));
    const std::byte* lower = params.matrix.row(smaller(first_expert + quad + kHalfRows, params.num_experts - 1));
    float4 sums{};
#pragma unroll 1
    for (int first = first_item + warp_index() * kLogitStepItems; first < end_item; first += kInFlight * kStride) {
      StoredItem<kInput> inputs[kInFlight] = {};
      StoredItem<kMatrix> weights[kInFlight][2] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int item = first + i * kStride + lane_index() % 4;
        if (item >= end_item) continue;
        inputs[i] = StoredItem<kInput>::load(token, item);
        weights[i][0] = StoredItem<kMatrix>::load(upper, item);
        weights[i][1] = StoredItem<kMatrix>::load(lower, item);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        add_term_products(sums, Bf16Terms(inputs[i]), Bf16Terms(weights[i][0]), Bf16Terms(weights[i][1]));
      }
    }
    return sums;
  }

  SHUNT_DEVICE void run(const DecodeParams& layer) const {
    const LogitsParams& params = layer.logits;
    scratch<float4>()[thread_index()] = with_dtype(params.input.dtype, [&]<shunt_dtype kInput> {
      return with_dtype(params.matrix.dtype, [&]<shunt_dtype kMatrix> { return multiply<kInput, kMatrix>(params); });
    });
    sync_math();
    constexpr int kSums = kTileRows * kGroupRows;
    const int index = thread_index();
    const int expert = first_expert + index / 16 + index / 2 % 2 * kHalfRows;
    const int token = first_token + index / 4 % 4 * 2 + index % 2;
    if (index >= kSums || expert >= params.num_experts || token >= params.num_tokens) return;
    float sum = 0.0F;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += scratch<float>()[warp * kSums + index];
    send(layer.signals->logits()[(part * params.num_tokens + token) * params.num_experts + expert], sum);
  }
};

SHUNT_HD int encoding_warps_per_token(int hidden) { return ceil_div(hidden / kItemElements, kWarpSize); }

// A warp takes 32 items of a token.
SHUNT_DEVICE void encode_tokens(const DecodeParams& layer, const DecodeExperts& experts, int task) {
  const Divided place = divide(task * kWarps + warp_index(), encoding_warps_per_token(layer.hidden));
  if (place.quotient >= layer.num_tokens()) return;
  const auto encode = [&]<shunt_format kFormat> {
    EncodedItems<kFormat, 1>(experts.input, place.quotient, place.remainder * kWarpSize + lane_index(), 0,
                             layer.hidden / kItemElements, 1.0F)
        .store_if_wanted(experts.tokens, place.quotient);
  };
  if (experts.tokens.format.id == SHUNT_FORMAT_FP8) return encode.template operator()<SHUNT_FORMAT_FP8>();
  encode.template operator()<SHUNT_FORMAT_BF16>();
}

constexpr int kRoutingWarp = kWarps - 1;
constexpr int kMostRehearsedExperts = 256;

struct RoutingScratch {
  float logits[DecodeLimits::kMaxRouterRows];
  float rehearsed_logits[kMostRehearsedExperts];
  float products[kWarps];
  uint32_t router[TokenRouter::shared_words(
      {.num_experts = DecodeLimits::kMaxRouterRows, .num_groups = DecodeLimits::kMaxRouterRows})];
};
static_assert(sizeof(RoutingScratch) <= kScratchBytes);

// Adds up the parts of a token's logits, in shared memory. No other block reads them, so this one clears them.
SHUNT_DEVICE Matrix gather_logits(const Parameters& parameters, int token) {
  const DecodeParams& layer = parameters.layer;
  const LogitsParams& params = layer.logits;
  const int parts = parameters.input.logit_parts.value();
  const int part_words = params.num_tokens * params.num_experts;
#pragma unroll 1
  for (int expert = thread_index(); expert < params.num_experts; expert += kMathThreads) {
    uint32_t* words = layer.signals->logits() + token * params.num_experts + expert;
    float sum = params.bias != nullptr ? params.bias[expert] : 0.0F;
    uint32_t terms[DecodeLimits::kMaxLogitParts];
    poll_until(layer, [&] {
      uint32_t least = 1;
#pragma unroll
      for (int part = 0; part < DecodeLimits::kMaxLogitParts; ++part) {
        terms[part] = part < parts ? peek(words[part * part_words]) : __float_as_uint(-0.0F);
      }
#pragma unroll
      for (const uint32_t term : terms) least = min(least, term);
      return least != 0;
    });
#pragma unroll
    for (int part = 0; part < DecodeLimits::kMaxLogitParts; ++part) {
      sum += __uint_as_float(terms[part]);
      if (part < parts) words[part * part_words] = 0;
    }
    scratch<RoutingScratch>()->logits[expert] = sum;
  }
  sync_math();
  return {reinterpret_cast<std::byte*>(scratch<RoutingScratch>()->logits), 0, SHUNT_DTYPE_F32};
}

// The block would otherwise only wait for the logits.
SHUNT_DEVICE void score_shared_experts(const DecodeParams& layer, int token) {
  const Matrix& input = layer.experts[kShared].input;
  float sum = 0.0F;
#pragma unroll 1
  for (int item = thread_index(); item < layer.hidden / kItemElements; item += kMathThreads) {
    const Item weights = load_item(layer.shared_score.data, item, layer.shared_score.dtype);
    const Item values = load_item(input.row(token), item, input.dtype);
#pragma unroll
    for (int i = 0; i < kItemElements; ++i) sum = fmaf(values.values[i], weights.values[i], sum);
  }
  sum = sum_over_warp(sum);
  if (lane_index() == 0) scratch<RoutingScratch>()->products[thread_index() / kWarpSize] = sum;
  sync_math();
  if (thread_index() != kMathThreads - 1) return;
  float product = 0.0F;
#pragma unroll
  for (const float part : scratch<RoutingScratch>()->products) product += part;
  send(layer.signals->weights[layer.num_choices() + token], ScoreParams::score(product));
}

SHUNT_DEVICE Matrix make_up_logits(const LogitsParams& params) {
  float* logits = scratch<RoutingScratch>()->rehearsed_logits;
#pragma unroll 1
  for (int expert = lane_index(); expert < params.num_experts; expert += kWarpSize) logits[expert] = expert * 0x1p-10F;
  __syncwarp();
  return {reinterpret_cast<std::byte*>(logits), 0, SHUNT_DTYPE_F32};
}

SHUNT_DEVICE void route_token(const Parameters& parameters, int token) {
  const DecodeParams& layer = parameters.layer;
  if (layer.shared_score.data != nullptr) score_shared_experts(layer, token);
  const bool has_product = parameters.input.logit_tasks > 0;
  RouteParams route = layer.route;
  const bool routes = warp_index() == kRoutingWarp;
  // While the logits are on their way, the warp routes made-up ones, which brings its code into the instruction cache.
  // With many experts that would take longer than the wait.
  bool rehearses = routes && has_product && route.rule.num_experts <= kMostRehearsedExperts;
  TokenRouter router(route, token, scratch<RoutingScratch>()->router);
  TokenRouter::Choice chosen;
#pragma unroll 1
  for (;; rehearses = false) {
    if (has_product) route.logits = rehearses ? make_up_logits(layer.logits) : gather_logits(parameters, token);
    if (!routes) return;
    route.routes = rehearses ? nullptr : layer.route.routes;  // the map would report a made-up choice that has no slot
    chosen = router.choose();
    __syncwarp();
    if (!rehearses) break;
  }
  const int choice = token * route.rule.top_k + lane_index();
  const bool has_choice = lane_index() < route.rule.top_k;
  const bool is_identity = route.identity_weights != nullptr && route.map.is_identity(chosen.id);
  const int slot = is_identity ? kIdentity : layer.local_slot(chosen.route);
  if (has_choice) send(layer.signals->slots[choice], static_cast<uint32_t>(slot + kSlotBias));
  const float weight = router.weigh(chosen);
  if (has_choice) send(layer.signals->weights[choice], weight);
  router.record(chosen, weight);
}

// A barrier must follow.
SHUNT_DEVICE void draw_input_ticket(const Parameters& parameters) {
  if (thread_index() != kMathThreads - 1) return;
  shared_memory().input_ticket = draw_ticket(parameters.layer.signals->input_tickets, parameters.input.tasks);
}

// The first ticket has been drawn while the previous kernel still runs. That may be another decoding launch with these
// signals, but it lets its successor start only once it has drawn all its own.
SHUNT_DEVICE void run_input_tasks(const Parameters& parameters) {
  const DecodeParams& layer = parameters.layer;
  const InputTiling& tiling = parameters.input;
  int task = shared_memory().input_ticket;
  wait_for_previous_kernel();
#pragma unroll 1
  for (; task < tiling.tasks; task = shared_memory().input_ticket) {
    if (task < tiling.logit_tasks) {
      LogitTask(parameters, task).run(layer);
    } else if (task < tiling.first_routing_task) {
      const int set = task - tiling.logit_tasks < tiling.encoding_tasks[0] ? 0 : 1;
      encode_tokens(layer, layer.experts[set], task - tiling.logit_tasks - set * tiling.encoding_tasks[0]);
    } else {
      route_token(parameters, task - tiling.first_routing_task);
    }
    sync_math();
    const bool has_encoded = task >= tiling.logit_tasks && task < tiling.first_routing_task;
    if (has_encoded && thread_index() == 0) report_done(layer.signals->tokens_done, 1);
    draw_input_ticket(parameters);
    sync_math();
  }
  if (thread_index() == kMathThreads - 1) let_next_kernel_start();
}

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
