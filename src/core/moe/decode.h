// The whole layer as one launch, for a batch so small that its time goes into reading weights and into latency.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/gemm/activation.h"
#include "core/moe/route.h"

namespace shunt {

// The launch is bound by memory, so four-bit weights gain nothing from FP8 tokens, and always get BF16 ones.
SHUNT_HD constexpr Format decoding_activations(Format weights) { return weights.stored().activations(); }

// The routed experts or the shared ones. Each set has its own format, width and activation.
struct DecodeExperts {
  static constexpr int kGate = 0;
  static constexpr int kUp = 1;
  static constexpr int kDown = 2;

  std::array<Weights, 3> matrices;  // the gate may have no data
  Activation activation;
  int32_t count = 0;
  int32_t intermediate = 0;    // 0 if the layer has no such experts
  Matrix input;                // [num_tokens, hidden]
  EncodedRows tokens;          // the input in decoding_activations(); a row's scales follow its codes
  bool writes_tokens = false;  // the launch fills `tokens`; otherwise they are the input itself, or the other set's
  Matrix activations;          // [rows, intermediate] in BF16; a row is a choice, or for the shared experts a token

  SHUNT_HD Format format() const { return matrices[kUp].format; }
  SHUNT_HD bool has_gate() const { return activation.has_gate(); }
};

struct DecodeLimits {
  static constexpr int kMaxTokens = 32;
  static constexpr int kMaxChoices = 256;
  static constexpr int kMaxRouterRows = 1024;
  static constexpr int kMaxLogitWords = 16384;
  static constexpr int kMaxLogitParts = 8;

  // A GPU may cut the router's product into this many parts of K. Each has a word for each of the batch's `logits`.
  static constexpr int most_logit_parts(int64_t hidden, int64_t logits) {
    return static_cast<int>(std::min({ceil_div(hidden, 512), kMaxLogitWords / logits, int64_t{kMaxLogitParts}}));
  }
};

// What the blocks of a GPU launch tell each other. It is all 0 before the launch, which leaves it so. Each counter has
// its own cache line, so that polling one does not delay the others. What is sent in the arrays is never 0, so each
// word is its own flag and needs no fence.
struct DecodeSignals {
  alignas(128) uint32_t input_tickets;
  alignas(128) uint32_t tokens_done;
  alignas(128) uint32_t up_tickets;
  uint32_t down_tickets;
  alignas(128) uint32_t up_tiles_done;
  alignas(128) uint32_t blocks_done;
  alignas(128) std::array<uint32_t, DecodeLimits::kMaxChoices> slots;
  std::array<uint32_t, DecodeLimits::kMaxChoices + DecodeLimits::kMaxTokens> weights;  // then the shared scores

  // They follow the struct, as [parts of K, tokens, the router's rows].
  SHUNT_HD uint32_t* logits() { return reinterpret_cast<uint32_t*>(this + 1); }
};

// It rounds and sums as the separate launches do with ORDERED, except that the activations always stay in BF16.
struct DecodeParams {
  static constexpr int kRouted = 0;
  static constexpr int kShared = 1;

  Matrix output;
  int32_t hidden = 0;                    // of the experts; the router has its own
  LogitsParams logits;                   // has no tokens unless the router's matrix is used
  RouteParams route;                     // its outputs are scratch; identity experts count if it has one for them
  const float* route_weights = nullptr;  // the caller's, or route.weights
  bool weighs_inputs = false;
  Matrix shared_score;  // one row; may be null
  int32_t first_slot = 0;
  std::array<DecodeExperts, 2> experts;
  DecodeSignals* signals = nullptr;
  bool follows_fill = false;  // of the signals

  SHUNT_HD int32_t num_tokens() const { return route.num_tokens; }
  SHUNT_HD int32_t num_choices() const { return route.num_tokens * route.rule.top_k; }
  SHUNT_HD int32_t num_weights() const { return num_choices() + (shared_score.data != nullptr ? num_tokens() : 0); }
  SHUNT_HD int32_t rows_of(int set) const {
    if (experts[set].intermediate == 0) return 0;
    return set == kShared ? num_tokens() : num_choices();
  }

  // Applies the tensor's scale and the bias to a whole sum of one row of an expert's matrix.
  SHUNT_HD static float finish(float sum, const Weights& weights, int expert, int row) {
    if (weights.tensor_scales == nullptr && weights.bias == nullptr) [[likely]] {
      return sum;
    }
    const float scale = weights.tensor_scales != nullptr ? weights.tensor_scales[expert] : 1.0F;
    const int64_t index = expert * weights.bias_expert_stride + row;
    return fmaf(sum, scale, weights.bias != nullptr ? load_real(weights.bias, weights.bias_dtype, index) : 0.0F);
  }

  // -1 unless the route is one of this rank's slots.
  SHUNT_HD int32_t local_slot(int32_t slot) const {
    return slot >= first_slot && slot < first_slot + experts[kRouted].count ? slot - first_slot : -1;
  }
};

}  // namespace shunt
