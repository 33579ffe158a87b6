// Routings for benchmarks, and the placement of experts that a routing's load calls for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/check.h"
#include "reference/route.h"

namespace shunt::cli {

struct Routing {
  std::vector<float> logits;  // [tokens, experts]
  std::vector<int32_t> ids;   // [tokens, top_k]
  std::vector<int64_t> load;  // [experts]
};

// Draws several routings, which one graph takes in turn so that small batches read their weights from memory and not
// from L2. Expert e is drawn in proportion to (e + 1)^-skew.
std::vector<Routing> random_routings(int64_t tokens, int experts, int top_k, double skew, uint64_t seed);

// Draws `count` ids from the vocabulary. Returns none if the router has no table of ids.
std::vector<int32_t> random_token_ids(const shunt_router& router, int64_t count, uint64_t seed);

// Returns one token's row of `logits`, which may be empty.
std::span<const float> logits_of(const std::vector<float>& logits, int64_t token, int experts);

// Returns the reference's choice for one token, from `logits` or, if they are empty, from the router's matrix. Returns
// nothing if two scores are so close that rounding may change the choice.
std::optional<test::Routing> expected_choice(const shunt_moe_desc& desc, const test::Router& router, const Table& token,
                                             std::span<const float> logits);

struct ExpertMap {
  std::vector<int32_t> slot_experts;  // [slots]
  std::vector<int32_t> slots;         // [experts, max_replicas], padded with -1
  int max_replicas = 0;               // 0 if expert e is simply in slot e

  static ExpertMap identity(int experts);
  // Gives `replicas` more slots to the experts with the most load per slot, and evens out the ranks' loads.
  static ExpertMap balanced(const std::vector<int64_t>& load, int replicas, int num_ranks);

  std::span<const int32_t> experts_on(int rank, int num_ranks) const;
  // Estimates the rows that a rank computes, taking an expert's load as split evenly among its slots.
  int64_t rows_on(int rank, int num_ranks, const std::vector<int64_t>& load) const;
};

}  // namespace shunt::cli
