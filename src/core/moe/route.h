// From tokens to expert slots. A choice is one of a token's top_k picks; its route is the slot that serves it, or -1.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/device/fault.h"
#include "core/formats/elements.h"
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
// infinite) every score is NaN, and nothing is chosen. A group counts its best rank, and unless `group_ranking` says
// otherwise its second best too; a group with none is dropped. Among equal groups and equal experts, the lower index
// wins.
struct RoutingRule {
  int32_t num_experts = 0;  // the router's rows: identity experts count
  int32_t top_k = 0;
  shunt_scoring scoring = SHUNT_SCORING_SOFTMAX;
  int32_t num_groups = 1;
  int32_t top_groups = 1;
  shunt_group_ranking group_ranking = SHUNT_GROUP_RANKING_BEST_TWO;
  bool renormalize = false;
  float routed_scale = 1.0F;

  // `chosen_sum` adds the chosen scores, best first.
  SHUNT_HD float weight(float score, float chosen_sum) const {
    return (renormalize ? score / (chosen_sum + 1e-20F) : score) * routed_scale;
  }
};

// Above 20, log(1 + exp(x)) is x in F32.
SHUNT_HD float sqrt_softplus(float logit) { return sqrtf(logit > 20.0F ? logit : log1pf(expf(logit))); }

struct ExpertMap {
  const int32_t* slots = nullptr;  // [num_experts, max_replicas]; null puts expert e in slot e
  int32_t num_experts = 0;
  int32_t max_replicas = 0;
  int32_t num_slots = 0;
  int32_t num_identity_experts = 0;  // their ids follow the others', and they have no slot
  bool skips_unmapped = false;       // an expert with no slot is no fault
  FaultSlot fault;

  SHUNT_HD bool is_expert(int32_t id) const { return id >= 0 && id < num_experts; }
  SHUNT_HD bool is_identity(int32_t id) const { return id >= num_experts && id < num_experts + num_identity_experts; }

  // Successive turns go to successive replicas.
  SHUNT_HD int32_t route(int32_t id, int32_t turn) const {
    if (!is_expert(id)) {
      if (id != -1 && !is_identity(id)) fault.report(FaultKind::kBadExpertId, id);
      return -1;
    }
    if (slots == nullptr) return id;
    const int32_t* replicas = slots + int64_t{id} * max_replicas;
    int32_t count = 0;
    while (count < max_replicas && replicas[count] != -1) ++count;
    const int32_t slot = count > 0 ? replicas[turn % count] : -1;
    if (slot >= 0 && slot < num_slots) return slot;
    if (count > 0 || !skips_unmapped) fault.report(FaultKind::kBadExpertMap, id);
    return -1;
  }
};

// How to read a token's row of given ids.
struct IdRows {
  shunt_index_type type = SHUNT_INDEX_I32;
  int64_t stride = 0;               // elements
  int32_t absent_id = -1;           // reads as -1
  const void* token_ids = nullptr;  // [num_tokens], the row of each token; null gives token t row t
  shunt_index_type token_id_type = SHUNT_INDEX_I32;
  int64_t num_rows = 0;  // that `token_ids` may name
};

// The choices are `given_ids`, or else the best by `logits`. Their weights come from `logits`, or else are
// `given_weights`, or else are 0. Each output may be null.
struct RouteParams {
  RoutingRule rule;
  int32_t num_tokens = 0;
  Matrix logits;
  const float* choice_bias = nullptr;  // really in choice_bias_dtype
  shunt_dtype choice_bias_dtype = SHUNT_DTYPE_F32;
  Matrix logit_bias;                     // one row of 16-bit numbers, which the router's product does not add itself
  const float* expert_scales = nullptr;  // for the weights that come from `logits`
  const int32_t* given_ids = nullptr;    // really as `id_rows` says
  IdRows id_rows;
  Matrix given_weights;
  ExpertMap map;
  int32_t first_turn = 0;  // token t takes turn first_turn + t

  int32_t* ids = nullptr;             // [num_tokens, top_k]
  float* weights = nullptr;           // [num_tokens, top_k]
  float* identity_weights = nullptr;  // [num_tokens]: the sum, in order, of the weights of identity experts
  int32_t* routes = nullptr;          // [num_tokens, top_k]
  int64_t* expert_load = nullptr;     // [map.num_experts], added to

  SHUNT_HD bool has_score(int32_t id) const { return id >= 0 && id < rule.num_experts; }

  // An id beyond 32 bits stays out of range. A token id outside its table is reported, and chooses nothing.
  SHUNT_HD int32_t given_id(int32_t token, int choice) const {
    const auto saturated = [](int64_t id) {
      return static_cast<int32_t>(smaller<int64_t>(larger<int64_t>(id, INT32_MIN), INT32_MAX));
    };
    int64_t row = token;
    if (id_rows.token_ids != nullptr) {
      row = load_index(id_rows.token_ids, id_rows.token_id_type, token);
      if (row < 0 || row >= id_rows.num_rows) {
        if (row != -1) map.fault.report(FaultKind::kBadExpertId, saturated(row));
        return -1;
      }
    }
    const int64_t id = load_index(given_ids, id_rows.type, row * id_rows.stride + choice);
    return id == id_rows.absent_id ? -1 : saturated(id);
  }

  SHUNT_HD float given_weight(int32_t token, int choice) const {
    return given_weights.data != nullptr ? load_real(given_weights.row(token), given_weights.dtype, choice) : 0.0F;
  }
};

}  // namespace shunt
