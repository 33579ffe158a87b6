#include "moe/exchange.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/errors.h"

namespace shunt::cli {
namespace {

constexpr int64_t kSamples = 16;              // rows and tokens of each rank
constexpr double kRoundingTolerance = 0.004;  // of one rounding to BF16

// The result is exact, except that a value very near a tie may take either code.
Estimate quantized(const Table& token, shunt_format format) {
  Estimate result{test::quantize(token, format, 1, test::Lean::kDown).decode(),
                  test::quantize(token, format, 1, test::Lean::kUp).decode()};
  for (int64_t at = 0; at < token.columns; ++at) {
    result.tolerance[0][at] = std::abs(result.tolerance[0][at] - result.value[0][at]);
  }
  return result;
}

}  // namespace

PerRank<Arrivals> expected_arrivals(const Routing& routing, int top_k, int num_ranks) {
  const int64_t tokens = std::ssize(routing.ids) / top_k;
  std::vector<std::vector<std::array<int32_t, 4>>> by_expert(routing.load.size());
  for (int rank = 0; rank < num_ranks; ++rank) {
    const Range own = share_of(tokens, rank, num_ranks);
    for (int32_t at = 0; at < own.count * top_k; ++at) {
      const auto choice = static_cast<int32_t>(own.first * top_k + at);
      by_expert[routing.ids[choice]].push_back({rank, at / top_k, at % top_k, choice});
    }
  }
  PerRank<Arrivals> all(num_ranks, {.offsets = {0}});
  for (int rank = 0; rank < num_ranks; ++rank) {
    const Range experts = share_of(std::ssize(by_expert), rank, num_ranks);
    for (int64_t expert = experts.first; expert < experts.end(); ++expert) {
      for (const auto& row : by_expert[expert]) {
        all[rank].origins.insert(all[rank].origins.end(), row.begin(), row.begin() + 3);
        all[rank].choices.push_back(row[3]);
      }
      all[rank].offsets.push_back(static_cast<int32_t>(all[rank].choices.size()));
    }
  }
  return all;
}

Exchange::Exchange(const Rank& rank, int num_ranks, const shunt_dispatch_desc& desc, const ExchangeData& data,
                   bool halves)
    : rank_(rank), num_ranks_(num_ranks), desc_(desc), data_(data), format_(desc.format) {
  phases_ = halves ? std::vector<shunt_phase>{SHUNT_PHASE_SEND, SHUNT_PHASE_RECEIVE}
                   : std::vector<shunt_phase>{SHUNT_PHASE_BOTH};
  const auto answer = sized<shunt_combine_desc>({.max_tokens = desc.max_tokens,
                                                 .hidden = desc.hidden,
                                                 .num_slots = desc.num_experts,
                                                 .top_k = desc.top_k,
                                                 .row_dtype = desc.dtype,
                                                 .dtype = desc.dtype});
  dispatch_ = Plan(shunt_dispatch_plan, rank.context(), rank.mesh(), &desc);
  combine_ = Plan(shunt_combine_plan, rank.context(), rank.mesh(), &answer);
  workspace_ = rank.workspace_for(dispatch_);

  const int64_t choices = desc.max_tokens * desc.top_k;
  const int64_t capacity = num_ranks * choices;
  codes_ = rank.allocate(capacity * format_.code_bytes(desc.hidden));
  scales_ = rank.allocate(capacity * format_.scale_row_bytes(desc.hidden));
  results_ = rank.allocate(capacity * row_bytes());
  offsets_ = rank.allocate((desc.num_experts + 1) * sizeof(int32_t));
  origins_ = rank.allocate(capacity * 3 * sizeof(int32_t));
  routes_ = rank.allocate(choices * sizeof(int32_t));
  weights_ = rank.allocate(choices * sizeof(float));
  input_ = rank.allocate(desc.max_tokens * row_bytes());
  output_ = rank.allocate(desc.max_tokens * row_bytes());
  data.results.fill(rank, results_, rank.index());
}

void Exchange::prepare(int64_t tokens, const std::vector<Routing>& routings) {
  own_ = share_of(tokens, rank_.index(), num_ranks_);
  data_.tokens.fill(rank_, input_, 0, own_.first * desc_.hidden);
  data_.weights.fill(rank_, weights_, 0, own_.first * desc_.top_k);
  ids_.clear();
  for (const Routing& routing : routings) ids_.push_back(rank_.upload(rows_of(routing.ids, own_, desc_.top_k)));
  for (const Array* array : {&codes_, &scales_, &offsets_, &origins_, &output_}) rank_.poison(*array);
}

void Exchange::queue_dispatch(int call) const {
  const auto rows = sized<shunt_rows>({.data = codes_.data(), .scales = scales_.data()});
  for (const shunt_phase phase : phases_) {
    const auto args = sized<shunt_dispatch_args>({.num_tokens = own_.count,
                                                  .input = input_.data(),
                                                  .ids = ids_[call % ids_.size()].data<int32_t>(),
                                                  .rows = &rows,
                                                  .offsets = offsets_.data<int32_t>(),
                                                  .origins = origins_.data<int32_t>(),
                                                  .routes = routes_.data<int32_t>(),
                                                  .phase = phase});
    check(shunt_dispatch_execute(dispatch_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream()));
  }
}

void Exchange::queue_combine() const {
  for (const shunt_phase phase : phases_) {
    const auto args = sized<shunt_combine_args>({.num_tokens = own_.count,
                                                 .rows = results_.data(),
                                                 .offsets = offsets_.data<int32_t>(),
                                                 .origins = origins_.data<int32_t>(),
                                                 .routes = routes_.data<int32_t>(),
                                                 .weights = weights_.data<float>(),
                                                 .output = output_.data(),
                                                 .phase = phase});
    check(shunt_combine_execute(combine_.get(), &args, rank_.stream()));
  }
}

void Exchange::finish() const {
  rank_.finish(dispatch_);
  rank_.finish(combine_);
}

double Exchange::check_dispatch(const Arrivals& expected) const {
  if (rank_.download<int32_t>(offsets_, {0, std::ssize(expected.offsets)}) != expected.offsets ||
      rank_.download<int32_t>(origins_, {0, std::ssize(expected.origins)}) != expected.origins) {
    fail("wrong result: the offsets or origins on rank {} are not the routing's", rank_.index());
  }
  double largest = 0;
  for (const int64_t row : sample(std::ssize(expected.choices), kSamples)) {
    Encoded encoded(desc_.format, 1, desc_.hidden);
    rank_.copy(encoded.codes.data(), codes_.data() + row * format_.code_bytes(desc_.hidden), encoded.codes.size());
    rank_.copy_now(encoded.scales.data(), scales_.data() + row * format_.scale_row_bytes(desc_.hidden),
                   encoded.scales.size());
    const Table got = encoded.decode();
    const Table token = data_.tokens.row(0, {expected.choices[row] / desc_.top_k * desc_.hidden, desc_.hidden});
    check_elements(got, quantized(token, desc_.format), text("row {} on rank {}", row, rank_.index()));
    largest = std::max(largest, relative_error(got, token));
  }
  return largest;
}

void Exchange::check_combine(const PerRank<Arrivals>& arrivals) const {
  for (const int64_t token : sample(own_.count, kSamples)) {
    Table sum(1, desc_.hidden);
    for (int holder = 0; holder < num_ranks_; ++holder) {
      for (int64_t row = 0; row < std::ssize(arrivals[holder].choices); ++row) {
        const int64_t choice = arrivals[holder].choices[row];
        if (choice / desc_.top_k != own_.first + token) continue;
        const double weight = data_.weights.row(0, {choice, 1})[0][0];
        const Table result = data_.results.row(holder, {row * desc_.hidden, desc_.hidden});
        for (int64_t at = 0; at < desc_.hidden; ++at) sum[0][at] += weight * result[0][at];
      }
    }
    const Table got = decode(rank_.download(output_, {token * row_bytes(), row_bytes()}), desc_.hidden, desc_.dtype);
    const int roundings = rank_.host_of(num_ranks_ - 1) > 0 ? 2 : 1;  // across hosts, each host's sum is rounded too
    check_row(got, sum, roundings * kRoundingTolerance, text("combined token {}", own_.first + token));
  }
}

}  // namespace shunt::cli
