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

  struct Choice {
    int32_t route;
    float weight;  // 0 where there are neither logits nor given weights
  };

  // Gives lane j the token's choice j. The outputs in `params` are written only if it `records`.
  SHUNT_DEVICE Choice run(bool records) {
    const int choice = token_ * rule_.top_k + lane_index();
    const bool has_choice = lane_index() < rule_.top_k;
    const bool chooses = params_.given_ids == nullptr;
    int32_t id = -1;
    float weight = 0.0F;
    if (!chooses && has_choice) {
      weight = params_.given_weight(token_, lane_index());
      id = params_.given_id(token_, lane_index());
    }
    if (params_.logits.data != nullptr) {
      // A softmax needs the sum over all experts, which ranking finds.
      if (chooses || rule_.scoring == SHUNT_SCORING_SOFTMAX) rank_experts();
      if (chooses) {
        if (rule_.top_groups < rule_.num_groups) drop_groups();
        id = choose();
      }
      weight = weigh(id);
    }
    if (records && has_choice && params_.ids != nullptr) params_.ids[choice] = id;
    if (records && has_choice && params_.weights != nullptr) params_.weights[choice] = weight;
    if (records && params_.identity_weights != nullptr) [[unlikely]] {
      const float sum = sum_over_choices(params_.map.is_identity(id) ? weight : 0.0F);
      if (lane_index() == 0) params_.identity_weights[token_] = sum;
    }
    if (params_.routes == nullptr) return {-1, weight};
    const int32_t route = params_.map.route(id, params_.first_turn + token_);
    if (records && has_choice) params_.routes[choice] = route;
    if (records && params_.expert_load != nullptr && params_.map.is_expert(id)) {
      atomicAdd(reinterpret_cast<unsigned long long*>(params_.expert_load + id), 1ULL);
    }
    return {route, weight};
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

  SHUNT_DEVICE float logit_bias(int expert) const {
    return load_narrow_real(params_.logit_bias.data, params_.logit_bias.dtype, expert);
  }

  SHUNT_DEVICE float logit(int expert) const {
    const float logit = load_element(params_.logits.row(token_), expert, params_.logits.dtype);
    return params_.logit_bias.data != nullptr ? logit + logit_bias(expert) : logit;
  }

  // A sigmoid or a softmax.
  SHUNT_DEVICE float probability(float logit) const {
    return rule_.scoring == SHUNT_SCORING_SIGMOID ? 1.0F / (1.0F + expf(-logit)) : expf(logit - largest_) / sum_;
  }

  // Lane l owns the keys of experts l, l + 32 and so on.
  template <class Visit>
  SHUNT_DEVICE void for_own_experts(const Visit& visit) const {
#pragma unroll 4
    for (int expert = lane_index(); expert < rule_.num_experts; expert += kWarpSize) visit(expert);
  }

  // Calls visit(expert, logit, choice bias) for the lane's experts. The loads go in batches: each is a trip to L2.
  template <class Visit>
  SHUNT_DEVICE void load_own_experts(const Visit& visit) const {
    constexpr int kBatch = 8;
#pragma unroll 1
    for (int first = lane_index(); first < rule_.num_experts; first += kBatch * kWarpSize) {
      const auto expert = [&](int i) { return smaller(first + i * kWarpSize, rule_.num_experts - 1); };
      float logits[kBatch];
      float biases[kBatch];
      const bool has_f32_bias = params_.choice_bias != nullptr && params_.choice_bias_dtype == SHUNT_DTYPE_F32;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) biases[i] = has_f32_bias ? params_.choice_bias[expert(i)] : 0.0F;
      with_dtype(params_.logits.dtype, [&]<shunt_dtype kDtype> {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) logits[i] = load_element(params_.logits.row(token_), expert(i), kDtype);
      });
      if (params_.choice_bias != nullptr && !has_f32_bias) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kBatch; ++i)
          biases[i] = load_narrow_real(params_.choice_bias, params_.choice_bias_dtype, expert(i));
      }
      if (params_.logit_bias.data != nullptr) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) logits[i] += logit_bias(expert(i));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kWarpSize < rule_.num_experts) visit(first + i * kWarpSize, logits[i], biases[i]);
      }
    }
  }

  SHUNT_DEVICE void rank_experts() {
    bool by_logits = params_.choice_bias == nullptr && rule_.num_groups == 1;
    if (by_logits || rule_.scoring == SHUNT_SCORING_SOFTMAX) {
      uint32_t best = 0;
      load_own_experts([&](int expert, float logit, float) { best = max(best, keys_[expert] = to_key(logit)); });
      if (rule_.scoring == SHUNT_SCORING_SOFTMAX) {
        largest_ = from_key(__reduce_max_sync(kAllLanes, best));
        for_own_experts(
            [&](int expert) { sum_ += keys_[expert] != 0 ? expf(from_key(keys_[expert]) - largest_) : 0.0F; });
        sum_ = sum_over_warp(sum_);
        by_logits = by_logits && isfinite(largest_);
      }
    }
    if (by_logits) return;
    if (rule_.scoring == SHUNT_SCORING_SQRT_SOFTPLUS) [[unlikely]] {
      load_own_experts(
          [&](int expert, float logit, float bias) { keys_[expert] = to_key(sqrt_softplus(logit) + bias); });
    } else {
      load_own_experts([&](int expert, float logit, float bias) { keys_[expert] = to_key(probability(logit) + bias); });
    }
  }

  // Neighbouring lanes share a group, if there are few groups.
  SHUNT_DEVICE void drop_groups() const {
    const int size = rule_.num_experts / rule_.num_groups;
    const int shift = larger(__clz(rule_.num_groups - 1) - __clz(kWarpSize - 1), 0);
    const int lanes = 1 << shift;
    uint32_t* group_keys = keys_ + rule_.num_experts;
    const auto for_own_members = [&](int group, const auto& visit) {
#pragma unroll 4
      for (int i = lane_index() & (lanes - 1); i < size; i += lanes) visit(keys_[group * size + i]);
    };
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < rule_.num_groups; first += kWarpSize) {
      const int group = first + (lane_index() >> shift);
      uint32_t best = 0;
      uint32_t second = 0;
      const auto offer = [&](uint32_t key) {
        second = max(second, min(best, key));
        best = max(best, key);
      };
      if (group < rule_.num_groups) for_own_members(group, offer);
#pragma unroll 1
      for (int distance = 1; distance < lanes; distance *= 2) {
        const uint32_t other_best = __shfl_xor_sync(kAllLanes, best, distance);
        second = max(second, __shfl_xor_sync(kAllLanes, second, distance));
        offer(other_best);
      }
      if (group >= rule_.num_groups || (lane_index() & (lanes - 1)) != 0) continue;
      const bool counts_two = second != 0 && rule_.group_ranking == SHUNT_GROUP_RANKING_BEST_TWO;
      group_keys[group] = counts_two ? to_key(from_key(best) + from_key(second)) : best;
    }
    __syncwarp();
