#include "moe/problem.h"

#include <algorithm>

#include "gemm/grouped_gemm.h"

namespace shunt::test {

std::vector<MoeCase> in_bf16_and_fp8(const std::vector<MoeCase>& shapes) {
  std::vector<MoeCase> cases = for_each_format(shapes);
  std::erase_if(cases, [](const MoeCase& param) { return param.format > SHUNT_FORMAT_FP8; });
  return cases;
}

Problem::Problem(const MoeCase& param) : param_(param), config_(sized(param.config)) {
  shunt_moe_desc& desc = model.desc = param.desc;
  desc.format = param.format;
  desc.gate_up_config = desc.down_config = &config_;
  if (desc.max_tokens == 0) desc.max_tokens = std::ranges::max(param.tokens);
  if (desc.hidden == 0) desc.hidden = 160;
  if (desc.intermediate == 0) desc.intermediate = 160;
  if (desc.num_experts == 0) desc.num_experts = 6;
  if (desc.top_k == 0) desc.top_k = 3;
  for (int expert = 0; expert < desc.num_experts; ++expert) model.experts.push_back(make_expert(desc.intermediate));
  if (desc.shared_intermediate > 0) model.shared = make_expert(desc.shared_intermediate);
  model.packing = param.packing;
  const bool has_matrix = param.source == Source::kMatrix;
  model.router = random_router(random_, routing_rule(desc), has_matrix, param.router_dtype,
                               has_matrix && param.has_bias, desc.scoring == SHUNT_SCORING_SIGMOID);
  for (const int64_t tokens : param.tokens) add_batch(tokens);
}

void Problem::check(const std::vector<Table>& outputs) const {
  const int ranks = static_cast<int>(outputs.size());
  Estimate all{Table(0, model.desc.hidden), Table(0, model.desc.hidden)};
  Table got = all.value;
  std::string starts;
  for (int rank = 0; rank < ranks; ++rank) {
    starts += " " + std::to_string(got.rows);
    const Estimate part = expected(rank, ranks);
    got.append(outputs[rank]);
    all.value.append(part.value);
    all.tolerance.append(part.tolerance);
  }
  EXPECT_TRUE(is_within_noise(got, all)) << "the ranks' rows start at" << starts;
}

Expert Problem::make_expert(int64_t intermediate) {
  return random_expert(random_, param_.format, model.desc.hidden, intermediate, param_.has_bias);
}

void Problem::add_batch(int64_t tokens) {
  const shunt_moe_desc& desc = model.desc;
  if (desc.token_mode != SHUNT_TOKENS_SHARDED && !batches.empty()) {
    batches.push_back(batches[0]);
    routings.push_back(routings[0]);
    return;
  }
  Batch& batch = batches.emplace_back(
      Batch{.tokens = random_.table(tokens, desc.hidden, desc.dtype), .logits_dtype = desc.dtype, .gap = param_.gap});
  if (param_.source == Source::kIds) {
    batch.ids = random_ids(random_, tokens, desc.top_k, desc.num_experts);
    batch.weights = random_.table(tokens, desc.top_k, SHUNT_DTYPE_F32);
    routings.push_back({batch.ids, {batch.weights}});
  } else {
    const RoutedRows routed = random_routed_rows(random_, routing_rule(desc), model.router, tokens, desc.dtype);
    (param_.source == Source::kMatrix ? batch.tokens : batch.logits) = routed.rows;
    routings.push_back(routed.routing);
  }
}

Estimate Problem::expected(int rank, int ranks) const {
  const shunt_moe_desc& desc = model.desc;
  const Expert* shared = model.shared ? &*model.shared : nullptr;
  Ids ids = routings[rank].ids;
  if (desc.token_mode == SHUNT_TOKENS_REPLICATED) {
    const auto is_elsewhere = [&](int32_t id) {
      return id < part_start(desc.num_experts, ranks, rank) || id >= part_start(desc.num_experts, ranks, rank + 1);
    };
    std::ranges::replace_if(ids, is_elsewhere, -1);
    if (rank > 0) shared = nullptr;
  }
  const Table& tokens = batches[rank].tokens;
  Estimate all =
      moe_terms(
          desc, [&](int32_t id) { return model.experts[id]; }, shared, tokens, ids, routings[rank].weights.value)
          .sum(desc);
  if (desc.token_mode != SHUNT_TOKENS_REPLICATED_SCATTER) return all;
  const int64_t first = part_start(tokens.rows, ranks, rank);
  const int64_t count = part_start(tokens.rows, ranks, rank + 1) - first;
  return {all.value.slice(first, count), all.tolerance.slice(first, count)};
}

std::string describe_configs(const Layer& layer, int64_t tokens) {
  auto gate_up = sized<shunt_gemm_config>();
  auto down = gate_up;
  REQUIRE_OK(shunt_moe_get_config(layer[0].plan().get(), tokens, &gate_up, &down));
  return "gate and up: " + describe(gate_up) + "; down: " + describe(down);
}

}  // namespace shunt::test
