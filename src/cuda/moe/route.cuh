// Routing, a warp for each token.
#pragma once

#include "core/moe/route.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

class TokenRouter {
 public:
  SHUNT_HD static int shared_words(const RoutingRule& rule) { return rule.num_experts + rule.num_groups; }

  // `keys` is the warp's own shared memory.
  SHUNT_DEVICE TokenRouter(const RouteParams& params, int token, uint32_t* keys)
      : params_(params), rule_(params.rule), token_(token), keys_(keys) {}

  // Gives lane j the route of the token's choice j, if the launch asks for routes. The launch's outputs are written
  // only if it `records`.
  SHUNT_DEVICE int32_t run(bool records) {
    const int choice = token_ * rule_.top_k + lane_index();
    const bool has_choice = lane_index() < rule_.top_k;
    int32_t id = -1;
    if (params_.logits.data != nullptr) {
      rank_experts();
      if (rule_.top_groups < rule_.num_groups) drop_groups();
      id = choose();
      const float weight = records ? weigh(id) : 0.0F;
      if (records && has_choice && params_.ids != nullptr) params_.ids[choice] = id;
      if (records && has_choice && params_.weights != nullptr) params_.weights[choice] = weight;
    } else if (has_choice) {
      id = params_.given_ids[choice];
    }
    if (params_.routes == nullptr) return -1;
    const int32_t route = params_.map.route(id, params_.first_turn + token_);
    if (records && has_choice) params_.routes[choice] = route;
    if (records && params_.expert_load != nullptr && params_.map.is_expert(id)) {
      atomicAdd(reinterpret_cast<unsigned long long*>(params_.expert_load + id), 1ULL);
    }
    return route;
  }

 private:
  // Keys are integers in the order of their floats, for redux.sync. NaN is 0, below every number: not to be chosen.
  SHUNT_DEVICE static uint32_t to_key(float value) {
    const uint32_t bits = __float_as_uint(value + 0.0F);  // -0 ties with 0
    return isnan(value) ? 0 : bits ^ (bits >> 31 != 0 ? 0xFFFFFFFF : 0x80000000);
  }

  SHUNT_DEVICE static float from_key(uint32_t key) {
    return __uint_as_float(key ^ (key >> 31 != 0 ? 0x80000000 : 0xFFFFFFFF));
  }

  SHUNT_DEVICE float logit(int expert) const {
    return load_element(params_.logits.row(token_), expert, params_.logits.dtype);
  }

  SHUNT_DEVICE float score(float logit) const {
    return rule_.scoring == SHUNT_SCORING_SIGMOID ? 1.0F / (1.0F + expf(-logit)) : expf(logit - largest_) / sum_;
  }

  // Lane l owns the keys of experts l, l + 32 and so on.
  template <class Visit>
  SHUNT_DEVICE void for_own_experts(const Visit& visit) const {
#pragma unroll 4
    for (int expert = lane_index(); expert < rule_.num_experts; expert += kWarpSize) visit(expert);
  }

  SHUNT_DEVICE void rank_experts() {
    uint32_t best = 0;
    with_dtype(params_.logits.dtype, [&]<shunt_dtype kDtype> {
      for_own_experts([&](int expert) {
        keys_[expert] = to_key(load_element(params_.logits.row(token_), expert, kDtype));
        best = max(best, keys_[expert]);
      });
    });
    bool by_logits = params_.choice_bias == nullptr && rule_.num_groups == 1;
    if (rule_.scoring == SHUNT_SCORING_SOFTMAX) {
      largest_ = from_key(__reduce_max_sync(kAllLanes, best));
      for_own_experts(
          [&](int expert) { sum_ += keys_[expert] != 0 ? expf(from_key(keys_[expert]) - largest_) : 0.0F; });
      sum_ = sum_over_warp(sum_);
      by_logits = by_logits && isfinite(largest_);
    }
    if (by_logits) return;
    for_own_experts([&](int expert) {
      const float bias = params_.choice_bias != nullptr ? params_.choice_bias[expert] : 0.0F;
      keys_[expert] = to_key(score(from_key(keys_[expert])) + bias);
    });
  }

  // A lane for each group.
  SHUNT_DEVICE void drop_groups() const {
    const int size = rule_.num_experts / rule_.num_groups;
    uint32_t* group_keys = keys_ + rule_.num_experts;
    // Each group starts at another member, and so in another bank.
    const auto for_members = [&](int group, const auto& visit) {
      const int start = group % size;
#pragma unroll 8
      for (int i = start; i < start + size; ++i) visit(keys_[group * size + (i < size ? i : i - size)]);
    };
    __syncwarp();
    for (int group = lane_index(); group < rule_.num_groups; group += kWarpSize) {
      uint32_t best = 0;
      uint32_t second = 0;
      for_members(group, [&](uint32_t key) {
        second = max(second, min(best, key));
        best = max(best, key);
      });
      group_keys[group] = second != 0 ? to_key(from_key(best) + from_key(second)) : best;
    }
    __syncwarp();
    for (int group = lane_index(); group < rule_.num_groups; group += kWarpSize) {
      int better = 0;
      for (int other = 0; other < rule_.num_groups; ++other) {
        better += other < group ? group_keys[other] >= group_keys[group] : group_keys[other] > group_keys[group];
      }
      if (better >= rule_.top_groups) for_members(group, [](uint32_t& key) { key = 0; });
    }
    __syncwarp();
  }

  SHUNT_DEVICE int32_t choose() const {
    int32_t mine = -1;
    for (int choice = 0; choice < rule_.top_k; ++choice) {
      uint32_t best = 0;
      int32_t candidate = 0;
      for_own_experts([&](int expert) {
        candidate = keys_[expert] > best ? expert : candidate;
        best = max(best, keys_[expert]);
      });
      const uint32_t top = __reduce_max_sync(kAllLanes, best);
      if (top == 0) break;
      const int32_t winner = __reduce_min_sync(kAllLanes, best == top ? candidate : rule_.num_experts);
      if (winner % kWarpSize == lane_index()) keys_[winner] = 0;
      if (choice == lane_index()) mine = winner;
    }
    return mine;
  }

  SHUNT_DEVICE float weigh(int32_t id) const {
    const float mine = id >= 0 ? score(logit(id)) : 0.0F;
    float chosen_sum = 0.0F;
#pragma unroll 8
    for (int choice = 0; choice < rule_.top_k; ++choice) chosen_sum += __shfl_sync(kAllLanes, mine, choice);
    return id >= 0 ? rule_.weight(mine, chosen_sum) : 0.0F;
  }

  const RouteParams& params_;
  const RoutingRule& rule_;
  int token_;
  uint32_t* keys_;  // [experts], then [groups]
  float largest_ = 0.0F;
  float sum_ = 0.0F;
};

}  // namespace shunt::cuda
