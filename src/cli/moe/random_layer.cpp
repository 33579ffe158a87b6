#include "moe/random_layer.h"

#include <algorithm>
#include <array>
#include <deque>

#include "moe/routing.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

// A token's errors, measured in the deviations that the reference predicts, usually have a root mean square near 0.7.
// Limiting it catches a small bias that no single element would show.
constexpr double kMostRmsDeviations = 2;
constexpr int64_t kReferenceBudget = 500'000'000;  // multiplications, which sets how many tokens are sampled
constexpr std::array<int32_t, 1> kOnlyMatrix = {0};

}  // namespace

RandomLayer::Mlp::Mlp(const Model& model, shunt_format format, int64_t width, uint64_t seed)
    : gate(format, width, model.desc.hidden, derive(seed, 0), model.has_biases),
      up(format, width, model.desc.hidden, derive(seed, 1), model.has_biases),
      down(format, model.desc.hidden, width, derive(seed, 2), model.has_biases) {}

RandomLayer::RandomLayer(const Model& model, uint64_t seed)
    : desc_(model.desc),
      router_(SHUNT_FORMAT_BF16, desc_.num_experts, desc_.hidden, derive(seed, 0)),
      routed_(model, desc_.format, desc_.intermediate, derive(seed, 1)) {
  if (desc_.shared_intermediate > 0)
    shared_.emplace(model, shared_format_of(desc_), desc_.shared_intermediate, derive(seed, 2));
}

LayerWeights RandomLayer::upload(const Rank& rank, std::span<const int32_t> experts) const {
  struct Uploaded {
    std::vector<Array> memory;
    std::deque<shunt_weights> matrices;
    shunt_router router;
    shunt_moe_weights weights;
  };
  const auto held = std::make_shared<Uploaded>();
  const auto stack = [&](const RandomWeights& matrices, std::span<const int32_t> ids) -> const shunt_weights* {
    return ids.empty() ? nullptr : &held->matrices.emplace_back(matrices.upload(rank, ids, held->memory));
  };
  held->router = sized<shunt_router>({.matrix = stack(router_, kOnlyMatrix)->data});
  held->weights = sized<shunt_moe_weights>({.gate = has_gate(desc_) ? stack(routed_.gate, experts) : nullptr,
                                            .up = stack(routed_.up, experts),
                                            .down = stack(routed_.down, experts),
                                            .router = &held->router});
  if (shared_) {
    held->weights.shared_gate = has_gate(desc_) ? stack(shared_->gate, kOnlyMatrix) : nullptr;
    held->weights.shared_up = stack(shared_->up, kOnlyMatrix);
    held->weights.shared_down = stack(shared_->down, kOnlyMatrix);
  }
  return {held, &held->weights};
}

double RandomLayer::check_output(const Table& input, const std::vector<float>& logits, const Table& output,
                                 bool spans_hosts) const {
  check_finite(output);
  const test::Router router{.matrix = logits.empty() ? router_.projection(0).matrix.decode() : Table()};
  const int64_t cost = 3 * desc_.hidden * (desc_.top_k * desc_.intermediate + desc_.shared_intermediate);
  std::vector<int64_t> tokens;
  Table sampled(0, desc_.hidden);
  test::Ids ids;
  Table weights(0, desc_.top_k);
  for (const int64_t token : sample(input.rows, std::clamp<int64_t>(kReferenceBudget / cost, 3, 16))) {
    const Table row = input.slice(token, 1);
    const auto choice = expected_choice(desc_, router, row, logits_of(logits, token, desc_.num_experts));
    if (!choice) continue;
    tokens.push_back(token);
    sampled.append(row);
    ids.insert(ids.end(), choice->ids.begin(), choice->ids.end());
    weights.append(choice->weights.value);
  }

  // In the replicated mode the tool adds up partial sums that each rank has rounded, as scattering does. So do hosts.
  shunt_moe_desc desc = desc_;
  if (desc.token_mode == SHUNT_TOKENS_REPLICATED || spans_hosts) desc.token_mode = SHUNT_TOKENS_REPLICATED_SCATTER;
  const test::Expert shared = shared_ ? shared_->expert(0) : test::Expert();
  const auto routed = [&](int32_t id) { return routed_.expert(id); };
  const Estimate all = test::moe_terms(desc, routed, shared_ ? &shared : nullptr, sampled, ids, weights).sum(desc);

  double largest = 0;
  for (int64_t at = 0; at < sampled.rows; ++at) {
    const Table got = output.slice(tokens[at], 1);
    const Estimate expected{all.value.slice(at, 1), all.tolerance.slice(at, 1)};
    check_elements(got, expected, text("token {}", tokens[at]));
    const double error = relative_error(got, expected.value);
    if (test::rms_deviations(got, expected) > kMostRmsDeviations) {
      fail("wrong result: token {} is off by {:.3g} of its norm, which rounding cannot explain", tokens[at], error);
    }
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace shunt::cli
