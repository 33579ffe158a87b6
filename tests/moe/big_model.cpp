#include "moe/big_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "moe/problem.h"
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
      pattern(random_encoded(random, format, 1, count > 0 ? kPatternElements : 0, Encoded::Role::kRows,
                             1 / std::sqrt(std::max<int64_t>(k, 1)))),
      codes(rank, count * matrix_bytes(format, n, k).first),
      scales(rank, count * matrix_bytes(format, n, k).second) {
  fill_periodically(rank, codes, pattern.codes);
  fill_periodically(rank, scales, pattern.scales);
  pack_in_place(rank, codes.data(), format, count, n, k);
}

Projection BigModel::Stack::read(int64_t expert) const {
  if (codes.size() == 0) return {};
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

BigModel::BigModel(shunt_backend backend, const shunt_moe_desc& desc, bool favours_last_expert, int64_t vocabulary)
    : owner_(backend), model_{.desc = desc} {
  Random random;
  add_stacks(random);
  const shunt_route_desc rule = routing_rule(desc);
  const bool has_choice_bias = desc.num_groups > 1 || favours_last_expert;
  Router& router = model_.router = random_router(random, rule, true, SHUNT_DTYPE_BF16, false, has_choice_bias);
  if (favours_last_expert) router.choice_bias.back() = 10;
  add_random_vectors(random, model_);
  for (int expert = 0; desc.has_router_norm != 0 && expert < rule.num_experts; ++expert) {
    router.expert_scales.push_back(static_cast<float>(random.uniform(0.5, 2)));
  }

  auto [scored, routing] = random_routed_rows(random, rule, router, kComputedTokens, SHUNT_DTYPE_BF16);
  Table tokens = random.table(kDistinctTokens, desc.hidden, SHUNT_DTYPE_BF16);
  tokens.paste(0, scored);
  if (desc.has_router_norm != 0) {
    router_pattern_ = to_bytes(tokens, SHUNT_DTYPE_BF16);
    tokens = random.table(kDistinctTokens, desc.hidden, SHUNT_DTYPE_BF16);
  }
  token_pattern_ = to_bytes(tokens, SHUNT_DTYPE_BF16);
  if (vocabulary > 0) {
    model_.id_table = random_ids(random, vocabulary, rule.top_k, rule.num_experts);
    Ids token_ids(kDistinctTokens);
    std::iota(token_ids.begin(), token_ids.end(), static_cast<int32_t>(vocabulary - kDistinctTokens));
    token_id_pattern_.resize(token_ids.size() * sizeof(int32_t));
    std::memcpy(token_id_pattern_.data(), token_ids.data(), token_id_pattern_.size());
    const auto first = model_.id_table.begin() + int64_t{token_ids[0]} * rule.top_k;
    routing = weigh_ids(rule, router, scored, Ids(first, first + kComputedTokens * rule.top_k));
  }

  const Expert shared = read_expert(kSharedGate, 0);
  MoeExtras extras = model_.extras;
  extras.latent_in = stacks_[kLatentIn].read(0);
  extras.latent_out = stacks_[kLatentOut].read(0);
  // Where the sums are latent, their rounding is a part of the terms. It is the larger when they are reduced.
  model_.desc.combine = SHUNT_COMBINE_REDUCE;
  const MoeTerms terms = moe_terms(
      model_.desc, [this](int32_t id) { return read_expert(kGate, id); },
      desc.shared_intermediate > 0 ? &shared : nullptr, tokens.slice(0, kComputedTokens), routing.ids,
      routing.weights.value, extras);
  for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
    model_.desc.combine = combine;
    expected_[combine] = terms.sum(model_.desc);
  }
}

void BigModel::add_stacks(Random& random) {
  const shunt_moe_desc& desc = model_.desc;
  const auto add_experts = [&](shunt_format format, int64_t count, int64_t width, int64_t intermediate) {
    stacks_.emplace_back(owner_, random, format, desc.activation != SHUNT_ACTIVATION_RELU2 ? count : 0, intermediate,
                         width);
    stacks_.emplace_back(owner_, random, format, count, intermediate, width);
    stacks_.emplace_back(owner_, random, format, count, width, intermediate);
  };
  add_experts(desc.format, desc.num_experts, routed_width(desc), desc.intermediate);
  add_experts(shared_format(desc), desc.shared_intermediate > 0 ? 1 : 0, desc.hidden, desc.shared_intermediate);
  stacks_.emplace_back(owner_, random, shared_format(desc), desc.latent > 0 ? 1 : 0, desc.latent, desc.hidden);
  stacks_.emplace_back(owner_, random, shared_format(desc), desc.latent > 0 ? 1 : 0, desc.hidden, desc.latent);
}

Expert BigModel::read_expert(Part gate, int64_t id) const {
  return {stacks_[gate].read(id), stacks_[gate + 1].read(id), stacks_[gate + 2].read(id)};
}

void BigModel::execute(const MoeCall& call, int64_t tokens) const {
  const Rank& rank = call.moe.rank();
  std::array<shunt_weights, kParts> views{};
  const auto view = [&](Part part) -> const shunt_weights* {
    if (stacks_[part].codes.size() == 0) return nullptr;
    views[part] =
        stacks_[part].view(part <= kDown ? part_start(model_.desc.num_experts, rank.count(), rank.index()) : 0);
    return &views[part];
  };
  shunt_moe_weights weights = call.moe.weights();
  weights.gate = view(kGate);
  weights.up = view(kUp);
  weights.down = view(kDown);
  weights.shared_gate = view(kSharedGate);
  weights.shared_up = view(kSharedUp);
  weights.shared_down = view(kSharedDown);
  weights.latent_in = view(kLatentIn);
  weights.latent_out = view(kLatentOut);
  REQUIRE_OK(call.moe.try_execute(sized<shunt_moe_args>({.num_tokens = tokens,
                                                         .input = call.input.data(),
                                                         .output = call.output.data(),
                                                         .weights = &weights,
                                                         .router_input = call.router_input.data(),
                                                         .token_ids = call.token_ids.data<int32_t>()})));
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
      if (!router_pattern_.empty()) {
        call.router_input = DeviceMatrix(call.moe.rank(), tokens, model.desc.hidden, SHUNT_DTYPE_BF16);
        fill_periodically(call.moe.rank(), call.router_input.array(), router_pattern_);
      }
      if (!token_id_pattern_.empty()) {
        call.token_ids = DeviceArray(call.moe.rank(), tokens * sizeof(int32_t));
        fill_periodically(call.moe.rank(), call.token_ids, token_id_pattern_);
      }
    }
    for (const MoeCall& call : calls) execute(call, tokens);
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
