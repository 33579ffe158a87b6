#include "moe/big_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr int64_t kPatternElements = 32 * 131101;  // a prime number of blocks
constexpr int64_t kDistinctTokens = 509;
constexpr int64_t kComputedTokens = 4;

void copy_periodically(const Bytes& pattern, size_t start, Bytes& destination) {
  for (size_t done = 0; done < destination.size();) {
    const size_t from = (start + done) % pattern.size();
    const size_t count = std::min(pattern.size() - from, destination.size() - done);
    std::memcpy(&destination[done], &pattern[from], count);
    done += count;
  }
}

std::pair<size_t, size_t> matrix_bytes(shunt_format format, int64_t n, int64_t k) {
  Encoded shape(format, 0, k, Encoded::Role::kWeights);
  shape.rows = n;
  return {n * shape.row_bytes(), shape.scale_rows() * shape.scale_row_bytes()};
}

}  // namespace

void fill_periodically(const Rank& rank, const DeviceArray& array, const Bytes& pattern) {
  array.write(pattern.data(), std::min(pattern.size(), array.size()));
  for (size_t done = pattern.size(); done < array.size(); done *= 2) {
    rank.copy(array.data() + done, array.data(), std::min(done, array.size() - done));
  }
  rank.synchronize();
}

BigModel::Stack::Stack(const Rank& rank, Random& random, shunt_format format, int64_t count, int64_t n, int64_t k)
    : n(n),
      k(k),
      pattern(random_encoded(random, format, 1, kPatternElements, Encoded::Role::kRows, 1 / std::sqrt(k))),
      codes(rank, count * matrix_bytes(format, n, k).first),
      scales(rank, count * matrix_bytes(format, n, k).second) {
  fill_periodically(rank, codes, pattern.codes);
  fill_periodically(rank, scales, pattern.scales);
}

Projection BigModel::Stack::read(int64_t expert) const {
  Encoded matrix(pattern.format, n, k, Encoded::Role::kWeights);
  copy_periodically(pattern.codes, expert * matrix.codes.size(), matrix.codes);
  copy_periodically(pattern.scales, expert * matrix.scales.size(), matrix.scales);
  return {std::move(matrix), {}};
}

shunt_weights BigModel::Stack::view(int64_t first_expert) const {
  const auto [code_bytes, scale_bytes] = matrix_bytes(pattern.format, n, k);
  return sized<shunt_weights>({.data = codes.data() + first_expert * code_bytes,
                               .scales = scales.data() + first_expert * scale_bytes,
                               .format = pattern.format});
}

BigModel::BigModel(shunt_backend backend, const shunt_moe_desc& desc, bool favours_last_expert)
    : owner_(backend), model_{.desc = desc} {
  Random random;
  for (const bool is_down : {false, false, true}) {
    stacks_.emplace_back(owner_, random, desc.format, desc.num_experts + 1, is_down ? desc.hidden : desc.intermediate,
                         is_down ? desc.intermediate : desc.hidden);
  }
  const shunt_route_desc rule = routing_rule(desc);
  model_.router =
      random_router(random, rule, true, SHUNT_DTYPE_BF16, false, desc.num_groups > 1 || favours_last_expert);
  if (favours_last_expert) model_.router.choice_bias.back() = 10;
  const RoutedRows computed = random_routed_rows(random, rule, model_.router, kComputedTokens, SHUNT_DTYPE_BF16);
  Table tokens = random.table(kDistinctTokens, desc.hidden, SHUNT_DTYPE_BF16);
  tokens.paste(0, computed.rows);
  token_pattern_ = to_bytes(tokens, SHUNT_DTYPE_BF16);

  const Expert shared = desc.shared_intermediate > 0 ? read_expert(desc.num_experts) : Expert();
  const MoeTerms terms = moe_terms(
      desc, [this](int32_t id) { return read_expert(id); }, desc.shared_intermediate > 0 ? &shared : nullptr,
      computed.rows, computed.routing.ids, computed.routing.weights.value);
  for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
    model_.desc.combine = combine;
    expected_[combine] = terms.sum(model_.desc);
  }
}

