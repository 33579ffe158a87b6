// Checks a layer's output against the same layer on one rank of the CPU backend.
#pragma once

#include <cstdint>
#include <vector>

#include "moe/layer_source.h"

namespace shunt::cli {

class CpuCheck {
 public:
  struct Result {
    int64_t tokens = 0;  // how many were compared
    double error = 0;    // the largest relative error among them
  };

  // Loads the whole layer into host memory. Each check samples up to `most_tokens`, since the CPU backend is slow.
  CpuCheck(const LayerSource& source, const shunt_moe_desc& desc, int64_t most_tokens);

  // Throws if a token differs by more than rounding explains. If `logits` is empty, they come from the layer's router.
  Result check_output(const Table& input, const RouterInputs& router, const std::vector<float>& logits,
                      const Table& output);

 private:
  bool is_near_tie(Table token, std::span<const float> logits) const;

  shunt_moe_desc desc_;
  Team team_;
  MoeJob job_;
};

}  // namespace shunt::cli
