#include "dispatch/exchange.h"

#include <algorithm>
#include <cmath>

#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr float kTensorScale = 0.021F;

ExchangeCase completed(ExchangeCase param) {
  if (param.max_tokens == 0) param.max_tokens = std::max<int64_t>(std::ranges::max(param.tokens), 1);
  return param;
}

int32_t slot_count(const ExchangeCase& param) { return param.num_slots > 0 ? param.num_slots : param.num_experts; }

int64_t row_capacity(const ExchangeCase& param) {
  return param.receive_capacity > 0 ? param.receive_capacity
                                    : std::ssize(param.tokens) * param.max_tokens * param.top_k;
}

}  // namespace

Exchange::Exchange(shunt_backend backend, const ExchangeCase& given, const RankOptions& options)
    : param(completed(given)), ranks(backend, static_cast<int>(given.tokens.size()), options) {
  const auto dispatch = sized<shunt_dispatch_desc>({.max_tokens = param.max_tokens,
                                                    .hidden = param.hidden,
                                                    .receive_capacity = param.receive_capacity,
                                                    .num_experts = param.num_experts,
                                                    .top_k = param.top_k,
                                                    .num_slots = param.num_slots,
                                                    .max_replicas = param.max_replicas,
                                                    .dtype = param.dtype,
                                                    .format = param.format,
                                                    .role_split = param.role_split,
                                                    .block_size = param.block_size,
                                                    .n_trips = param.n_trips});
  const auto combine = sized<shunt_combine_desc>({.max_tokens = param.max_tokens,
                                                  .hidden = param.hidden,
                                                  .receive_capacity = param.receive_capacity,
                                                  .num_slots = slot_count(param),
                                                  .top_k = param.top_k,
                                                  .row_dtype = param.row_dtype,
                                                  .dtype = param.dtype});
  for (const Rank& rank : ranks) {
    workspaces.emplace_back(rank,
                            dispatch_plans.emplace_back(rank, shunt_dispatch_plan, dispatch).sizes().workspace_bytes);
    combine_plans.emplace_back(rank, shunt_combine_plan, combine);
    loads.emplace_back(rank, std::vector<int64_t>(param.num_experts));
  }
  ranks.connect();
}

std::vector<Ids> Exchange::random_ids(Random& random) const {
  std::vector<Ids> ids;
  ids.reserve(param.tokens.size());
  for (const int64_t tokens : param.tokens)
    ids.push_back(test::random_ids(random, tokens, param.top_k, param.num_experts));
  return ids;
}

void Exchange::finish(shunt_status status, std::string_view fragment) const {
  for (int rank = 0; rank < ranks.size(); ++rank) {
    EXPECT_STATUS(dispatch_plans[rank].finish(), status, fragment) << "rank " << rank;
    EXPECT_OK(combine_plans[rank].finish()) << "rank " << rank;
  }
}

Step::Step(const Exchange& exchange, Random& random, const std::vector<Ids>& ids,
           const std::vector<int32_t>& expert_map)
    : exchange_(exchange), param_(exchange.param), expert_map_(expert_map) {
  const int64_t capacity = row_capacity(param_);
  for (const Rank& rank : exchange.ranks) {
    const Ids& own = ids[rank.index()];
    const int64_t count = std::ssize(own) / param_.top_k;
    const Table tokens = random.table(count, param_.hidden, param_.dtype);
    Table weights = random.table(count, param_.top_k, SHUNT_DTYPE_F32);
    for (size_t at = 0; at < own.size(); ++at) {
      if (slots_of(own[at]).empty()) weights.values[at] = NAN;
    }
    const int32_t first = first_slot(rank.index());
    const int32_t end = first_slot(rank.index() + 1);
    int64_t most_rows = 0;
    for (const Ids& sent : ids) {
      most_rows += std::ranges::count_if(sent, [&](int32_t id) {
        return std::ranges::any_of(slots_of(id), [&](int32_t slot) { return slot >= first && slot < end; });
      });
    }
    const Table results = random.table(std::min(most_rows, capacity), param_.hidden, param_.row_dtype);
    sides_.push_back({.ids = own,
                      .tokens = tokens,
                      .weights = weights,
                      .results = results,
                      .device_ids = {rank, own},
                      .expert_map = {rank, expert_map},
                      .input = {rank, tokens, param_.dtype, param_.gap},
                      .rows = {rank, param_.format, capacity, param_.hidden, param_.layout,
                               param_.format == SHUNT_FORMAT_NVFP4 ? kTensorScale : 1.0F},
                      .offsets = {rank, (end - first + 1) * sizeof(int32_t)},
                      .origins = {rank, capacity * 3 * sizeof(int32_t)},
                      .routes = {rank, own.size() * sizeof(int32_t)},
                      .device_weights = {rank, weights, SHUNT_DTYPE_F32},
                      .device_results = {rank, capacity, param_.hidden, param_.row_dtype, param_.gap},
                      .output = {rank, count, param_.hidden, param_.dtype, param_.gap}});
    sides_.back().device_results.write(results);
  }
}

