// The input is quantised here as the layer must. Every later rounding is left out, and its variance carried instead:
// gate and up to BF16, the activation to BF16 or to FP8, each expert's row to BF16, and the sum to the output's type.
// Latent rows are rounded to BF16 and then to the activations' format, on their way in and on their way out.
#include "reference/moe.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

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
  if (desc.activation != SHUNT_ACTIVATION_SWIGLU_CAPPED) gate = std::min(gate, limit);
  up = std::clamp(up, -limit, limit);
  switch (desc.activation) {
    case SHUNT_ACTIVATION_SWIGLU_CAPPED: return std::min(gate / (1 + std::exp(-gate)), limit) * up;
    case SHUNT_ACTIVATION_SITU:
      return desc.gate_bound * std::tanh(gate / desc.gate_bound) / (1 + std::exp(-gate)) * desc.up_bound *
             std::tanh(up / desc.up_bound);
    case SHUNT_ACTIVATION_RELU2: return square(std::max(up, 0.0));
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

// Adds the noise of rounding to BF16, and then to `format`.
Noisy encoded_as(Noisy rows, shunt_format format) {
  const Encoded encoded = quantize(rows.value, format);
  for (int64_t row = 0; row < rows.value.rows; ++row) {
    for (int64_t column = 0; column < rows.value.columns; ++column) {
      const double value = rows.value[row][column];
      const double scale = encoded.scale(row, column / encoded.block());
      rows.variance[row][column] +=
          rounding_variance(kBf16, value) + rounding_variance(code_type(format), value, scale);
    }
  }
  return rows;
}

// The rows that weights in `format` multiply. With W4A8 a small batch stays in BF16, so FP8's rounding counts as noise.
Noisy input_for(const Table& tokens, shunt_format format) {
  if (is_w4a8(format)) return encoded_as(quantized_input(tokens, SHUNT_FORMAT_BF16), SHUNT_FORMAT_FP8);
  return quantized_input(tokens, activation_format(format));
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
    result.variance.values[at] = change(dg, 0) + change(0, du);
  }
  // The rounding to BF16 stands for the parts of a split K, which are rounded before they are summed.
  return encoded_as(std::move(result), activation_format(desc.format));
}

Noisy run_expert(const shunt_moe_desc& desc, const Expert& expert, const Noisy& input) {
  const Noisy up = multiply(input, expert.up);
  const bool has_gate = desc.activation != SHUNT_ACTIVATION_RELU2;
  return multiply(activations(desc, has_gate ? multiply(input, expert.gate) : up, up), expert.down);
}

