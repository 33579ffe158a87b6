// The input is quantised here as the layer must. Every later rounding is left out, and its variance carried instead:
// gate and up to BF16, the activation to BF16 or to FP8, each expert's row to BF16, and the sum to the output's type.
#include "reference/moe.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shunt::test {
namespace {

double square(double value) { return value * value; }

// A rounding error is uniform within half a step.
double rounding_variance(const FloatType& type, double value, double scale = 1.0) {
  return square(std::max(std::abs(value) * type.rounding_error(1.0), type.rounding_error(0.0) * scale)) / 3;
}

double activate(const shunt_moe_desc& desc, double gate, double up) {
  const double default_limit = desc.activation == SHUNT_ACTIVATION_GPT_OSS ? 7.0 : INFINITY;
  const double limit = desc.activation_limit != 0 ? desc.activation_limit : default_limit;
  gate = std::min(gate, limit);
  up = std::clamp(up, -limit, limit);
  switch (desc.activation) {
    case SHUNT_ACTIVATION_GEGLU: return gate * (1 + std::erf(gate / std::numbers::sqrt2)) / 2 * up;
    case SHUNT_ACTIVATION_GEGLU_TANH:
      return gate * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate))) / 2 * up;
    case SHUNT_ACTIVATION_GPT_OSS: return gate / (1 + std::exp(-1.702 * gate)) * (up + 1);
    default: return gate / (1 + std::exp(-gate)) * up;
  }
}

// A code near a tie may go either way. Summing counts as noise on the terms: 2^-8 of each on the FP8 tensor cores, and
// 2^-14 in F32.
Noisy quantized_input(const Table& tokens, shunt_format format) {
  Noisy input{quantize(tokens, format, 1.0F, Lean::kDown).decode(), quantize(tokens, format, 1.0F, Lean::kUp).decode()};
  const double sum_noise = format == SHUNT_FORMAT_FP8 ? 0x1p-8 : 0x1p-14;
  for (size_t at = 0; at < tokens.values.size(); ++at) {
    const double value = input.value.values[at];
    input.variance.values[at] = square(input.variance.values[at] - value) + square(value * sum_noise);
  }
  return input;
}

Noisy activations(const shunt_moe_desc& desc, const Noisy& gate, const Noisy& up) {
  Noisy result = gate;
  for (size_t at = 0; at < gate.value.values.size(); ++at) {
    const double g = gate.value.values[at];
    const double u = up.value.values[at];
    const double dg = std::sqrt(gate.variance.values[at] + rounding_variance(kBf16, g));
    const double du = std::sqrt(up.variance.values[at] + rounding_variance(kBf16, u));
    const double value = activate(desc, g, u);
    const auto change = [&](double by_g, double by_u) {
      return std::max(square(activate(desc, g + by_g, u + by_u) - value),
                      square(activate(desc, g - by_g, u - by_u) - value));
    };
    result.value.values[at] = value;
    // The last term stands for the parts of a split K, which are rounded before they are summed.
    result.variance.values[at] = change(dg, 0) + change(0, du) + rounding_variance(kBf16, value);
  }
  const Encoded encoded = quantize(result.value, activation_format(desc.format));
  for (int64_t row = 0; row < result.value.rows; ++row) {
    for (int64_t column = 0; column < result.value.columns; ++column) {
      const double scale = encoded.scale(row, column / encoded.block());
      result.variance[row][column] += rounding_variance(code_type(encoded.format), result.value[row][column], scale);
    }
  }
  return result;
}

Noisy run_expert(const shunt_moe_desc& desc, const Expert& expert, const Noisy& input) {
  return multiply(activations(desc, multiply(input, expert.gate), multiply(input, expert.up)), expert.down);
}

Noisy gather(const Noisy& input, const std::vector<int64_t>& tokens) {
  const Table shape(std::ssize(tokens), input.value.columns);
  Noisy rows{shape, shape};
  for (int64_t row = 0; row < shape.rows; ++row) {
    std::copy_n(input.value[tokens[row]], shape.columns, rows.value[row]);
    std::copy_n(input.variance[tokens[row]], shape.columns, rows.variance[row]);
  }
  return rows;
}

