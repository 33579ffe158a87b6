// From tokens to logits, experts and slots.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <span>

#include "core/numbers.h"
#include "core/vectorised.h"
#include "cpu/device.h"
#include "cpu/pieces.h"
#include "cpu/stages.h"

namespace shunt::cpu {
namespace {

using ExpertTable = std::array<float, SHUNT_MAX_EXPERTS>;

SHUNT_VECTORISED void compute_logits(const LogitsStage& stage, int64_t token) {
  ExpertTable table;
  const std::span logits(table.data(), stage.num_experts);
  std::ranges::fill(logits, 0.0F);
  Piece input;
  Piece weights;
  for (int32_t column = 0; column < stage.hidden; column += kPieceElements) {
    const int32_t count = smaller(stage.hidden - column, kPieceElements);
    load_piece(stage.input.row(token), stage.input.dtype, column, count, input);
    for (int expert = 0; expert < stage.num_experts; ++expert) {
      load_piece(stage.matrix.row(expert), stage.matrix.dtype, column, count, weights);
      logits[expert] += dot(input.data(), weights.data(), count);
    }
  }
  if (stage.bias != nullptr) {
    for (int expert = 0; expert < stage.num_experts; ++expert) logits[expert] += stage.bias[expert];
  }
  store_values(logits, stage.logits.dtype, stage.logits.row(token));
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

float rank_of_group(std::span<const float> members) {
  const int first = best_of(members);
  if (first < 0) return kNan;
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
  for (int group = 0; group < rule.num_groups; ++group) group_ranks[group] = rank_of_group(members(group));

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
void score_and_rank(const RouteStage& stage, int64_t token, std::span<float> scores, std::span<float> ranks) {
  const RoutingRule& rule = stage.rule;
  load_values(stage.logits.row(token), stage.logits.dtype, ranks);
  if (rule.scoring == SHUNT_SCORING_SIGMOID) {
    std::ranges::transform(ranks, scores.begin(), [](float logit) { return 1.0F / (1.0F + std::exp(-logit)); });
  } else if (!softmax(ranks, scores)) {
    std::ranges::fill(ranks, kNan);
    return;
  }
  if (stage.choice_bias == nullptr && rule.num_groups == 1) return;
  for (int expert = 0; expert < rule.num_experts; ++expert) {
    ranks[expert] = scores[expert] + (stage.choice_bias != nullptr ? stage.choice_bias[expert] : 0.0F);
  }
  if (rule.top_groups < rule.num_groups) drop_groups(rule, ranks);
}

void choose_experts(const RouteStage& stage, int64_t token, std::span<int32_t> ids) {
  const RoutingRule& rule = stage.rule;
  ExpertTable scores;
  ExpertTable rank_table;
  const std::span ranks(rank_table.data(), rule.num_experts);
  score_and_rank(stage, token, {scores.data(), ranks.size()}, ranks);

  float chosen_sum = 0.0F;
  for (int32_t& id : ids) {
    id = best_of(ranks);
    if (id < 0) continue;
    ranks[id] = kNan;
    chosen_sum += scores[id];
  }
  if (stage.ids != nullptr) std::ranges::copy(ids, stage.ids + token * rule.top_k);
  if (stage.weights == nullptr) return;
  std::ranges::transform(ids, stage.weights + token * rule.top_k,
                         [&](int32_t id) { return id >= 0 ? rule.weight(scores[id], chosen_sum) : 0.0F; });
}

void route_token(const RouteStage& stage, int64_t token) {
  const int top_k = stage.rule.top_k;
  std::array<int32_t, SHUNT_MAX_TOP_K> ids{};
  if (stage.logits.data != nullptr) {
    choose_experts(stage, token, std::span(ids).first(top_k));
  } else {
    std::copy_n(stage.given_ids + token * top_k, top_k, ids.begin());
  }
  const int32_t turn = stage.first_turn + static_cast<int32_t>(token);
  for (int choice = 0; choice < top_k; ++choice) {
    const int32_t id = ids[choice];
    if (stage.routes != nullptr) stage.routes[token * top_k + choice] = stage.map.route(id, turn);
    if (stage.expert_load != nullptr && stage.map.is_expert(id)) {
      std::atomic_ref(stage.expert_load[id]).fetch_add(1, std::memory_order_relaxed);
    }
  }
}

}  // namespace

void launch(Device& device, Stream stream, const LogitsStage& stage) {
  enqueue_loop(device, stream, stage, stage.num_tokens, compute_logits);
}

void launch(Device& device, Stream stream, const RouteStage& stage) {
  enqueue_loop(device, stream, stage, stage.num_tokens, route_token);
}

void launch(Device& device, Stream stream, const SmallDispatchStage& stage) {
  if (stage.clear.num_rows > 0) launch(device, stream, stage.clear);
  launch(device, stream, stage.route);
  launch(device, stream, stage.sort);
  launch(device, stream, stage.encode);
}

}  // namespace shunt::cpu
