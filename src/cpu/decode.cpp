// The layer for a decoding batch: every choice is a row of its own, and each sum is formed where its terms are.
#include <cmath>
#include <span>

#include "core/base/vectorised.h"
#include "core/formats/numbers.h"
#include "core/moe/row_sums.h"
#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

constexpr int kRouted = DecodeParams::kRouted;
constexpr int kShared = DecodeParams::kShared;

float rounded(float value) { return from_bf16(to_bf16(value)); }

void encode_token(const DecodeParams& params, const DecodeExperts& experts, int64_t token) {
  for_each_piece(params.hidden, [&](int32_t column, int32_t count) {
    Piece piece;
    encode(load_piece(experts.input.row(token), experts.input.dtype, column, count, piece), experts.tokens, token,
           column);
  });
}

// Fills `sums` with the products of `factor` times the one row of `row` and an expert's rows from `first` on.
SHUNT_VECTORISED void multiply(const Weights& row, float factor, int32_t k, const Weights& weights, int expert,
                               int32_t first, std::span<float> sums) {
  std::ranges::fill(sums, 0.0F);
  Piece inputs;
  Piece decoded;
  for (int32_t column = 0; column < k; column += kPieceElements) {
    const int32_t count = smaller(k - column, kPieceElements);
    decode(row, 0, 0, column, std::span(inputs).first(count));
    for (int32_t i = 0; i < std::ssize(sums); ++i) {
      decode(weights, expert, first + i, column, std::span(decoded).first(count));
      sums[i] += dot(inputs.data(), decoded.data(), count);
    }
  }
  for (int32_t i = 0; i < std::ssize(sums); ++i)
    sums[i] = DecodeParams::finish(factor * sums[i], weights, expert, first + i);
}

// `index` counts the routed experts' rows, and then the shared experts'.
void activate_row(const DecodeParams& params, int64_t index) {
  const bool is_shared = index >= params.rows_of(kRouted);
  const int64_t row = is_shared ? index - params.rows_of(kRouted) : index;
  const int slot = is_shared ? 0 : params.local_slot(params.route.routes[row]);
  if (slot < 0) return;
  const DecodeExperts& experts = params.experts[is_shared ? kShared : kRouted];
  const int64_t source = is_shared ? row : row / params.route.rule.top_k;
  const Weights token{
      .data = experts.tokens.row(source), .scales = experts.tokens.scale(source, 0), .format = experts.tokens.format};
  const float factor = params.weighs_inputs && !is_shared ? params.route_weights[row] : 1.0F;
  for_each_piece(experts.intermediate, [&](int32_t column, int32_t count) {
    Piece gate{};
    Piece up;
    const std::span values = std::span(gate).first(count);
    if (experts.has_gate())
      multiply(token, factor, params.hidden, experts.matrices[DecodeExperts::kGate], slot, column, values);
    multiply(token, factor, params.hidden, experts.matrices[DecodeExperts::kUp], slot, column,
             std::span(up).first(count));
    for (int32_t i = 0; i < count; ++i) values[i] = experts.activation(rounded(gate[i]), rounded(up[i]));
    store_values(values, SHUNT_DTYPE_BF16, experts.activations.row(row) + int64_t{column} * bytes_of(SHUNT_DTYPE_BF16));
  });
}

float score_shared(const DecodeParams& params, int64_t token) {
  if (params.shared_score.data == nullptr) return 1.0F;
  const Matrix& input = params.experts[kShared].input;
  float product = 0.0F;
  for_each_piece(params.hidden, [&](int32_t column, int32_t count) {
    Piece values;
    Piece weights;
    load_piece(input.row(token), input.dtype, column, count, values);
    load_piece(params.shared_score.data, params.shared_score.dtype, column, count, weights);
    product += dot(values.data(), weights.data(), count);
  });
  return ScoreParams::score(product);
}

void sum_token(const DecodeParams& params, int64_t token) {
  const int top_k = params.route.rule.top_k;
  const float identity_weight = params.route.identity_weights != nullptr ? params.route.identity_weights[token] : 0.0F;
  const float shared_score = score_shared(params, token);
  for_each_piece(params.hidden, [&](int32_t column, int32_t count) {
    Piece sums{};
    Piece term;
    const auto multiply_down = [&](const DecodeExperts& experts, int slot, int64_t row) {
      multiply({.data = experts.activations.row(row)}, 1.0F, experts.intermediate,
               experts.matrices[DecodeExperts::kDown], slot, column, std::span(term).first(count));
    };
    for (int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const int slot = params.local_slot(params.route.routes[choice]);
      if (slot < 0) continue;
      multiply_down(params.experts[kRouted], slot, choice);
      const float weight = params.weighs_inputs ? 1.0F : params.route_weights[choice];
      for (int32_t i = 0; i < count; ++i) sums[i] = std::fma(weight, rounded(term[i]), sums[i]);
    }
    if (identity_weight != 0) {
      const Matrix& input = params.experts[kRouted].input;
      load_piece(input.row(token), input.dtype, column, count, term);
      for (int32_t i = 0; i < count; ++i) sums[i] = std::fma(identity_weight, term[i], sums[i]);
    }
    if (params.rows_of(kShared) > 0) {
      multiply_down(params.experts[kShared], 0, token);
      for (int32_t i = 0; i < count; ++i) sums[i] += rounded(shared_score * term[i]);
    }
    store_values(std::span(sums).first(count), params.output.dtype,
                 params.output.row(token) + int64_t{column} * bytes_of(params.output.dtype));
  });
}

}  // namespace

void launch(Device& device, Stream stream, const DecodeParams& params) {
  if (params.logits.num_tokens > 0) launch(device, stream, params.logits);
  launch(device, stream, params.route);
  enqueue(device, stream, [params](ThreadPool& pool) {
    for (const DecodeExperts& experts : params.experts) {
      if (!experts.writes_tokens) continue;
      pool.parallel_for(params.num_tokens(), [&](int64_t token) { encode_token(params, experts, token); });
    }
    pool.parallel_for(params.rows_of(kRouted) + params.rows_of(kShared),
                      [&](int64_t index) { activate_row(params, index); });
    pool.parallel_for(params.num_tokens(), [&](int64_t token) { sum_token(params, token); });
  });
}

}  // namespace shunt::cpu