Expert BigModel::read_expert(int64_t id) const {
  return {stacks_[0].read(id), stacks_[1].read(id), stacks_[2].read(id)};
}

void BigModel::run_and_check(const Run& run) const {
  Model model = model_;
  model.desc.max_tokens = std::ranges::max(run.tokens);
  model.desc.combine = run.combine;
  const Layer layer(owner_.backend(), run.ranks, model);
  for (const int64_t tokens : run.tokens) {
    SCOPED_TRACE(std::to_string(tokens) + " tokens on each of " + std::to_string(run.ranks) + " ranks, " +
                 (run.combine == SHUNT_COMBINE_ORDERED ? "ordered" : "reduce"));
    std::vector<MoeCall> calls = layer.prepare(std::vector(run.ranks, Batch()));
    for (MoeCall& call : calls) {
      call.input = DeviceMatrix(call.moe.rank(), tokens, model.desc.hidden, SHUNT_DTYPE_BF16);
      call.output = DeviceMatrix(call.moe.rank(), tokens, model.desc.hidden, SHUNT_DTYPE_BF16);
      fill_periodically(call.moe.rank(), call.input.array(), token_pattern_);
    }
    for (const MoeCall& call : calls) {
      const int64_t first = part_start(model.desc.num_experts, run.ranks, call.moe.rank().index());
      std::array<shunt_weights, 6> views{};
      for (size_t at = 0; at < views.size(); ++at)
        views[at] = stacks_[at % 3].view(at < 3 ? first : model.desc.num_experts);
      auto weights = sized<shunt_moe_weights>(
          {.gate = &views[0], .up = &views[1], .down = &views[2], .router = call.moe.weights().router});
      if (model.desc.shared_intermediate > 0) {
        weights.shared_gate = &views[3];
        weights.shared_up = &views[4];
        weights.shared_down = &views[5];
      }
      REQUIRE_OK(call.moe.try_execute(sized<shunt_moe_args>(
          {.num_tokens = tokens, .input = call.input.data(), .output = call.output.data(), .weights = &weights})));
    }
    layer.finish();
    for (const MoeCall& call : calls) check(call, run.combine);
  }
}

void BigModel::check(const MoeCall& call, shunt_combine_mode combine) const {
  SCOPED_TRACE("rank " + std::to_string(call.moe.rank().index()));
  const int64_t hidden = model_.desc.hidden;
  const std::vector<uint16_t> codes = call.output.array().read<uint16_t>();
  const int64_t rows = std::ssize(codes) / hidden;
  const auto row_at = [&](int64_t row) { return codes.data() + row * hidden; };

  Table got(0, hidden);
  Estimate expected{got, got};
  for (int64_t first = 0; first < rows; first += kDistinctTokens) {
    const int64_t count = std::min(kComputedTokens, rows - first);
    got.append(from_bytes(row_at(first), count, hidden, SHUNT_DTYPE_BF16));
    expected.value.append(expected_[combine].value.slice(0, count));
    expected.tolerance.append(expected_[combine].tolerance.slice(0, count));
  }
  EXPECT_TRUE(is_within_noise(got, expected)) << kComputedTokens << " rows of every " << kDistinctTokens;

  std::vector<int32_t> faults(rows);
  parallel_for(rows, [&](int64_t row) {
    const uint16_t* model_row = row_at(combine == SHUNT_COMBINE_ORDERED ? row % kDistinctTokens : row);
    for (int64_t column = 0; column < hidden; ++column) {
      const uint16_t code = row_at(row)[column];
      if ((code & 0x7F80) == 0x7F80 || code != model_row[column]) ++faults[row];
    }
  });
  EXPECT_TRUE(is_equal(faults, std::vector<int32_t>(rows), 1)) << "elements that are not finite, or do not repeat";
}

}  // namespace shunt::test
