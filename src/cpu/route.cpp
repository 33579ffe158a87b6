// From tokens to logits, experts and slots.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <span>

#include "core/base/vectorised.h"
#include "core/formats/numbers.h"
#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

using ExpertTable = std::array<float, SHUNT_MAX_EXPERTS>;

SHUNT_VECTORISED void compute_logits(const LogitsParams& params, int64_t token) {
  ExpertTable table;
  const std::span logits(table.data(), params.num_experts);
  std::ranges::fill(logits, 0.0F);
  Piece input;
  Piece weights;
  for (int32_t column = 0; column < params.hidden; column += kPieceElements) {
    const int32_t count = smaller(params.hidden - column, kPieceElements);
    load_piece(params.input.row(token), params.input.dtype, column, count, input);
    for (int expert = 0; expert < params.num_experts; ++expert) {
      load_piece(params.matrix.row(expert), params.matrix.dtype, column, count, weights);
      logits[expert] += dot(input.data(), weights.data(), count);
    }
  }
  if (params.bias != nullptr) {
    for (int expert = 0; expert < params.num_experts; ++expert) logits[expert] += params.bias[expert];
  }
  store_values(logits, params.logits.dtype, params.logits.row(token));
}

// The first of the largest that are not NaN, or -1.
int best_of(std::span<const float> ranks) {
  int best = -1;
  for (int i = 0; i < std::ssize(ranks); ++i) {
    if (best < 0 ? !std::isnan(ranks[i]) : ranks[i] > ranks[best]) best = i;
  }
  return best;
}

// False if the scores are undefined.
bool softmax(std::span<const float> logits, std::span<float> scores) {
  const int best = best_of(logits);
  if (best < 0 || std::isinf(logits[best])) return false;
  float sum = 0.0F;
  for (size_t i = 0; i < logits.size(); ++i) {
    scores[i] = std::exp(logits[i] - logits[best]);
    if (!std::isnan(scores[i])) sum += scores[i];
  }
  for (float& score : scores) score /= sum;
  return true;
}

float rank_of_group(shunt_group_ranking ranking, std::span<const float> members) {
  const int first = best_of(members);
  if (first < 0) return kNan;
  if (ranking == SHUNT_GROUP_RANKING_BEST) return members[first];
  float second = kNan;
  for (int i = 0; i < std::ssize(members); ++i) {
    if (i != first) second = std::fmax(second, members[i]);
  }
  return std::isnan(second) ? members[first] : members[first] + second;
}

// Gives the experts of all but the best groups the rank NaN.
void drop_groups(const RoutingRule& rule, std::span<float> ranks) {
  const size_t size = rule.num_experts / rule.num_groups;
  const auto members = [&](int group) { return ranks.subspan(group * size, size); };
  ExpertTable table;
  const std::span group_ranks(table.data(), rule.num_groups);
  for (int group = 0; group < rule.num_groups; ++group)
    group_ranks[group] = rank_of_group(rule.group_ranking, members(group));

  std::array<bool, SHUNT_MAX_EXPERTS> stays{};
  for (int kept = 0; kept < rule.top_groups; ++kept) {
    const int group = best_of(group_ranks);
    if (group < 0) break;
    stays[group] = true;
    group_ranks[group] = kNan;
  }
  for (int group = 0; group < rule.num_groups; ++group) {
    if (!stays[group]) std::ranges::fill(members(group), kNan);
  }
}

