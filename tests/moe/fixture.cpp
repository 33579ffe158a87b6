#include "moe/fixture.h"

#include "support/compare.h"

namespace shunt::test {

std::vector<FixtureMode> fixture_modes() {
  return {{.name = "fp8_r2"},
          {.name = "fp8_reduce_r2", .combine = SHUNT_COMBINE_REDUCE},
          {.name = "bf16_r2", .format = SHUNT_FORMAT_BF16},
          {.name = "fp8_r1", .ranks = 1},
          {.name = "fp8_invariant_r1", .ranks = 1, .batch_invariant = 1},
          {.name = "fp8_reduce_r1", .combine = SHUNT_COMBINE_REDUCE, .ranks = 1}};
}

Model fixture_model(const FixtureShape& shape, const FixtureMode& mode) {
  Model model{.desc = {.max_tokens = shape.max_tokens,
                       .hidden = shape.width,
                       .intermediate = shape.width,
                       .num_experts = shape.num_experts,
                       .top_k = shape.top_k,
                       .format = mode.format,
                       .combine = mode.combine,
                       .batch_invariant = mode.batch_invariant}};
  const auto matrix = [&](double value) { return Projection{diagonal(mode.format, shape.width, shape.width, value)}; };
  for (int expert = 0; expert < shape.num_experts; ++expert) {
    model.experts.push_back({matrix(16.0), matrix(1.0 / 16), matrix(expert + 1.0)});
  }
  return model;
}

Batch fixture_batch(const Model& model, int64_t tokens, const Ids& ids, double value) {
  const int32_t top_k = model.desc.top_k;
  Batch batch{Table(tokens, model.desc.hidden, value), Ids(tokens * top_k), Table(tokens, top_k, 1.0 / top_k)};
  for (size_t at = 0; at < batch.ids.size(); ++at) batch.ids[at] = ids[at % ids.size()];
  return batch;
}

testing::AssertionResult has_rows(const Table& output, const std::vector<double>& values) {
  Table expected(output.rows, output.columns);
  Table tolerance = expected;
  for (int64_t row = 0; row < output.rows; ++row) {
    const double value = values[row % values.size()];
    expected.fill_row(row, value);
    tolerance.fill_row(row, value != 0 ? 2 * kBf16.rounding_error(value) : 0.0);
  }
  return is_close(output, expected, tolerance);
}

void expect_rows(const Layer& layer, const Batch& batch, const std::vector<double>& values) {
  int rank = 0;
  for (const Table& output : layer.run(std::vector(layer.ranks().size(), batch))) {
    EXPECT_TRUE(has_rows(output, values)) << "rank " << rank << ", " << batch.tokens.rows << " tokens";
    ++rank;
  }
}

}  // namespace shunt::test
