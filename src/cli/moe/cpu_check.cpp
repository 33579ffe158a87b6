#include "moe/cpu_check.h"

#include <algorithm>
#include <cmath>

#include "support/errors.h"

namespace shunt::cli {
namespace {

// The backends round at the same places but sum in different orders, so a value near a tie may round either way. That
// moves it by 0.8% in BF16 and by up to 12% in FP8. The `reduce` mode also rounds once for each expert.
constexpr double kBf16Tolerance = 0.02;
constexpr double kQuantizedTolerance = 0.1;

shunt_moe_desc for_one_rank(shunt_moe_desc desc, int64_t max_tokens) {
  desc.max_tokens = max_tokens;
  desc.combine = SHUNT_COMBINE_ORDERED;
  desc.token_mode = SHUNT_TOKENS_SHARDED;
  desc.role_split = SHUNT_TOGGLE_AUTO;
  return desc;
}

}  // namespace

CpuCheck::CpuCheck(const LayerSource& source, const shunt_moe_desc& desc, int64_t most_tokens)
    : desc_(for_one_rank(desc, most_tokens)),
      team_({.backend = SHUNT_BACKEND_CPU}, 1, std::nullopt),
      job_(source.start(team_, desc_, ExpertMap::identity(desc.num_experts))) {}

CpuCheck::Result CpuCheck::check_output(const Table& input, const RouterInputs& router,
                                        const std::vector<float>& logits, const Table& output) {
  const std::vector<int64_t> tokens = sample(input.rows, desc_.max_tokens);
  Table sampled(0, desc_.hidden);
  RouterInputs sampled_router{.states = Table(0, desc_.hidden)};
  Routing routing;
  for (const int64_t token : tokens) {
    sampled.append(input.slice(token, 1));
    if (router.states.rows > 0) sampled_router.states.append(router.states.slice(token, 1));
    if (!router.token_ids.empty()) sampled_router.token_ids.push_back(router.token_ids[token]);
    std::ranges::copy(logits_of(logits, token, num_choices(desc_)), std::back_inserter(routing.logits));
  }
  job_.set_input(to_bytes(sampled, desc_.dtype), logits.empty() ? std::vector<Routing>() : std::vector{routing},
                 sampled_router);
  const Table expected = job_.run().output;

  const bool is_quantized = Format(desc_.format).activations != SHUNT_FORMAT_BF16 ||
                            Format(shared_format_of(desc_)).activations != SHUNT_FORMAT_BF16;
  const Table& routed_by = router.states.rows > 0 ? sampled_router.states : sampled;
  int64_t excuses = 1 + sampled.rows / 32;  // near ties are rare, and must not hide a layer that is all wrong
  Result result;
  for (int64_t at = 0; at < sampled.rows; ++at) {
    const Table row = expected.slice(at, 1);
    if (!std::ranges::all_of(row.values, [](double value) { return std::isfinite(value); })) continue;
    try {
      const double error = check_row(output.slice(tokens[at], 1), row,
                                     is_quantized ? kQuantizedTolerance : kBf16Tolerance, text("token {}", tokens[at]));
      result = {result.tokens + 1, std::max(result.error, error)};
    } catch (const std::runtime_error&) {
      if (excuses-- == 0 || !is_near_tie(routed_by.slice(at, 1), logits_of(logits, tokens[at], num_choices(desc_))))
        throw;
    }
  }
  return result;
}

// The backends may rightly send such a token to different experts. The host can read a CPU context's weights.
bool CpuCheck::is_near_tie(Table token, std::span<const float> logits) const {
  const shunt_moe_weights& weights = job_.local_weights();
  const shunt_router& loaded = *weights.router;
  if (loaded.id_table != nullptr) return false;
  if (desc_.has_router_norm != 0) {
    token = test::normalised(token, from_bytes(weights.router_norm, 1, desc_.hidden, weights.vector_dtype),
                             desc_.norm_epsilon);
    for (double& value : token.values) value /= std::sqrt(static_cast<double>(desc_.hidden));
  }
  const int choices = num_choices(desc_);
  const auto copy_of = [&](const float* bias) {
    return bias != nullptr ? std::vector<float>(bias, bias + choices) : std::vector<float>();
  };
  const test::Router router{.matrix = from_bytes(loaded.matrix, choices, desc_.hidden, loaded.dtype),
                            .logit_bias = copy_of(loaded.logit_bias),
                            .choice_bias = copy_of(loaded.choice_bias)};
  return !expected_choice(desc_, router, token, logits).has_value();
}

}  // namespace shunt::cli
