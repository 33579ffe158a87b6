#include "mesh/round_trip.h"

#include "support/compare.h"
#include "support/random.h"

namespace shunt::test {
namespace {

constexpr int64_t kTokens = 24;
constexpr int64_t kHidden = 256;

std::vector<int32_t> all_experts(int num_ranks) {
  std::vector<int32_t> ids(kTokens * num_ranks);
  for (size_t at = 0; at < ids.size(); ++at) ids[at] = static_cast<int32_t>(at % num_ranks);
  return ids;
}

}  // namespace

RoundTrip::RoundTrip(const Rank& rank, const RoundTripCase& param)
    : rank_(rank),
      combines_(param.combines),
      dispatch_(rank, shunt_dispatch_plan,
                sized<shunt_dispatch_desc>(
                    {.max_tokens = kTokens, .hidden = kHidden, .num_experts = rank.count(), .top_k = rank.count()})),
      combine_(rank, shunt_combine_plan,
               sized<shunt_combine_desc>(
                   {.max_tokens = kTokens, .hidden = kHidden, .num_slots = rank.count(), .top_k = rank.count()})),
      workspace_(rank, dispatch_.sizes().workspace_bytes),
      tokens_(rank, kTokens, kHidden, SHUNT_DTYPE_BF16),
      ids_(rank, all_experts(rank.count())),
      weights_(rank, std::vector<float>(kTokens * rank.count(), 1.0F)),
      rows_(rank, kTokens * rank.count() * rank.count(), kHidden, SHUNT_DTYPE_BF16),
      offsets_(rank, 2 * sizeof(int32_t)),
      origins_(rank, kTokens * rank.count() * rank.count() * 3 * sizeof(int32_t)),
      routes_(rank, ids_.size()),
      output_(rank, kTokens, kHidden, SHUNT_DTYPE_BF16) {}

// Small integers, whose sums BF16 holds exactly.
Table RoundTrip::tokens_of(int rank) const {
  Random random(1 + round_ * SHUNT_MAX_RANKS + rank);
  Table tokens(kTokens, kHidden);
  for (double& value : tokens.values) value = static_cast<double>(1 + random.below(31));
  return tokens;
}

void RoundTrip::prepare(int round) {
  round_ = round;
  tokens_.write(tokens_of(rank_.index()));
  rows_.array().fill();
  output_.array().fill();
}

shunt_status RoundTrip::try_dispatch() const {
  const auto rows = sized<shunt_rows>({.data = rows_.data()});
  const auto args = sized<shunt_dispatch_args>({.num_tokens = kTokens,
                                                .input = tokens_.data(),
                                                .ids = ids_.data<int32_t>(),
                                                .rows = &rows,
                                                .offsets = offsets_.data<int32_t>(),
                                                .origins = origins_.data<int32_t>(),
                                                .routes = routes_.data<int32_t>()});
  return shunt_dispatch_execute(dispatch_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream());
}

shunt_status RoundTrip::try_combine() const {
  const auto args = sized<shunt_combine_args>({.num_tokens = kTokens,
                                               .rows = rows_.data(),
                                               .offsets = offsets_.data<int32_t>(),
                                               .origins = origins_.data<int32_t>(),
                                               .routes = routes_.data<int32_t>(),
                                               .weights = weights_.data<float>(),
                                               .output = output_.data()});
  return shunt_combine_execute(combine_.get(), &args, rank_.stream());
}

shunt_status RoundTrip::try_queue() const {
  const shunt_status status = try_dispatch();
  return status == SHUNT_OK && combines_ ? try_combine() : status;
}

void RoundTrip::queue_overwrite() const { overwrite(rank_, tokens_.data(), tokens_.array().size()); }

void RoundTrip::check() const {
  SCOPED_TRACE("rank " + std::to_string(rank_.index()));
  for (int source = 0; source < rank_.count(); ++source) {
    EXPECT_TRUE(is_equal(rows_.read(source * kTokens, kTokens), tokens_of(source))) << "the rows from rank " << source;
  }
  if (!combines_) return;
  Table sums = tokens_of(rank_.index());
  for (double& value : sums.values) value *= rank_.count();
  EXPECT_TRUE(is_equal(output_.read(), sums));
}

}  // namespace shunt::test