void add_term(MoeTerms& terms, int64_t token, double weight, const Noisy& rows, int64_t row) {
  for (int64_t column = 0; column < rows.value.columns; ++column) {
    const double term = weight * rows.value[row][column];
    (term < 0 ? terms.losses : terms.gains)[token][column] += std::abs(term);
    terms.variance[token][column] += square(weight) * rows.variance[row][column] + rounding_variance(kBf16, term);
  }
}

}  // namespace

// Unless the sum is ordered and formed in one place, each term may be rounded into a partial sum, and those may be as
// large as all terms of one sign together.
Estimate MoeTerms::sum(const shunt_moe_desc& desc) const {
  const bool rounds_once = desc.combine == SHUNT_COMBINE_ORDERED && desc.token_mode != SHUNT_TOKENS_REPLICATED_SCATTER;
  const FloatType type = type_of(desc.dtype);
  Estimate result{gains, variance};
  for (size_t at = 0; at < gains.values.size(); ++at) {
    const double value = gains.values[at] - losses.values[at];
    const double largest = std::max(gains.values[at], losses.values[at]);
    const double partial_sums = rounds_once ? 0.0 : desc.top_k * rounding_variance(type, largest);
    result.value.values[at] = value;
    result.tolerance.values[at] =
        kMoeDeviations * std::sqrt(variance.values[at] + partial_sums + rounding_variance(type, value));
  }
  return result;
}

Expert random_expert(Random& random, shunt_format format, int64_t hidden, int64_t intermediate, bool has_bias) {
  return {random_projection(random, format, intermediate, hidden, has_bias),
          random_projection(random, format, intermediate, hidden, has_bias),
          random_projection(random, format, hidden, intermediate, has_bias)};
}

MoeTerms moe_terms(const shunt_moe_desc& desc, const ExpertSource& experts, const Expert* shared, const Table& tokens,
                   const std::vector<int32_t>& ids, const Table& weights) {
  struct Work {
    std::vector<int64_t> tokens;
    std::vector<double> weights;
    Noisy rows;
  };
  std::vector<Work> work(desc.num_experts + 1);  // the last is the shared experts'
  for (int64_t choice = 0; choice < std::ssize(ids); ++choice) {
    if (ids[choice] < 0 || ids[choice] >= desc.num_experts) continue;
    work[ids[choice]].tokens.push_back(choice / desc.top_k);
    work[ids[choice]].weights.push_back(weights.values[choice]);
  }
  for (int64_t token = 0; shared != nullptr && token < tokens.rows; ++token) {
    work.back().tokens.push_back(token);
    work.back().weights.push_back(1.0);
  }

  const Noisy input = quantized_input(tokens, activation_format(desc.format));
  parallel_for(std::ssize(work), [&](int64_t id) {
    if (work[id].tokens.empty()) return;
    const Noisy rows = gather(input, work[id].tokens);
    work[id].rows = id < desc.num_experts ? run_expert(desc, experts(static_cast<int32_t>(id)), rows)
                                          : run_expert(desc, *shared, rows);
  });
  const Table zeros(tokens.rows, desc.hidden);
  MoeTerms terms{zeros, zeros, zeros};
  for (const Work& done : work) {
    for (int64_t row = 0; row < std::ssize(done.tokens); ++row) {
      add_term(terms, done.tokens[row], done.weights[row], done.rows, row);
    }
  }
  return terms;
}

double rms_deviations(const Table& got, const Estimate& expected) {
  double sum = 0;
  for (size_t at = 0; at < got.values.size(); ++at) {
    sum += square((got.values[at] - expected.value.values[at]) / expected.tolerance.values[at]);
  }
  return kMoeDeviations * std::sqrt(sum / std::max<double>(got.values.size(), 1));
}

}  // namespace shunt::test
