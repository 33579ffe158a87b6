// The whole layer as one launch, for a batch so small that its time goes into reading weights and into latency.
#pragma once

#include <array>
#include <cstdint>

#include "core/gemm/activation.h"
#include "core/moe/route.h"

namespace shunt {

SHUNT_HD constexpr bool can_decode(Format weights) { return weights.id <= SHUNT_FORMAT_NVFP4; }

// The routed experts or the shared ones. Each set has its own format, width and activation.
struct DecodeExperts {
  Weights gate;
  Weights up;
  Weights down;
  Activation activation;
  int32_t intermediate = 0;    // 0 if the layer has no such experts
  Matrix tokens;               // [num_tokens, hidden] in BF16: the input, rounded to the activations' format
  bool writes_tokens = false;  // the launch fills `tokens`; otherwise they are the input itself, or the other set's
  Matrix activations;          // [rows, intermediate] in BF16; a row is a choice, or for the shared experts a token
};

// Words by which the blocks of a GPU launch divide the work. They are 0 before the launch, and it leaves them so.
// Each has its own cache line, so that polling one does not delay the others.
struct DecodeCounters {
  alignas(128) uint32_t input_tasks_claimed;
  alignas(128) uint32_t input_tasks_done;
  alignas(128) uint32_t expert_tasks_claimed;
  alignas(128) uint32_t up_tasks_done;
};

// It rounds and sums as the separate launches do with ORDERED, except that the activations always stay in BF16.
struct DecodeParams {
  static constexpr int kMaxTokens = 64;
  static constexpr int kMaxChoices = 512;
  static constexpr int kRouted = 0;
  static constexpr int kShared = 1;

  Matrix input;
  Matrix output;
  int32_t hidden = 0;
  LogitsParams logits;                   // has no tokens unless the router's matrix is used
  RouteParams route;                     // its `routes` and `weights` are scratch
  const float* route_weights = nullptr;  // the caller's, or route.weights
  int32_t first_slot = 0;
  int32_t local_slots = 0;
  std::array<DecodeExperts, 2> experts;
  DecodeCounters* counters = nullptr;

  SHUNT_HD int32_t num_tokens() const { return route.num_tokens; }
  SHUNT_HD int32_t num_choices() const { return route.num_tokens * route.rule.top_k; }
  SHUNT_HD int32_t rows_of(int set) const {
    if (experts[set].intermediate == 0) return 0;
    return set == kShared ? num_tokens() : num_choices();
  }

  // -1 unless the route is one of this rank's slots.
  SHUNT_HD int32_t local_slot(int32_t slot) const {
    return slot >= first_slot && slot < first_slot + local_slots ? slot - first_slot : -1;
  }
};

}  // namespace shunt
