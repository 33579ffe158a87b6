// Routing in F64, for finite logits.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "reference/product.h"

namespace shunt::test {

using Ids = std::vector<int32_t>;  // [tokens, top_k]

struct Router {
  Table matrix;  // [experts, hidden]; this and the biases may be empty
  shunt_dtype dtype = SHUNT_DTYPE_BF16;
  std::vector<float> logit_bias;
  std::vector<float> choice_bias;
  std::vector<float> expert_scales;  // may be empty
  Table norm;                        // [1, hidden], if the matrix multiplies normalised tokens
  double norm_epsilon = 0;
};

struct Routing {
  Ids ids;
  Estimate weights;
};

// Routes one token, whose logits are [1, experts]. Returns nothing if F32 might rank the experts otherwise.
std::optional<Routing> route_token(const Estimate& logits, const shunt_route_desc& rule,
                                   const std::vector<float>& choice_bias);

// rms(rows) * weights.
Table normalised(Table rows, const Table& weights, double epsilon);

// What a router is given, and what it must choose.
struct RoutedRows {
  Table rows;
  Routing routing;
};

// Random rows in `dtype`: tokens if the router has a matrix, and else logits. Rows whose choice hinges on F32 rounding
// are drawn again; exact ties between logits are kept.
RoutedRows random_routed_rows(Random& random, const shunt_route_desc& rule, const Router& router, int64_t count,
                              shunt_dtype dtype);

// The weights that the scores of such rows give to choices that are already made.
Routing weigh_ids(const shunt_route_desc& rule, const Router& router, const Table& rows, const Ids& ids);

// Biases that are large enough to change some choices, and too small to decide them all.
Router random_router(Random& random, const shunt_route_desc& rule, bool has_matrix, shunt_dtype dtype,
                     bool has_logit_bias, bool has_choice_bias);

// Each id is any expert or, one time in eight, -1.
Ids random_ids(Random& random, int64_t tokens, int32_t top_k, int32_t num_experts);

// The first slot or token of a rank's part, which is the end of the part before.
int64_t part_start(int64_t units, int num_ranks, int rank);

}  // namespace shunt::test
