#include "moe/problem.h"

#include <algorithm>
#include <cmath>

#include "gemm/grouped_gemm.h"

namespace shunt::test {

std::vector<MoeCase> in_bf16_and_fp8(const std::vector<MoeCase>& shapes) {
  std::vector<MoeCase> cases = for_each_format(shapes);
  std::erase_if(cases, [](const MoeCase& param) { return param.format > SHUNT_FORMAT_FP8; });
  return cases;
}

void add_random_vectors(Random& random, Model& model) {
  const shunt_moe_desc& desc = model.desc;
  const auto vector = [&](int64_t width, double deviation) {
    return random.table(1, width, model.vector_dtype, deviation);
  };
  if (desc.has_shared_score != 0) model.extras.shared_score = vector(desc.hidden, 2 / std::sqrt(desc.hidden));
  if (desc.has_latent_norm != 0) model.extras.latent_norm = vector(desc.latent, 1.0);
  if (desc.has_router_norm != 0) model.router.norm = vector(desc.hidden, std::sqrt(desc.hidden));
  model.router.norm_epsilon = desc.norm_epsilon;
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
  for (int expert = 0; expert < desc.num_experts; ++expert) {
    model.experts.push_back(make_expert(desc.format, routed_width(desc), desc.intermediate));
  }
  if (desc.shared_intermediate > 0)
    model.shared = make_expert(shared_format(desc), desc.hidden, desc.shared_intermediate);
  if (desc.latent > 0) {
    model.extras.latent_in = make_projection(shared_format(desc), desc.latent, desc.hidden);
    model.extras.latent_out = make_projection(shared_format(desc), desc.hidden, desc.latent);
  }
  model.packing = param.packing;
  model.vector_dtype = param.vector_dtype;
  model.bias_dtype = param.bias_dtype;
  add_router();
  add_random_vectors(random_, model);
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

Expert Problem::make_expert(shunt_format format, int64_t width, int64_t intermediate) {
  return {make_projection(format, intermediate, width), make_projection(format, intermediate, width),
          make_projection(format, width, intermediate)};
}

Projection Problem::make_projection(shunt_format format, int64_t n, int64_t k) {
  Projection projection = random_projection(random_, format, n, k, param_.has_bias);
  round_biases(projection.bias);
  return projection;
}

void Problem::round_biases(std::vector<float>& biases) const {
  for (float& bias : biases) bias = static_cast<float>(type_of(param_.bias_dtype).round(bias));
}

void Problem::add_router() {
  constexpr int64_t kVocabulary = 50;
  const shunt_route_desc rule = routing_rule(model.desc);
  const bool has_matrix = param_.source == Source::kMatrix;
  Router& router = model.router = random_router(random_, rule, has_matrix, param_.router_dtype,
                                                has_matrix && param_.has_bias, rule.scoring != SHUNT_SCORING_SOFTMAX);
  round_biases(router.logit_bias);
  round_biases(router.choice_bias);
  for (int expert = 0; param_.has_expert_scales && expert < rule.num_experts; ++expert) {
    router.expert_scales.push_back(static_cast<float>(random_.uniform(0.25, 4)));
  }
  if (param_.chooser == Chooser::kIdTable)
    model.id_table = random_ids(random_, kVocabulary, rule.top_k, rule.num_experts);
}

void Problem::add_batch(int64_t tokens) {
  const shunt_moe_desc& desc = model.desc;
  if (desc.token_mode != SHUNT_TOKENS_SHARDED && !batches.empty()) {
    batches.push_back(batches[0]);
    routings.push_back(routings[0]);
    return;
  }
  Batch& batch = batches.emplace_back(Batch{.tokens = random_.table(tokens, desc.hidden, desc.dtype),
                                            .logits_dtype = desc.dtype,
                                            .gap = param_.gap,
                                            .conventions = param_.conventions});
  routings.push_back(route(batch));
  if (desc.has_absent_id != 0) std::ranges::replace(batch.ids, -1, desc.absent_id);
  if (param_.has_shared_input) batch.shared_tokens = random_.table(tokens, desc.hidden, desc.dtype);
}

// Gives the batch what it is routed by.
Routing Problem::route(Batch& batch) {
  const shunt_route_desc rule = routing_rule(model.desc);
  const int64_t tokens = batch.tokens.rows;
  if (param_.source == Source::kIds) {
    batch.ids = random_ids(random_, tokens, rule.top_k, rule.num_experts);
    batch.weights = random_.table(tokens, rule.top_k, param_.conventions.weights_dtype);
    return {batch.ids, {batch.weights}};
  }
  const RoutedRows routed = random_routed_rows(random_, rule, model.router, tokens, model.desc.dtype);
  Table& scored = param_.has_router_input ? batch.router_tokens : batch.tokens;
  (param_.source == Source::kMatrix ? scored : batch.logits) = routed.rows;
  if (param_.chooser == Chooser::kScores) return routed.routing;

  Ids ids;
  if (param_.chooser == Chooser::kIds) ids = batch.ids = random_ids(random_, tokens, rule.top_k, rule.num_experts);
  while (std::ssize(ids) < tokens * rule.top_k) {
    const int32_t row = batch.token_ids.emplace_back(random_.below(std::ssize(model.id_table) / rule.top_k));
    ids.insert(ids.end(), model.id_table.begin() + row * rule.top_k, model.id_table.begin() + (row + 1) * rule.top_k);
  }
  return weigh_ids(rule, model.router, routed.rows, ids);
}

// Across hosts there is a rounded partial sum for each host that serves a token, which is no more than REDUCE has.
shunt_moe_desc Problem::modelled_desc() const {
  shunt_moe_desc desc = model.desc;
  if (param_.mesh.hosts.size() > 1) desc.combine = SHUNT_COMBINE_REDUCE;
  return desc;
}

void Problem::check_rank(int rank, const Table& output) const {
  EXPECT_TRUE(is_within_noise(output, expected(rank, static_cast<int>(batches.size())))) << "rank " << rank;
}

MoeTerms Problem::terms(int rank, const Ids& ids, const MoeExtras& extras, bool with_shared) const {
  return moe_terms(
      modelled_desc(), [&](int32_t id) { return model.experts[id]; },
      with_shared && model.shared ? &*model.shared : nullptr, batches[rank].tokens, ids, routings[rank].weights.value,
      extras, batches[rank].shared_tokens);
}

// Rank 0 has the terms that belong to no rank. With a latent norm, the ranks divide the tokens and not the experts.
MoeTerms Problem::partial_terms(int rank, int ranks) const {
  const shunt_moe_desc& desc = model.desc;
  MoeExtras unbiased = model.extras;
  if (unbiased.latent_out) unbiased.latent_out->bias.clear();
  Ids ids = routings[rank].ids;
  if (desc.has_latent_norm != 0) {
    MoeTerms all = terms(rank, Ids(ids.size(), -1), unbiased, rank == 0);
    const MoeTerms whole = terms(rank, ids, model.extras, rank == 0);
    const int64_t first = part_start(all.gains.rows, ranks, rank);
    const int64_t count = part_start(all.gains.rows, ranks, rank + 1) - first;
    for (const auto table : {&MoeTerms::gains, &MoeTerms::losses, &MoeTerms::variance}) {
      (all.*table).paste(first, (whole.*table).slice(first, count));
    }
    return all;
  }
  const auto is_elsewhere = [&](int32_t id) {
    if (id >= desc.num_experts) return rank > 0;
    return id < part_start(desc.num_experts, ranks, rank) || id >= part_start(desc.num_experts, ranks, rank + 1);
  };
  std::ranges::replace_if(ids, is_elsewhere, -1);
  return terms(rank, ids, rank == 0 ? model.extras : unbiased, rank == 0);
}

Estimate Problem::expected(int rank, int ranks) const {
  const shunt_moe_desc desc = modelled_desc();
  if (desc.token_mode == SHUNT_TOKENS_REPLICATED) return partial_terms(rank, ranks).sum(desc);
  Estimate all = terms(rank, routings[rank].ids, model.extras, true).sum(desc);
  if (desc.token_mode != SHUNT_TOKENS_REPLICATED_SCATTER) return all;
  const int64_t first = part_start(all.value.rows, ranks, rank);
  const int64_t count = part_start(all.value.rows, ranks, rank + 1) - first;
  return {all.value.slice(first, count), all.tolerance.slice(first, count)};
}

void run_and_check(shunt_backend backend, const MoeCase& param) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model, param.mesh);
  SCOPED_TRACE(describe_configs(layer, param.tokens[0]));
  problem.check(layer.run(problem.batches));
}