void scale_row(Noisy& rows, int64_t row, double factor) {
  for (int64_t column = 0; column < rows.value.columns; ++column) {
    rows.value[row][column] *= factor;
    rows.variance[row][column] *= square(factor);
  }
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

MoeTerms no_terms(int64_t tokens, int64_t width) {
  const Table zeros(tokens, width);
  return {zeros, zeros, zeros};
}

// `input` is what the experts multiply, and `rows` the same before it was encoded.
MoeTerms routed_terms(const shunt_moe_desc& desc, const ExpertSource& experts, const Noisy& rows, const Noisy& input,
                      const Ids& ids, const Table& weights) {
  struct Work {
    std::vector<int64_t> tokens;
    std::vector<double> weights;
    Noisy rows;
  };
  std::vector<Work> work(desc.num_experts);
  MoeTerms terms = no_terms(input.value.rows, input.value.columns);
  for (int64_t choice = 0; choice < std::ssize(ids); ++choice) {
    const int64_t token = choice / desc.top_k;
    if (ids[choice] < 0 || ids[choice] >= desc.num_experts + desc.num_identity_experts) continue;
    if (ids[choice] >= desc.num_experts) {
      add_term(terms, token, weights.values[choice], rows, token);
    } else {
      work[ids[choice]].tokens.push_back(token);
      work[ids[choice]].weights.push_back(weights.values[choice]);
    }
  }
  parallel_for(std::ssize(work), [&](int64_t id) {
    Work& own = work[id];
    if (own.tokens.empty()) return;
    Noisy gathered = gather(input, own.tokens);
    for (int64_t row = 0; desc.weighting == SHUNT_WEIGHTING_INPUT && row < std::ssize(own.tokens); ++row) {
      scale_row(gathered, row, std::exchange(own.weights[row], 1.0));
    }
    own.rows = run_expert(desc, experts(static_cast<int32_t>(id)), gathered);
  });
  for (const Work& done : work) {
    for (int64_t row = 0; row < std::ssize(done.tokens); ++row) {
      add_term(terms, done.tokens[row], done.weights[row], done.rows, row);
    }
  }
  return terms;
}

// The error of a row's norm is the mean of many small ones, and is left out.
Noisy normalised_sums(Noisy sums, const Table& weights, double epsilon) {
  const Table before = std::exchange(sums.value, normalised(sums.value, weights, epsilon));
  for (size_t at = 0; at < before.values.size(); ++at) {
    if (before.values[at] != 0) sums.variance.values[at] *= square(sums.value.values[at] / before.values[at]);
  }
  return sums;
}

MoeTerms latent_terms(shunt_moe_desc desc, const ExpertSource& experts, const Table& tokens, const Ids& ids,
                      const Table& weights, const MoeExtras& extras) {
  const shunt_format outer = activation_format(shared_format(desc));
  const Noisy rows = encoded_as(multiply(quantized_input(tokens, outer), extras.latent_in.value()), SHUNT_FORMAT_BF16);
  const shunt_format inner = activation_format(desc.format);
  const MoeTerms terms =
      routed_terms(desc, experts, rows, inner == SHUNT_FORMAT_BF16 ? rows : encoded_as(rows, inner), ids, weights);

  if (desc.has_latent_norm != 0 && desc.token_mode == SHUNT_TOKENS_REPLICATED) {
    desc.token_mode = SHUNT_TOKENS_REPLICATED_SCATTER;  // as the sums then are
  }
  auto [value, tolerance] = terms.sum(desc);
  for (double& deviations : tolerance.values) deviations = square(deviations / kMoeDeviations);
  Noisy sums{std::move(value), std::move(tolerance)};
  if (desc.has_latent_norm != 0) sums = normalised_sums(std::move(sums), extras.latent_norm, desc.norm_epsilon);
  const Noisy projected = multiply(encoded_as(std::move(sums), outer), extras.latent_out.value());
  MoeTerms result = no_terms(tokens.rows, desc.hidden);
  for (int64_t token = 0; token < tokens.rows; ++token) add_term(result, token, 1.0, projected, token);
  return result;
}

void add_shared_terms(shunt_moe_desc desc, const Expert& shared, const Table& tokens, const Table& score_weights,
                      MoeTerms& terms) {
  desc.format = shared_format(desc);
  if (desc.has_shared_limit != 0) desc.activation_limit = desc.shared_limit;
  const Noisy rows = run_expert(desc, shared, input_for(tokens, desc.format));
  for (int64_t token = 0; token < tokens.rows; ++token) {
    double score = 1.0;
    if (desc.has_shared_score != 0) {
      score /= 1 + std::exp(-std::inner_product(tokens[token], tokens[token] + tokens.columns, score_weights[0], 0.0));
    }
    add_term(terms, token, score, rows, token);
  }
}

}  // namespace

shunt_format shared_format(const shunt_moe_desc& desc) {
  return desc.has_shared_format != 0 ? desc.shared_format : desc.format;
}

int64_t routed_width(const shunt_moe_desc& desc) { return desc.latent != 0 ? desc.latent : desc.hidden; }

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
                   const std::vector<int32_t>& ids, const Table& weights, const MoeExtras& extras,
                   const Table& shared_tokens) {
  MoeTerms terms = desc.latent != 0 ? latent_terms(desc, experts, tokens, ids, weights, extras)
                                    : routed_terms(desc, experts, {tokens, Table(tokens.rows, tokens.columns)},
                                                   input_for(tokens, desc.format), ids, weights);
  if (shared != nullptr) {
    add_shared_terms(desc, *shared, shared_tokens.rows > 0 ? shared_tokens : tokens, extras.shared_score, terms);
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