void Step::dispatch(int rank, shunt_phase phase) const {
  const Side& side = sides_[rank];
  const auto args = sized<shunt_dispatch_args>({.num_tokens = side.tokens.rows,
                                                .input = side.input.data(),
                                                .input_stride = side.input.stride(),
                                                .ids = side.device_ids.data<int32_t>(),
                                                .expert_map = side.expert_map.data<int32_t>(),
                                                .expert_load = exchange_.loads[rank].data<int64_t>(),
                                                .rows = &side.rows.view(),
                                                .offsets = side.offsets.data<int32_t>(),
                                                .origins = side.origins.data<int32_t>(),
                                                .routes = side.routes.data<int32_t>(),
                                                .phase = phase});
  const DeviceArray& workspace = exchange_.workspaces[rank];
  REQUIRE_OK(shunt_dispatch_execute(exchange_.dispatch_plans[rank].get(), &args, workspace.data(), workspace.size(),
                                    exchange_.ranks[rank].stream()));
}

void Step::combine(int rank, shunt_phase phase) const {
  const Side& side = sides_[rank];
  const auto args = sized<shunt_combine_args>({.num_tokens = side.tokens.rows,
                                               .rows = side.device_results.data(),
                                               .row_stride = side.device_results.stride(),
                                               .offsets = side.offsets.data<int32_t>(),
                                               .origins = side.origins.data<int32_t>(),
                                               .routes = side.routes.data<int32_t>(),
                                               .weights = side.device_weights.array().data<float>(),
                                               .output = side.output.data(),
                                               .output_stride = side.output.stride(),
                                               .phase = phase});
  REQUIRE_OK(shunt_combine_execute(exchange_.combine_plans[rank].get(), &args, exchange_.ranks[rank].stream()));
}

void Step::queue() const {
  for (int rank = 0; rank < exchange_.ranks.size(); ++rank) {
    dispatch(rank);
    combine(rank);
  }
}

std::vector<int32_t> Step::slots_of(int32_t id) const {
  if (id < 0 || id >= param_.num_experts) return {};
  if (expert_map_.empty()) return {id};
  const auto row = expert_map_.begin() + int64_t{id} * param_.max_replicas;
  std::vector<int32_t> slots(row, row + param_.max_replicas);
  std::erase_if(slots, [&](int32_t slot) { return slot < 0 || slot >= slot_count(param_); });
  return slots;
}

int32_t Step::first_slot(int rank) const {
  return static_cast<int32_t>(part_start(slot_count(param_), exchange_.ranks.size(), rank));
}

std::vector<Step::Choice> Step::delivered() const {
  std::vector<Choice> choices;
  for (int rank = 0; rank < exchange_.ranks.size(); ++rank) {
    const std::vector<int32_t> starts = offsets(rank);
    const std::vector<int32_t> origins = sides_[rank].origins.read<int32_t>();
    for (int32_t slot = 0; slot + 1 < std::ssize(starts); ++slot) {
      for (int64_t row = std::max(starts[slot], 0); row < starts[slot + 1] && row < row_capacity(param_); ++row) {
        choices.push_back({first_slot(rank) + slot, origins[3 * row], origins[3 * row + 1], origins[3 * row + 2]});
      }
    }
  }
  std::ranges::sort(choices);
  return choices;
}

