// Routing, a warp for each token.
#pragma once

#include "core/moe/route.h"
#include "cuda/moe/top_k.cuh"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

class TokenRouter {
 public:
  // A lane's choice.
  struct Choice {
    int32_t id;
    int32_t route;  // -1 if `params` has no place for routes
  };

  // TopK's scratch, a key for each expert, and one for each group.
  SHUNT_HD static constexpr int shared_words(const RoutingRule& rule) {
    return kScratchWords + count_keys(rule) + round_up(rule.num_groups, 4);
  }

  // `words` is the warp's own shared memory, aligned to a vector.
  SHUNT_DEVICE TokenRouter(const RouteParams& params, int token, uint32_t* words)
      : params_(params), rule_(params.rule), token_(token), words_(words), keys_(words + kScratchWords) {}

  // Gives lane j the token's choice j.
  SHUNT_DEVICE Choice choose() {
    int32_t id = -1;
    if (params_.given_ids != nullptr) {
      if (has_choice()) id = params_.given_id(token_, lane_index());
      if (params_.logits.data != nullptr && rule_.scoring == SHUNT_SCORING_SOFTMAX) {
        load_logits();
        sum_softmax();
      }
    } else if (params_.logits.data != nullptr) {
      rank_experts();
      if (rule_.top_groups < rule_.num_groups) drop_groups();
      id = TopK(keys_, count_keys(rule_), rule_.top_k, *reinterpret_cast<TopK::Scratch*>(words_)).run();
    }
    return {id, params_.routes != nullptr ? params_.map.route(id, params_.first_turn + token_) : -1};
  }

  // It is 0 where there are neither logits nor given weights.
  SHUNT_DEVICE float weigh(const Choice& choice) const {
    if (params_.logits.data == nullptr) return has_choice() ? params_.given_weight(token_, lane_index()) : 0.0F;
    const int32_t id = choice.id;
    float own = 0.0F;
    float scale = 1.0F;
    if (params_.has_score(id)) {
      if (params_.expert_scales != nullptr) scale = params_.expert_scales[id];
      own = rule_.scoring == SHUNT_SCORING_SQRT_SOFTPLUS ? sqrt_softplus(logit(id)) : probability(logit(id));
    }
    const float chosen_sum = sum_over_choices(own);
    return params_.has_score(id) ? rule_.weight(own, chosen_sum) * scale : 0.0F;
  }

  // Writes the outputs that `params` has.
  SHUNT_DEVICE void record(const Choice& choice, float weight) const {
    if (params_.identity_weights != nullptr) [[unlikely]] {
      const float sum = sum_over_choices(params_.map.is_identity(choice.id) ? weight : 0.0F);
      if (lane_index() == 0) params_.identity_weights[token_] = sum;
    }
    if (!has_choice()) return;
    const int index = token_ * rule_.top_k + lane_index();
    if (params_.ids != nullptr) params_.ids[index] = choice.id;
    if (params_.weights != nullptr) params_.weights[index] = weight;
    if (params_.routes != nullptr) params_.routes[index] = choice.route;
    if (params_.expert_load != nullptr && params_.map.is_expert(choice.id)) {
      atomicAdd(reinterpret_cast<unsigned long long*>(params_.expert_load + choice.id), 1ULL);
    }
  }

  // Gives lane j the route of choice j.
  SHUNT_DEVICE int32_t run(bool records) {
    const Choice choice = choose();
    if (records) record(choice, weigh(choice));
    return choice.route;
  }

 private:
  static constexpr int kScratchWords = sizeof(TopK::Scratch) / sizeof(uint32_t);

  // The keys past the last expert are 0.
  SHUNT_HD static constexpr int count_keys(const RoutingRule& rule) {
    return round_up(rule.num_experts, TopK::kKeyMultiple);
  }
  SHUNT_DEVICE bool has_choice() const { return lane_index() < rule_.top_k; }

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

  // An exact division has a branch, and a lane's scores would then be worked out one after the other.
  SHUNT_DEVICE float probability(float logit) const {
    const bool is_sigmoid = rule_.scoring == SHUNT_SCORING_SIGMOID;
    const float power = expf(is_sigmoid ? -logit : logit - largest_);
    return __fdividef(is_sigmoid ? 1.0F : power, is_sigmoid ? 1.0F + power : sum_);
  }

