// The layer for a decoding batch: every choice is a row of its own, and each sum is formed where its terms are.
#include <cmath>
#include <span>

#include "core/base/vectorised.h"
#include "core/formats/numbers.h"
#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

constexpr int kRouted = DecodeParams::kRouted;
constexpr int kShared = DecodeParams::kShared;

float rounded(float value) { return from_bf16(to_bf16(value)); }

// Encodes a token in the activations' format, and stores what that stands for in BF16.
void round_token(const DecodeParams& params, const DecodeExperts& experts, int64_t token) {
  const Format format = experts.up.format.activations();
  for_each_piece(params.hidden, [&](int32_t column, int32_t count) {
    Piece piece;
    Piece codes;
    Piece scales;
    const std::span values = load_piece(params.input.row(token), params.input.dtype, column, count, piece);
    const EncodedRows encoded{.data = reinterpret_cast<std::byte*>(codes.data()),
                              .scales = reinterpret_cast<std::byte*>(scales.data()),
                              .scale_block_bytes = format.scale_bytes(),
                              .format = format};
    encode(values, encoded, 0, 0);
    decode({.data = encoded.data, .scales = encoded.scales, .format = format}, 0, 0, 0, values);
    store_values(values, SHUNT_DTYPE_BF16, experts.tokens.row(token) + int64_t{column} * bytes_of(SHUNT_DTYPE_BF16));
  });
}

// Fills `sums` with the products of a row of BF16 and an expert's rows from `first` on, each rounded to BF16.
SHUNT_VECTORISED void multiply(const std::byte* row, int32_t k, const Weights& weights, int expert, int32_t first,
                               std::span<float> sums) {
  std::ranges::fill(sums, 0.0F);
  Piece inputs;
  Piece decoded;
  for (int32_t column = 0; column < k; column += kPieceElements) {
    const int32_t count = smaller(k - column, kPieceElements);
    load_piece(row, SHUNT_DTYPE_BF16, column, count, inputs);
    for (int32_t i = 0; i < std::ssize(sums); ++i) {
      decode(weights, expert, first + i, column, std::span(decoded).first(count));
      sums[i] += dot(inputs.data(), decoded.data(), count);
    }
  }
  const float scale = weights.tensor_scales != nullptr ? weights.tensor_scales[expert] : 1.0F;
  for (int32_t i = 0; i < std::ssize(sums); ++i) {
    const float bias = weights.bias != nullptr ? weights.bias[expert * weights.bias_expert_stride + first + i] : 0.0F;
    sums[i] = rounded(std::fma(sums[i], scale, bias));
  }
}

// `index` counts the routed experts' rows, and then the shared experts'.
void activate_row(const DecodeParams& params, int64_t index) {
  const bool is_shared = index >= params.rows_of(kRouted);
  const int64_t row = is_shared ? index - params.rows_of(kRouted) : index;
  const int slot = is_shared ? 0 : params.local_slot(params.route.routes[row]);
  if (slot < 0) return;
  const DecodeExperts& experts = params.experts[is_shared ? kShared : kRouted];
  const std::byte* token = experts.tokens.row(is_shared ? row : row / params.route.rule.top_k);
  for_each_piece(experts.intermediate, [&](int32_t column, int32_t count) {
    Piece gate;
    Piece up;
    const std::span values = std::span(gate).first(count);
    multiply(token, params.hidden, experts.gate, slot, column, values);
    multiply(token, params.hidden, experts.up, slot, column, std::span(up).first(count));
    for (int32_t i = 0; i < count; ++i) values[i] = experts.activation(gate[i], up[i]);
    store_values(values, SHUNT_DTYPE_BF16, experts.activations.row(row) + int64_t{column} * bytes_of(SHUNT_DTYPE_BF16));
  });
}

void sum_token(const DecodeParams& params, int64_t token) {
  const int top_k = params.route.rule.top_k;
  for_each_piece(params.hidden, [&](int32_t column, int32_t count) {
    Piece sums{};
    const auto add = [&](const DecodeExperts& experts, int slot, int64_t row, float weight) {
      Piece term;
      multiply(experts.activations.row(row), experts.intermediate, experts.down, slot, column,
               std::span(term).first(count));
      for (int32_t i = 0; i < count; ++i) sums[i] = std::fma(weight, term[i], sums[i]);
    };
    for (int64_t choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const int slot = params.local_slot(params.route.routes[choice]);
      if (slot >= 0) add(params.experts[kRouted], slot, choice, params.route_weights[choice]);
    }
    if (params.rows_of(kShared) > 0) add(params.experts[kShared], 0, token, 1.0F);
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
      pool.parallel_for(params.num_tokens(), [&](int64_t token) { round_token(params, experts, token); });
    }
    pool.parallel_for(params.rows_of(kRouted) + params.rows_of(kShared),
                      [&](int64_t index) { activate_row(params, index); });
    pool.parallel_for(params.num_tokens(), [&](int64_t token) { sum_token(params, token); });
  });
}

}  // namespace shunt::cpu
