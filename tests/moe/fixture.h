// A layer whose results can be worked out by hand. Every matrix is diagonal: 16 for the gate, 1 / 16 for up, and e + 1
// for expert e's down. So a token whose elements are all c gives c * c * sum(weight * (id + 1)) in every element.
#pragma once

#include <string>
#include <vector>

#include "moe/layer.h"

namespace shunt::test {

struct FixtureShape {
  int64_t max_tokens = 16;
  int64_t width = 128;  // hidden and intermediate
  int32_t num_experts = 4;
  int32_t top_k = 2;
};

struct FixtureMode {
  std::string name;
  shunt_format format = SHUNT_FORMAT_FP8;  // or BF16
  shunt_combine_mode combine = SHUNT_COMBINE_ORDERED;
  int ranks = 2;
  int32_t batch_invariant = 0;  // keeps even a small batch on the chain of launches
};

// FP8 with each combine mode and BF16 on two ranks, and FP8 with each combine mode and batch invariance on one.
std::vector<FixtureMode> fixture_modes();

Model fixture_model(const FixtureShape& shape = {}, const FixtureMode& mode = {});

// `tokens` rows of `value`, with weights of 1 / top_k. The ids repeat as often as needed.
Batch fixture_batch(const Model& model, int64_t tokens, const Ids& ids, double value = 1.0);

// Whether each row holds its value, to one BF16 step. The values repeat as often as needed.
testing::AssertionResult has_rows(const Table& output, const std::vector<double>& values);

// Runs the same batch on every rank.
void expect_rows(const Layer& layer, const Batch& batch, const std::vector<double>& values);

}  // namespace shunt::test