// Any replica of an expert may serve a choice: the one that did, or else its first.
std::vector<Step::Choice> Step::expected_rows(int rank) const {
  const std::vector<Choice> served = expert_map_.empty() ? std::vector<Choice>() : delivered();
  std::vector<Choice> choices;
  for (int32_t source = 0; source < std::ssize(sides_); ++source) {
    for (int32_t at = 0; at < std::ssize(sides_[source].ids); ++at) {
      const std::vector<int32_t> slots = slots_of(sides_[source].ids[at]);
      if (slots.empty()) continue;
      Choice choice{slots[0], source, at / param_.top_k, at % param_.top_k};
      for (const int32_t slot : slots) {
        if (std::ranges::binary_search(served, Choice{slot, source, choice.token, choice.position})) choice.slot = slot;
      }
      if (choice.slot >= first_slot(rank) && choice.slot < first_slot(rank + 1)) choices.push_back(choice);
    }
  }
  std::ranges::sort(choices);
  return choices;
}

void Step::check_dispatch() const {
  for (int rank = 0; rank < exchange_.ranks.size(); ++rank) {
    SCOPED_TRACE("rank " + std::to_string(rank));
    const std::vector<Choice> choices = expected_rows(rank);
    std::vector<int32_t> starts;
    for (int32_t slot = first_slot(rank); slot <= first_slot(rank + 1); ++slot) {
      starts.push_back(
          static_cast<int32_t>(std::ranges::lower_bound(choices, slot, {}, &Choice::slot) - choices.begin()));
    }
    std::vector<int32_t> origins;
    Table values(std::ssize(choices), param_.hidden);
    for (const Choice& choice : choices) {
      std::copy_n(sides_[choice.rank].tokens[choice.token], param_.hidden, values[std::ssize(origins) / 3]);
      origins.insert(origins.end(), {choice.rank, choice.token, choice.position});
    }
    origins.resize(3 * row_capacity(param_), -1);
    EXPECT_TRUE(is_equal(offsets(rank), starts)) << "offsets";
    EXPECT_TRUE(is_equal(sides_[rank].origins.read<int32_t>(), origins, 3)) << "origins";
    EXPECT_TRUE(encodes(sides_[rank].rows.read(values.rows), values));
  }
}

// Each of the top_k steps rounds to F32 a sum no larger than that of the terms' magnitudes. Then the output rounds
// once.
void Step::check_combine() const {
  std::vector<Table> sums;
  sums.reserve(sides_.size());
  for (const Side& side : sides_) sums.emplace_back(side.tokens.rows, param_.hidden);
  std::vector<Table> tolerances = sums;
  // Across hosts each host's sum is rounded too, by at most half a step of its terms' magnitudes.
  const bool spans_hosts = exchange_.ranks[0].host_of(exchange_.ranks.size() - 1) > 0;
  const FloatType crossing = type_of(param_.row_dtype == SHUNT_DTYPE_F32 ? SHUNT_DTYPE_F32 : param_.dtype);
  const double relative_error = param_.top_k * 0x1p-24 + (spans_hosts ? crossing.rounding_error(1.0) : 0.0);
  for (int rank = 0; rank < exchange_.ranks.size(); ++rank) {
    int64_t row = 0;
    for (const Choice& choice : expected_rows(rank)) {
      const double weight = sides_[choice.rank].weights[choice.token][choice.position];
      for (int64_t column = 0; column < param_.hidden; ++column) {
        const double term = weight * sides_[rank].results[row][column];
        sums[choice.rank][choice.token][column] += term;
        tolerances[choice.rank][choice.token][column] += std::abs(term) * relative_error;
      }
      ++row;
    }
  }
  for (int rank = 0; rank < exchange_.ranks.size(); ++rank) {
    for (size_t at = 0; at < sums[rank].values.size(); ++at) {
      double& tolerance = tolerances[rank].values[at];
      tolerance += type_of(param_.dtype).rounding_error(std::abs(sums[rank].values[at]) + tolerance);
    }
    EXPECT_TRUE(is_close(sides_[rank].output.read(), sums[rank], tolerances[rank])) << "the output of rank " << rank;
  }
}

}  // namespace shunt::test