void check_on_one_rank(shunt_backend backend, MoeCase param) {
  for (const int64_t tokens : {3, 13, 35}) {
    for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
      SCOPED_TRACE(std::to_string(tokens) + " tokens, combine mode " + std::to_string(combine));
      param.tokens = {tokens};
      param.desc.combine = combine;
      param.gap = tokens > 3 ? 8 : 0;
      run_and_check(backend, param);
    }
  }
}

void check_on_three_ranks(shunt_backend backend, MoeCase param) {
  for (const shunt_token_mode mode : {SHUNT_TOKENS_SHARDED, SHUNT_TOKENS_REPLICATED, SHUNT_TOKENS_REPLICATED_SCATTER}) {
    for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
      SCOPED_TRACE("token mode " + std::to_string(mode) + ", combine mode " + std::to_string(combine));
      param.tokens = mode == SHUNT_TOKENS_SHARDED ? std::vector<int64_t>{9, 0, 4} : std::vector<int64_t>(3, 10);
      param.desc.token_mode = mode;
      param.desc.combine = combine;
      run_and_check(backend, param);
    }
  }
  if (backend != SHUNT_BACKEND_CPU) return;
  SCOPED_TRACE("on two hosts");
  param.tokens = {18, 0, 4};
  param.desc.token_mode = SHUNT_TOKENS_SHARDED;
  param.desc.combine = SHUNT_COMBINE_ORDERED;
  param.mesh = {.hosts = {2, 1}, .exchange_bytes = 1};
  run_and_check(backend, param);
}

std::string describe_configs(const Layer& layer, int64_t tokens) {
  auto gate_up = sized<shunt_gemm_config>();
  auto down = gate_up;
  REQUIRE_OK(shunt_moe_get_config(layer[0].plan().get(), tokens, &gate_up, &down));
  return "gate and up: " + describe(gate_up) + "; down: " + describe(down);
}

}  // namespace shunt::test
