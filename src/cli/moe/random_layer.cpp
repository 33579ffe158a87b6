#include "moe/random_layer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <future>
#include <numbers>

#include "moe/routing.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

// The reference has the same weights, and rounds the tokens and the activations as the layer does. A value near a tie
// may still go the other way, which is 0.8% of it in BF16 and up to 12% in FP8; `reduce` rounds once more for each
// expert.
constexpr double kBf16Tolerance = 0.02;
constexpr double kFp8Tolerance = 0.1;
constexpr int64_t kReferenceBudget = 500'000'000;  // multiplications
constexpr std::array<int32_t, 1> kOnlyMatrix = {0};

double activate(const shunt_moe_desc& desc, double gate, double up) {
  const double limit =
      desc.activation_limit == 0 && desc.activation == SHUNT_ACTIVATION_GPT_OSS ? 7 : desc.activation_limit;
  if (limit > 0) {
    gate = std::min(gate, limit);
    up = std::clamp(up, -limit, limit);
  }
  switch (desc.activation) {
    case SHUNT_ACTIVATION_GEGLU: return gate / 2 * (1 + std::erf(gate / std::numbers::sqrt2)) * up;
    case SHUNT_ACTIVATION_GEGLU_TANH:
      return gate / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3)))) * up;
    case SHUNT_ACTIVATION_GPT_OSS: return gate / (1 + std::exp(-1.702 * gate)) * (up + 1);
    default: return gate / (1 + std::exp(-gate)) * up;
  }
}

}  // namespace

RandomLayer::Mlp RandomLayer::make_mlp(const Model& model, int64_t width, uint64_t seed) {
  const shunt_moe_desc& desc = model.desc;
  return {{desc.format, width, desc.hidden, derive(seed, 0), model.has_biases},
          {desc.format, width, desc.hidden, derive(seed, 1), model.has_biases},
          {desc.format, desc.hidden, width, derive(seed, 2), model.has_biases}};
}

RandomLayer::RandomLayer(const Model& model, uint64_t seed)
    : desc_(model.desc),
      router_(SHUNT_FORMAT_BF16, desc_.num_experts, desc_.hidden, derive(seed, 0)),
      routed_(make_mlp(model, desc_.intermediate, derive(seed, 1))) {
  if (desc_.shared_intermediate > 0) shared_ = make_mlp(model, desc_.shared_intermediate, derive(seed, 2));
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
  held->weights = sized<shunt_moe_weights>({.gate = stack(routed_.gate, experts),
                                            .up = stack(routed_.up, experts),
                                            .down = stack(routed_.down, experts),
                                            .router = &held->router});
  if (shared_) {
    held->weights.shared_gate = stack(shared_->gate, kOnlyMatrix);
    held->weights.shared_up = stack(shared_->up, kOnlyMatrix);
    held->weights.shared_down = stack(shared_->down, kOnlyMatrix);
  }
  return {held, &held->weights};
}

void RandomLayer::add_expert(const Mlp& mlp, int expert, double weight, std::span<const float> token,
                             Floats& sum) const {
  const Floats encoded = rounded_row(token, desc_.format);
  Floats inner = rounded_row(mlp.gate.times(expert, encoded), SHUNT_FORMAT_BF16);
  const Floats up = rounded_row(mlp.up.times(expert, encoded), SHUNT_FORMAT_BF16);
  for (size_t at = 0; at < inner.size(); ++at) inner[at] = static_cast<float>(activate(desc_, inner[at], up[at]));
  const Floats down = mlp.down.times(expert, rounded_row(inner, desc_.format));
  for (size_t at = 0; at < sum.size(); ++at) sum[at] += static_cast<float>(weight * down[at]);
}

// Empty if the last choice is so close that rounding may rightly change it.
std::optional<Floats> RandomLayer::compute(std::span<const float> token, std::span<const float> logits) const {
  const int top_k = desc_.top_k;
  std::vector<int32_t> ids = best_experts(logits, std::min(top_k + 1, desc_.num_experts));
  if (std::ssize(ids) > top_k && logits[ids[top_k - 1]] - logits[ids[top_k]] < 1e-4F) return std::nullopt;
  ids.resize(top_k);

  const auto score = [&](int id) { return std::exp(double{logits[id]} - logits[ids[0]]); };
  double total = 0;
  for (const int32_t id : ids) total += score(id);
  Floats sum(desc_.hidden);
  for (const int32_t id : ids) add_expert(routed_, id, score(id) / total, token, sum);
  if (shared_) add_expert(*shared_, 0, 1, token, sum);
  return sum;
}

double RandomLayer::check_output(const Floats& input, const Floats& logits, const Floats& output) const {
  const auto row = [](const Floats& matrix, int64_t index, int64_t width) {
    return std::span(matrix).subspan(index * width, width);
  };
  const int64_t hidden = desc_.hidden;
  if (const auto bad = std::ranges::find_if_not(output, [](float y) { return std::isfinite(y); });
      bad != output.end()) {
    fail("wrong result: token {} holds {}", (bad - output.begin()) / hidden, *bad);
  }
  const int64_t cost = 3 * hidden * (desc_.top_k * desc_.intermediate + desc_.shared_intermediate);
  const double tolerance = desc_.format == SHUNT_FORMAT_FP8 ? kFp8Tolerance : kBf16Tolerance;
  const auto check_token = [&](int64_t token) {
    const std::span<const float> x = row(input, token, hidden);
    const std::optional<Floats> expected =
        logits.empty() ? compute(x, router_.times(0, x)) : compute(x, row(logits, token, desc_.num_experts));
    return expected ? check_row(row(output, token, hidden), *expected, tolerance, text("token {}", token)) : 0.0;
  };
  std::vector<std::future<double>> errors;
  for (const int64_t token : sample(std::ssize(input) / hidden, std::clamp<int64_t>(kReferenceBudget / cost, 3, 16))) {
    errors.push_back(std::async(std::launch::async, check_token, token));
  }
  double largest = 0;
  for (std::future<double>& error : errors) largest = std::max(largest, error.get());
  return largest;
}

}  // namespace shunt::cli