// An expert whose rank is NaN is not to be chosen.
void score_and_rank(const RouteParams& params, int64_t token, std::span<float> scores, std::span<float> ranks) {
  const RoutingRule& rule = params.rule;
  load_values(params.logits.row(token), params.logits.dtype, ranks);
  if (const Matrix& bias = params.logit_bias; bias.data != nullptr) {
    for (int expert = 0; expert < rule.num_experts; ++expert) ranks[expert] += load_real(bias.data, bias.dtype, expert);
  }
  if (rule.scoring == SHUNT_SCORING_SQRT_SOFTPLUS) {
    std::ranges::transform(ranks, scores.begin(), sqrt_softplus);
  } else if (rule.scoring == SHUNT_SCORING_SIGMOID) {
    std::ranges::transform(ranks, scores.begin(), [](float logit) { return 1.0F / (1.0F + std::exp(-logit)); });
  } else if (!softmax(ranks, scores)) {
    std::ranges::fill(scores, kNan);
    std::ranges::fill(ranks, kNan);
    return;
  }
  if (params.choice_bias == nullptr && rule.num_groups == 1) return;
  for (int expert = 0; expert < rule.num_experts; ++expert) {
    ranks[expert] = scores[expert];
    if (params.choice_bias != nullptr) ranks[expert] += load_real(params.choice_bias, params.choice_bias_dtype, expert);
  }
  if (rule.top_groups < rule.num_groups) drop_groups(rule, ranks);
}

// Weighs the ids, which it first chooses unless they are given.
void route_by_scores(const RouteParams& params, int64_t token, std::span<int32_t> ids, std::span<float> weights) {
  const RoutingRule& rule = params.rule;
  ExpertTable scores;
  ExpertTable rank_table;
  const std::span ranks(rank_table.data(), rule.num_experts);
  score_and_rank(params, token, {scores.data(), ranks.size()}, ranks);

  float chosen_sum = 0.0F;
  for (int32_t& id : ids) {
    if (params.given_ids == nullptr) id = best_of(ranks);
    if (!params.has_score(id)) continue;
    ranks[id] = kNan;
    chosen_sum += scores[id];
  }
  std::ranges::transform(ids, weights.begin(), [&](int32_t id) {
    if (!params.has_score(id)) return 0.0F;
    return rule.weight(scores[id], chosen_sum) * (params.expert_scales != nullptr ? params.expert_scales[id] : 1.0F);
  });
}

void route_token(const RouteParams& params, int64_t index) {
  const auto token = static_cast<int32_t>(index);
  const int top_k = params.rule.top_k;
  std::array<int32_t, SHUNT_MAX_TOP_K> ids{};
  std::array<float, SHUNT_MAX_TOP_K> weights{};
  for (int choice = 0; params.given_ids != nullptr && choice < top_k; ++choice) {
    ids[choice] = params.given_id(token, choice);
    weights[choice] = params.given_weight(token, choice);
  }
  if (params.logits.data != nullptr) route_by_scores(params, token, std::span(ids).first(top_k), weights);
  if (params.ids != nullptr) std::copy_n(ids.begin(), top_k, params.ids + index * top_k);
  if (params.weights != nullptr) std::copy_n(weights.begin(), top_k, params.weights + index * top_k);

  float identity_weight = 0.0F;
  for (int choice = 0; choice < top_k; ++choice) {
    const int32_t id = ids[choice];
    if (params.routes != nullptr)
      params.routes[index * top_k + choice] = params.map.route(id, params.first_turn + token);
    if (params.map.is_identity(id)) identity_weight += weights[choice];
    if (params.expert_load != nullptr && params.map.is_expert(id)) {
      std::atomic_ref(params.expert_load[id]).fetch_add(1, std::memory_order_relaxed);
    }
  }
  if (params.identity_weights != nullptr) params.identity_weights[token] = identity_weight;
}

}  // namespace

void launch(Device& device, Stream stream, const LogitsParams& params) {
  enqueue_loop(device, stream, params, params.num_tokens, compute_logits);
}

void launch(Device& device, Stream stream, const RouteParams& params) {
  enqueue_loop(device, stream, params, params.num_tokens, route_token);
}

void launch(Device& device, Stream stream, const SmallDispatchParams& params) {
  if (params.clear.num_rows > 0) launch(device, stream, params.clear);
  launch(device, stream, params.route);
  launch(device, stream, params.sort);
  launch(device, stream, params.encode);
}

}  // namespace shunt::cpu
