#include "reference/route.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shunt::test {
namespace {

// This bounds the relative error of a score in F32. The argument of exp is below 32, so it is rounded to 2^-19. A sum
// of up to 4,096 terms gathers at most 6 * sqrt(4096 / 3) = 222 roundings of 2^-24.
constexpr double kScoreError = 0x1p-19 * 2 + 222 * 0x1p-24;

// An expert or a group, and how uncertain its key is in F32.
struct Candidate {
  int32_t index;
  double key;
  double error;
};

// Keeps the best `count`, best first. Returns false if F32 might have ranked them otherwise.
bool keep_best(std::vector<Candidate>& candidates, size_t count, bool order_matters) {
  std::ranges::sort(candidates, [](const Candidate& a, const Candidate& b) {
    return a.key != b.key ? a.key > b.key : a.index < b.index;
  });
  bool is_clear = true;
  for (size_t at = order_matters ? 0 : count - 1; at < count && at + 1 < candidates.size(); ++at) {
    const Candidate& next = candidates[at + 1];
    is_clear = is_clear && candidates[at].key - next.key >= candidates[at].error + next.error;
  }
  candidates.resize(std::min(count, candidates.size()));
  return is_clear;
}

bool keep_best_groups(std::vector<Candidate>& experts, const shunt_route_desc& rule) {
  const int size = rule.num_experts / rule.num_groups;
  std::vector<Candidate> groups;
  for (int group = 0; group < rule.num_groups; ++group) {
    std::vector<Candidate> members(experts.begin() + group * size, experts.begin() + (group + 1) * size);
    keep_best(members, rule.group_ranking == SHUNT_GROUP_RANKING_BEST ? 1 : 2, false);
    groups.push_back({group, 0, 0});
    for (const Candidate& member : members) {
      groups.back().key += member.key;
      groups.back().error += 2 * member.error;
    }
  }
  const bool is_clear = keep_best(groups, rule.top_groups, false);
  std::erase_if(experts, [&](const Candidate& expert) {
    return std::ranges::find(groups, expert.index / size, &Candidate::index) == groups.end();
  });
  return is_clear;
}

std::vector<double> scores_of(const double* logits, const shunt_route_desc& rule) {
  std::vector<double> scores(logits, logits + rule.num_experts);
  for (double& score : scores) score = std::exp(score);
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) {
    if (rule.scoring == SHUNT_SCORING_SQRT_SOFTPLUS) {
      score = std::sqrt(std::log1p(score));
    } else {
      score /= rule.scoring == SHUNT_SCORING_SOFTMAX ? sum : 1 + score;
    }
  }
  return scores;
}

// Half the most that a score changes by, relative to itself, for each unit of error in the logits.
double half_slope(shunt_scoring scoring, double score) {
  if (scoring == SHUNT_SCORING_SOFTMAX) return 1.0;
  return scoring == SHUNT_SCORING_SIGMOID ? (1 - score) / 2 : 0.25;
}

// Of one token. An id of -1 has no weight.
Routing weigh(const Estimate& logits, const shunt_route_desc& rule, const Ids& ids) {
  const std::vector<double> scores = scores_of(logits.value[0], rule);
  const double score_error = kScoreError + 2 * std::ranges::max(logits.tolerance.values);
  const auto score_of = [&](int32_t id) { return id >= 0 ? scores.at(id) : 0.0; };
  double sum = 1e-20;
  for (const int32_t id : ids) sum += score_of(id);
  const double factor = (rule.routed_scale != 0 ? rule.routed_scale : 1.0) / (rule.renormalize != 0 ? sum : 1.0);
  Routing routing{ids, {Table(1, rule.top_k), Table(1, rule.top_k)}};
  for (int choice = 0; choice < rule.top_k; ++choice) {
    const double weight = score_of(ids.at(choice)) * factor;
    routing.weights.value[0][choice] = weight;
    routing.weights.tolerance[0][choice] = std::abs(weight) * 2 * score_error;
  }
  return routing;
}

// `row` is a token if the router has a matrix. The norm's few F32 roundings lie well within the product's bound.
Estimate logits_of(const Router& router, Table row) {
  if (router.matrix.rows == 0) return {row, Table(1, row.columns)};
  if (router.norm.rows > 0) {
    row = normalised(row, router.norm, router.norm_epsilon);
    for (double& value : row.values) value /= std::sqrt(row.columns);
  }
  return expected_logits(row, router.matrix, router.logit_bias);
}

