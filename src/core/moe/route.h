// From tokens to expert slots. A choice is one of a token's top_k picks; its route is the slot that serves it, or -1.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/device/fault.h"
#include "core/formats/formats.h"

namespace shunt {

// logits = input * matrix^T + bias, in F32. The logits are dense, and 16-byte aligned.
struct LogitsParams {
  Matrix input;
  Matrix matrix;
  const float* bias = nullptr;
  Matrix logits;
  int32_t num_tokens = 0;
  int32_t num_experts = 0;
  int32_t hidden = 0;
  bool is_batch_invariant = false;  // a logit is summed in the same order in a batch of any size
};

// Experts are ranked by score + choice_bias; with neither a bias nor groups, by their logits, which give the same order
// and do not underflow into ties. An expert whose rank is NaN, or whose group is dropped, is never chosen: -1, with
// weight 0, fills what is left. A softmax leaves NaN logits out of its sum; where it is undefined (the largest logit is
// infinite) every score is NaN, and nothing is chosen. A group counts its two best ranks, or its only one; a group with
// none is dropped. Among equal groups and equal experts, the lower index wins.
struct RoutingRule {
  int32_t num_experts = 0;
  int32_t top_k = 0;
  shunt_scoring scoring = SHUNT_SCORING_SOFTMAX;
  int32_t num_groups = 1;
  int32_t top_groups = 1;
  bool renormalize = false;
  float routed_scale = 1.0F;

  // `chosen_sum` adds the chosen scores, best first.
  SHUNT_HD float weight(float score, float chosen_sum) const {
    return (renormalize ? score / (chosen_sum + 1e-20F) : score) * routed_scale;
  }
};

struct ExpertMap {
  const int32_t* slots = nullptr;  // [num_experts, max_replicas]; null puts expert e in slot e
  int32_t num_experts = 0;
  int32_t max_replicas = 0;
  int32_t num_slots = 0;
  FaultSlot fault;

  SHUNT_HD bool is_expert(int32_t id) const { return id >= 0 && id < num_experts; }

  // Successive turns go to successive replicas.
  SHUNT_HD int32_t route(int32_t id, int32_t turn) const {
    if (!is_expert(id)) {
      if (id != -1) fault.report(FaultKind::kBadExpertId, id);
      return -1;
    }
    if (slots == nullptr) return id;
    const int32_t* replicas = slots + int64_t{id} * max_replicas;
    int32_t count = 0;
    while (count < max_replicas && replicas[count] != -1) ++count;
    const int32_t slot = count > 0 ? replicas[turn % count] : -1;
    if (slot >= 0 && slot < num_slots) return slot;
    fault.report(FaultKind::kBadExpertMap, id);
    return -1;
  }
};

// Chooses experts from `logits`, or else takes `given_ids`. Each output may be null.
struct RouteParams {
  RoutingRule rule;
  int32_t num_tokens = 0;
  Matrix logits;
  const float* choice_bias = nullptr;
  const int32_t* given_ids = nullptr;
  ExpertMap map;
  int32_t first_turn = 0;  // token t takes turn first_turn + t

  int32_t* ids = nullptr;          // [num_tokens, top_k]; with logits only
  float* weights = nullptr;        // [num_tokens, top_k]; with logits only
  int32_t* routes = nullptr;       // [num_tokens, top_k]
  int64_t* expert_load = nullptr;  // [num_experts], added to
};

}  // namespace shunt
