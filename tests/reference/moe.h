// The MoE layer in F64.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "reference/route.h"

namespace shunt::test {

struct Expert {
  Projection gate;  // of no account if the activation has none
  Projection up;
  Projection down;
};

Expert random_expert(Random& random, shunt_format format, int64_t hidden, int64_t intermediate, bool has_bias);

// The weights besides the experts' and the router's. Each is there if the description asks for it.
struct MoeExtras {
  Table shared_score;  // [1, hidden]
  Table latent_norm;   // [1, latent]
  std::optional<Projection> latent_in;
  std::optional<Projection> latent_out;
};

shunt_format shared_format(const shunt_moe_desc& desc);
// Of the routed experts' inputs and outputs.
int64_t routed_width(const shunt_moe_desc& desc);

// Called from several threads, for each expert that is used.
using ExpertSource = std::function<Expert(int32_t id)>;

// The tolerance of an output is this many deviations of its rounding noise. The noise model takes every value to lie at
// the bottom of its binade, and so overstates a deviation by about 1.4.
constexpr double kMoeDeviations = 5.0;

// The sums of a token's weighted expert rows, [tokens, hidden]. Positive terms go to `gains` and negative ones to
// `losses`, since together they bound every partial sum. `variance` is that of the terms' errors.
struct MoeTerms {
  Table gains;
  Table losses;
  Table variance;

  // The output, which depends on how `desc` combines.
  Estimate sum(const shunt_moe_desc& desc) const;
};

// `ids` and `weights` are [tokens, top_k]. `shared` may be null; it reads `shared_tokens`, if there are any.
MoeTerms moe_terms(const shunt_moe_desc& desc, const ExpertSource& experts, const Expert* shared, const Table& tokens,
                   const std::vector<int32_t>& ids, const Table& weights, const MoeExtras& extras = {},
                   const Table& shared_tokens = {});

// The root mean square of the errors, in deviations. It sees a small bias that no single element would show.
double rms_deviations(const Table& got, const Estimate& expected);

}  // namespace shunt::test