  // Sets each key to that of rank(logit, choice bias), and gives the lane's largest. Lane l has experts l, l + 32 and
  // so on. The loads go in batches: each is a trip to L2.
  template <class Rank>
  SHUNT_DEVICE uint32_t set_keys(const Rank& rank) const {
    constexpr int kBatch = 2 * TopK::kLaneBatch;
    uint32_t largest = 0;
#pragma unroll 1
    for (int first = 0; first < rule_.num_experts; first += kBatch * kWarpSize) {
      const auto index = [&](int i) { return first + i * kWarpSize + lane_index(); };
      const auto expert = [&](int i) { return smaller(index(i), rule_.num_experts - 1); };
      float logits[kBatch];
      float biases[kBatch] = {};
      if (params_.choice_bias != nullptr) {
        with_dtype(params_.choice_bias_dtype, [&]<shunt_dtype kDtype> {
          const auto* row = reinterpret_cast<const std::byte*>(params_.choice_bias);
#pragma unroll
          for (int i = 0; i < kBatch; ++i) biases[i] = load_element(row, expert(i), kDtype);
        });
      }
      with_dtype(params_.logits.dtype, [&]<shunt_dtype kDtype> {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) logits[i] = load_element(params_.logits.row(token_), expert(i), kDtype);
      });
      if (params_.logit_bias.data != nullptr) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) logits[i] += logit_bias(expert(i));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i == TopK::kLaneBatch && first + TopK::kKeyMultiple >= rule_.num_experts) break;
        const uint32_t key = to_key(rank(logits[i], biases[i])) & (index(i) < rule_.num_experts ? UINT32_MAX : 0);
        keys_[index(i)] = key;
        largest = max(largest, key);
      }
    }
    return largest;
  }

  // The logits become the keys.
  SHUNT_DEVICE void load_logits() {
    largest_ = from_key(__reduce_max_sync(kAllLanes, set_keys([](float logit, float /*bias*/) { return logit; })));
  }

  SHUNT_DEVICE void sum_softmax() {
    float sum = 0.0F;
#pragma unroll 4
    for (int i = 0; i < count_keys(rule_) / kWarpSize; ++i) {
      const uint32_t key = keys_[i * kWarpSize + lane_index()];
      const float power = expf(from_key(key) - largest_);
      sum += key != 0 ? power : 0.0F;
    }
    sum_ = sum_over_warp(sum);
  }

  SHUNT_DEVICE void rank_experts() {
    const bool is_softmax = rule_.scoring == SHUNT_SCORING_SOFTMAX;
    bool by_logits = params_.choice_bias == nullptr && rule_.num_groups == 1;
    if (by_logits || is_softmax) load_logits();
    by_logits = by_logits && (!is_softmax || isfinite(largest_));
    // Renormalising cancels the softmax's sum, and the best score is too large for its 1e-20 to count.
    if (is_softmax && !(by_logits && rule_.renormalize)) sum_softmax();
    if (by_logits) return;
    if (rule_.scoring == SHUNT_SCORING_SQRT_SOFTPLUS) [[unlikely]] {
      set_keys([&](float logit, float bias) { return sqrt_softplus(logit) + bias; });
    } else {
      set_keys([&](float logit, float bias) { return probability(logit) + bias; });
    }
  }

  // Neighbouring lanes share a group, if there are few groups.
  SHUNT_DEVICE void drop_groups() const {
    const int size = rule_.num_experts / rule_.num_groups;
    const int shift = larger(__clz(rule_.num_groups - 1) - __clz(kWarpSize - 1), 0);
    const int lanes = 1 << shift;
    uint32_t* group_keys = keys_ + count_keys(rule_);
    const bool turns = size % kWarpSize == 0;  // or all groups would start in one bank
    const auto for_own_members = [&](int group, const auto& visit) {
#pragma unroll 4
      for (int i = lane_index() & (lanes - 1); i < size; i += lanes) {
        const int turned = i + (turns ? group * lanes % kWarpSize : 0);
        visit(keys_[group * size + (turned < size ? turned : turned - size)]);
      }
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

  // In the order of the choices.
  SHUNT_DEVICE float sum_over_choices(float mine) const {
    float sum = 0.0F;
#pragma unroll 8
    for (int choice = 0; choice < rule_.top_k; ++choice) sum += __shfl_sync(kAllLanes, mine, choice);
    return sum;
  }

  const RouteParams& params_;
  const RoutingRule& rule_;
  int token_;
  uint32_t* words_;
  uint32_t* keys_;
  float largest_ = 0.0F;
  float sum_ = 1.0F;
};

}  // namespace shunt::cuda
