// Routings for benchmarks, and the placement of experts that a routing's load calls for.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/numbers.h"

namespace shunt::cli {

// The ids of the `count` largest logits, best first.
std::vector<int32_t> best_experts(std::span<const float> logits, int count);

struct Routing {
  Floats logits;              // [tokens, experts]
  std::vector<int32_t> ids;   // [tokens, top_k]
  std::vector<int64_t> load;  // [experts]
};

// Several, for one graph to take in turn, so that small batches read their weights from memory and not from L2. Expert
// e is drawn in proportion to (e + 1)^-skew.
std::vector<Routing> random_routings(int64_t tokens, int experts, int top_k, double skew, uint64_t seed);

struct ExpertMap {
  std::vector<int32_t> slot_experts;  // [slots]
  std::vector<int32_t> slots;         // [experts, max_replicas], padded with -1
  int max_replicas = 0;               // 0 if expert e is simply in slot e

  static ExpertMap identity(int experts);
  // Gives `replicas` more slots to the experts with the most load per slot, and evens out the ranks' loads.
  static ExpertMap balanced(const std::vector<int64_t>& load, int replicas, int num_ranks);

  std::span<const int32_t> experts_on(int rank, int num_ranks) const;
  // Counts an expert's load as split evenly among its slots.
  int64_t rows_on(int rank, int num_ranks, const std::vector<int64_t>& load) const;
};

}  // namespace shunt::cli
