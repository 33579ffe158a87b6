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
  // Every token chooses the last expert if `favours_last_expert`. With a `vocabulary`, a table gives the choices.
  // A router with a norm has rows of its own, and a scale for each expert.
  BigModel(shunt_backend backend, const shunt_moe_desc& desc, bool favours_last_expert = false, int64_t vocabulary = 0);

  struct Run {
    int ranks = 1;
    shunt_combine_mode combine = SHUNT_COMBINE_ORDERED;
    std::vector<int64_t> tokens;  // of each rank, in one call after another on one plan
  };

  // Checks every repeat of the computed tokens; and that the other rows are finite and, if ordered, repeat bit for bit.
  void run_and_check(const Run& run) const;

 private:
  // A matrix of each of several experts, of which there may be none.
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

  // The stacks, in order.
  enum Part : uint8_t { kGate, kUp, kDown, kSharedGate, kSharedUp, kSharedDown, kLatentIn, kLatentOut, kParts };

  void add_stacks(Random& random);
  Expert read_expert(Part gate, int64_t id) const;
  void execute(const MoeCall& call, int64_t tokens) const;
  void check(const MoeCall& call, shunt_combine_mode combine) const;

  Rank owner_;
  Model model_;
  std::vector<Stack> stacks_;
  Bytes token_pattern_;
  Bytes router_pattern_;  // these two may be empty
  Bytes token_id_pattern_;
  Estimate expected_[2];  // by combine mode
};

}  // namespace shunt::test
