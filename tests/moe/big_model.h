// A layer too large for the host to hold or to compute. Its weights repeat a few megabytes of random codes, with a
// period that no row length divides. Its batches repeat a few hundred tokens, of which the reference computes the first
// few.
#pragma once

#include <vector>

#include "moe/layer.h"

namespace shunt::test {

// Fills `array` with `pattern`, over and over.
void fill_periodically(const Rank& rank, const DeviceArray& array, const Bytes& pattern);

class BigModel {
 public:
  // Any shared experts are as wide as a routed one. Every token chooses the last expert if `favours_last_expert`.
  BigModel(shunt_backend backend, const shunt_moe_desc& desc, bool favours_last_expert = false);

  struct Run {
    int ranks = 1;
    shunt_combine_mode combine = SHUNT_COMBINE_ORDERED;
    std::vector<int64_t> tokens;  // of each rank, in one call after another on one plan
  };

  // Checks every repeat of the computed tokens; and that the other rows are finite and, if ordered, repeat bit for bit.
  void run_and_check(const Run& run) const;

 private:
  // One of gate, up and down, for all experts and then the shared one.
  struct Stack {
    int64_t n;
    int64_t k;
    Encoded pattern;
    DeviceArray codes;
    DeviceArray scales;

    Stack(const Rank& rank, Random& random, shunt_format format, int64_t count, int64_t n, int64_t k);
    Projection read(int64_t expert) const;
    shunt_weights view(int64_t first_expert) const;
  };

  Expert read_expert(int64_t id) const;
  void check(const MoeCall& call, shunt_combine_mode combine) const;

  Rank owner_;
  Model model_;
  std::vector<Stack> stacks_;
  Bytes token_pattern_;
  Estimate expected_[2];  // by combine mode
};

}  // namespace shunt::test