// Applies the experts' scales to one token's routing, and puts it among all tokens'.
void record(const Router& router, Routing own, int64_t token, Routing& all) {
  for (size_t choice = 0; choice < own.ids.size() && !router.expert_scales.empty(); ++choice) {
    const double scale = own.ids[choice] >= 0 ? router.expert_scales[own.ids[choice]] : 0.0;
    own.weights.value.values[choice] *= scale;
    own.weights.tolerance.values[choice] *= std::abs(scale);
  }
  std::ranges::copy(own.ids, all.ids.begin() + token * std::ssize(own.ids));
  all.weights.value.paste(token, own.weights.value);
  all.weights.tolerance.paste(token, own.weights.tolerance);
}

Routing empty_routing(int64_t tokens, int32_t top_k) {
  return {Ids(tokens * top_k), {Table(tokens, top_k), Table(tokens, top_k)}};
}

}  // namespace

std::optional<Routing> route_token(const Estimate& logits, const shunt_route_desc& rule,
                                   const std::vector<float>& choice_bias) {
  const std::vector<double> scores = scores_of(logits.value[0], rule);
  const double logit_error = std::ranges::max(logits.tolerance.values);
  std::vector<Candidate> experts;
  for (int32_t id = 0; id < rule.num_experts; ++id) {
    if (choice_bias.empty() && rule.num_groups <= 1) {
      experts.push_back({id, logits.value[0][id], logit_error});
    } else {
      const double key = scores[id] + (choice_bias.empty() ? 0.0 : choice_bias[id]);
      const double slope = half_slope(rule.scoring, scores[id]);
      experts.push_back({id, key, scores[id] * (kScoreError + 2 * logit_error * slope) + std::abs(key) * 0x1p-23});
    }
  }
  if (rule.num_groups > 1 && !keep_best_groups(experts, rule)) return std::nullopt;
  if (!keep_best(experts, rule.top_k, true)) return std::nullopt;

  Ids ids;
  for (const Candidate& expert : experts) ids.push_back(expert.index);
  return weigh(logits, rule, ids);
}

Table normalised(Table rows, const Table& weights, double epsilon) {
  for (int64_t row = 0; row < rows.rows; ++row) {
    const double mean_square =
        std::inner_product(rows[row], rows[row] + rows.columns, rows[row], 0.0) / static_cast<double>(rows.columns);
    for (int64_t column = 0; column < rows.columns; ++column) {
      rows[row][column] *= weights[0][column] / std::sqrt(mean_square + epsilon);
    }
  }
  return rows;
}

RoutedRows random_routed_rows(Random& random, const shunt_route_desc& rule, const Router& router, int64_t count,
                              shunt_dtype dtype) {
  const bool has_matrix = router.matrix.rows > 0;
  RoutedRows result{Table(count, has_matrix ? rule.hidden : rule.num_experts), empty_routing(count, rule.top_k)};
  const uint64_t seed = random.next();
  parallel_for(count, [&](int64_t token) {
    Random own(seed + token);
    std::optional<Routing> routing;
    while (!routing) {
      const Table row = own.table(1, result.rows.columns, dtype);
      routing = route_token(logits_of(router, row), rule, router.choice_bias);
      result.rows.paste(token, row);
    }
    record(router, *routing, token, result.routing);
  });
  return result;
}

Routing weigh_ids(const shunt_route_desc& rule, const Router& router, const Table& rows, const Ids& ids) {
  Routing all = empty_routing(rows.rows, rule.top_k);
  for (int64_t token = 0; token < rows.rows; ++token) {
    const Ids own(ids.begin() + token * rule.top_k, ids.begin() + (token + 1) * rule.top_k);
    record(router, weigh(logits_of(router, rows.slice(token, 1)), rule, own), token, all);
  }
  return all;
}

Router random_router(Random& random, const shunt_route_desc& rule, bool has_matrix, shunt_dtype dtype,
                     bool has_logit_bias, bool has_choice_bias) {
  Router router{.dtype = dtype};
  if (has_matrix) router.matrix = random.table(rule.num_experts, rule.hidden, dtype, 1 / std::sqrt(rule.hidden));
  const double score_size = rule.scoring != SHUNT_SCORING_SOFTMAX ? 0.1 : 1.0 / rule.num_experts;
  for (int expert = 0; expert < rule.num_experts; ++expert) {
    if (has_logit_bias) router.logit_bias.push_back(static_cast<float>(random.bell() / 2));
    if (has_choice_bias) router.choice_bias.push_back(static_cast<float>(random.bell() * score_size));
  }
  return router;
}

Ids random_ids(Random& random, int64_t tokens, int32_t top_k, int32_t num_experts) {
  Ids ids(tokens * top_k);
  for (int32_t& id : ids) id = random.below(8) == 0 ? -1 : static_cast<int32_t>(random.below(num_experts));
  return ids;
}

int64_t part_start(int64_t units, int num_ranks, int rank) {
  return rank * (units / num_ranks) + std::min<int64_t>(rank, units % num_ranks);
}

}  // namespace shunt::test