#pragma unroll 1
    for (int group = lane_index() >> shift; group < rule_.num_groups; group += kWarpSize) {
      const uint32_t own = group_keys[group];
      int better = 0;
#pragma unroll 4
      for (int other = 0; other < rule_.num_groups; ++other) {
        better += other < group ? group_keys[other] >= own : group_keys[other] > own;
      }
      if (better >= rule_.top_groups) for_own_members(group, [](uint32_t& key) { key = 0; });
    }
    __syncwarp();
  }

  // A lane's best experts, in order. Few lanes hold more of a token's choices, so one look at the keys mostly serves.
  struct Shortlist {
    static constexpr int kLength = 3;

    uint32_t keys[kLength] = {};
    int32_t experts[kLength] = {};
    int taken = 0;

    // Among equal keys, the one offered first stays ahead.
    SHUNT_DEVICE void offer(uint32_t key, int32_t expert) {
#pragma unroll
      for (int i = kLength - 1; i >= 0; --i) {
        const bool displaces = i > 0 && key > keys[larger(i - 1, 0)];
        experts[i] = displaces ? experts[larger(i - 1, 0)] : key > keys[i] ? expert : experts[i];
        keys[i] = displaces ? keys[larger(i - 1, 0)] : max(key, keys[i]);
      }
    }

    SHUNT_DEVICE void take_first() {
#pragma unroll
      for (int i = 0; i + 1 < kLength; ++i) {
        keys[i] = keys[i + 1];
        experts[i] = experts[i + 1];
      }
      ++taken;
    }
  };

  SHUNT_DEVICE int32_t choose() const {
    int32_t mine = -1;
    Shortlist list{.taken = Shortlist::kLength};
#pragma unroll 1
    for (int choice = 0; choice < rule_.top_k; ++choice) {
      if (list.taken == Shortlist::kLength) {
        list = {};
        for_own_experts([&](int expert) { list.offer(keys_[expert], expert); });
      }
      const uint32_t top = __reduce_max_sync(kAllLanes, list.keys[0]);
      if (top == 0) break;
      const int32_t winner = __reduce_min_sync(kAllLanes, list.keys[0] == top ? list.experts[0] : rule_.num_experts);
      if (winner % kWarpSize == lane_index()) {
        keys_[winner] = 0;
        list.take_first();
      }
      if (choice == lane_index()) mine = winner;
    }
    return mine;
  }

  // In the order of the choices.
  SHUNT_DEVICE float sum_over_choices(float mine) const {
    float sum = 0.0F;
#pragma unroll 8
    for (int choice = 0; choice < rule_.top_k; ++choice) sum += __shfl_sync(kAllLanes, mine, choice);
    return sum;
  }

  SHUNT_DEVICE float weigh(int32_t id) const {
    float score = 0.0F;
    float scale = 1.0F;
    if (params_.has_score(id)) {
      if (params_.expert_scales != nullptr) scale = params_.expert_scales[id];
      const float own = logit(id);
      score = rule_.scoring == SHUNT_SCORING_SQRT_SOFTPLUS ? sqrt_softplus(own) : probability(own);
    }
    const float chosen_sum = sum_over_choices(score);
    return params_.has_score(id) ? rule_.weight(score, chosen_sum) * scale : 0.0F;
  }

  const RouteParams& params_;
  const RoutingRule& rule_;
  int token_;
  uint32_t* keys_;  // [experts], then [groups]
  float largest_ = 0.0F;
  float sum_ = 0.0F;
};

}  // namespace shunt::cuda
