#include "moe/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <tuple>

#include "moe/models.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

// This bounds the error of a logit that the layer has summed in F32.
constexpr double kLogitTolerance = 2e-4;

// Decides how many slots each expert gets: at most one a rank, since a second on the same rank would not help.
std::vector<int> count_slots(const std::vector<int64_t>& load, int replicas, int num_ranks) {
  const int experts = static_cast<int>(load.size());
  const int most = std::min(num_ranks, SHUNT_MAX_REPLICAS);
  const int room = std::min(experts * most, SHUNT_MAX_EXPERTS) - experts;
  if (replicas > room) {
    fail<UsageError>("--replicas is {}, but {} experts on {} rank(s) can use at most {}", replicas, experts, num_ranks,
                     room);
  }
  std::vector<int> counts(experts, 1);
  const auto need = [&](int expert) {
    return counts[expert] < most ? static_cast<double>(load[expert]) / counts[expert] : -1;
  };
  for (int added = 0; added < replicas; ++added) {
    int hottest = 0;
    for (int expert = 1; expert < experts; ++expert) hottest = need(expert) > need(hottest) ? expert : hottest;
    ++counts[hottest];
  }
  return counts;
}

// Returns the ids of the `count` largest values, best first.
std::vector<int32_t> best_experts(std::span<const float> logits, int count) {
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(),
                    [&](int a, int b) { return std::tie(logits[b], a) < std::tie(logits[a], b); });
  ids.resize(count);
  return ids;
}

}  // namespace

std::vector<Routing> random_routings(int64_t tokens, int experts, int top_k, double skew, uint64_t seed) {
  std::mt19937_64 generator(seed);
  // Adding Gumbel noise to log(p) and keeping the k largest draws k experts from p, without replacement.
  std::extreme_value_distribution<double> gumbel;
  std::vector<float> log_odds(experts);
  for (int expert = 0; expert < experts; ++expert) log_odds[expert] = static_cast<float>(-skew * std::log(expert + 1));

  std::vector<Routing> routings(tokens <= 16 ? 8 : 2);
  for (Routing& routing : routings) {
    routing.load.resize(experts);
    for (int64_t token = 0; token < tokens; ++token) {
      for (const float mean : log_odds)
        routing.logits.push_back(mean + static_cast<float>(std::min(gumbel(generator), 30.0)));
      for (const int32_t id : best_experts(std::span(routing.logits).last(experts), top_k)) {
        routing.ids.push_back(id);
        ++routing.load[id];
      }
    }
  }
  return routings;
}

std::vector<int32_t> random_token_ids(const shunt_router& router, int64_t count, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::vector<int32_t> ids(router.id_table != nullptr ? count : 0);
  for (int32_t& id : ids) id = static_cast<int32_t>(generator() % router.id_table_rows);
  return ids;
}

std::span<const float> logits_of(const std::vector<float>& logits, int64_t token, int experts) {
  return logits.empty() ? std::span<const float>() : std::span(logits).subspan(token * experts, experts);
}

std::optional<test::Routing> expected_choice(const shunt_moe_desc& desc, const test::Router& router, const Table& token,
                                             std::span<const float> logits) {
  const int choices = num_choices(desc);
  Estimate row{Table(1, choices), Table(1, choices, logits.empty() ? kLogitTolerance : 0)};
  std::ranges::copy(logits, row.value[0]);
  if (logits.empty()) row.value = test::expected_logits(token, router.matrix, router.logit_bias).value;
  const shunt_route_desc rule{.num_experts = choices,
                              .top_k = desc.top_k,
                              .scoring = desc.scoring,
                              .renormalize = desc.renormalize,
                              .num_groups = desc.num_groups,
                              .top_groups = desc.top_groups,
                              .routed_scale = desc.routed_scale,
                              .group_ranking = desc.group_ranking};
  return test::route_token(row, rule, router.choice_bias);
}

ExpertMap ExpertMap::identity(int experts) {
  ExpertMap map{std::vector<int32_t>(experts)};
  std::iota(map.slot_experts.begin(), map.slot_experts.end(), 0);
  return map;
}

ExpertMap ExpertMap::balanced(const std::vector<int64_t>& load, int replicas, int num_ranks) {
  const std::vector<int> counts = count_slots(load, replicas, num_ranks);
  const int experts = static_cast<int>(load.size());
  std::vector<float> slot_load(experts);
  for (int expert = 0; expert < experts; ++expert) {
    slot_load[expert] = static_cast<float>(load[expert]) / static_cast<float>(counts[expert]);
  }

  struct Bin {
    Range free;
    float load = 0;
    int last_expert = -1;
  };
  std::vector<Bin> ranks(num_ranks);
  for (int rank = 0; rank < num_ranks; ++rank) ranks[rank].free = share_of(experts + replicas, rank, num_ranks);

  // The heaviest experts go first. Each slot goes to the lightest rank with room, preferring one without this expert.
  ExpertMap map{.slot_experts = std::vector<int32_t>(experts + replicas), .max_replicas = std::ranges::max(counts)};
  map.slots.assign(load.size() * map.max_replicas, -1);
  for (const int expert : best_experts(slot_load, experts)) {
    for (int replica = 0; replica < counts[expert]; ++replica) {
      Bin& bin = *std::ranges::min_element(ranks, {}, [&](const Bin& rank) {
        return std::tuple(rank.free.count == 0, rank.last_expert == expert, rank.load);
      });
      map.slot_experts[bin.free.first] = expert;
      map.slots[expert * map.max_replicas + replica] = static_cast<int32_t>(bin.free.first);
      bin = {{bin.free.first + 1, bin.free.count - 1}, bin.load + slot_load[expert], expert};
    }
  }
  return map;
}

std::span<const int32_t> ExpertMap::experts_on(int rank, int num_ranks) const {
  const Range own = share_of(std::ssize(slot_experts), rank, num_ranks);
  return std::span(slot_experts).subspan(own.first, own.count);
}

int64_t ExpertMap::rows_on(int rank, int num_ranks, const std::vector<int64_t>& load) const {
  double rows = 0;
  for (const int32_t expert : experts_on(rank, num_ranks)) {
    rows += static_cast<double>(load[expert]) / static_cast<double>(std::ranges::count(slot_experts, expert));
  }
  return std::llround(rows);
}

}  // namespace shunt::cli
