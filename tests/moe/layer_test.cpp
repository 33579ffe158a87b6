// The layer with random weights, against the reference.
#include <algorithm>
#include <cmath>

#include "dispatch/exchange.h"
#include "gemm/grouped_gemm.h"
#include "moe/layer.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr shunt_combine_mode kReduce = SHUNT_COMBINE_REDUCE;

enum class Source : uint8_t { kIds, kLogits, kMatrix };

struct MoeCase {
  std::string name;
  std::vector<int64_t> tokens = {23};  // of each rank
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_moe_desc desc = {};  // a size left at 0 gets a small default
  Source source = Source::kIds;
  Packing packing = Packing::kDense;
  bool has_bias = false;
  int64_t gap = 0;
  shunt_gemm_config config = {};  // of both GEMMs
};

// A model and, for each rank, a batch with the choices that it must lead to.
class Problem {
 public:
  explicit Problem(const MoeCase& param) : param_(param), config_(sized(param.config)) {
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
    model.router = random_router(random_, routing_rule(desc), has_matrix, SHUNT_DTYPE_BF16,
                                 has_matrix && param.has_bias, desc.scoring == SHUNT_SCORING_SIGMOID);
    for (const int64_t tokens : param.tokens) add_batch(tokens);
  }

  void check(const std::vector<Table>& outputs) const {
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

  Model model;
  std::vector<Batch> batches;
  std::vector<Routing> routings;

 private:
  Expert make_expert(int64_t intermediate) {
    return random_expert(random_, param_.format, model.desc.hidden, intermediate, param_.has_bias);
  }

  void add_batch(int64_t tokens) {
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

  Estimate expected(int rank, int ranks) const {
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

  MoeCase param_;
  shunt_gemm_config config_;
  Random random_;
};

std::string describe_configs(const Layer& layer, int64_t tokens) {
  auto gate_up = sized<shunt_gemm_config>();
  auto down = gate_up;
  REQUIRE_OK(shunt_moe_get_config(layer[0].plan().get(), tokens, &gate_up, &down));
  return "gate and up: " + describe(gate_up) + "; down: " + describe(down);
}

void run_and_check(shunt_backend backend, const MoeCase& param) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  SCOPED_TRACE(describe_configs(layer, param.tokens[0]));
  problem.check(layer.run(problem.batches));
}

std::vector<MoeCase> format_cases() {
  const shunt_moe_desc gpt_oss{
      .hidden = 288, .intermediate = 288, .activation = SHUNT_ACTIVATION_GPT_OSS, .renormalize = 1};
  return for_each_format<MoeCase>({
      {.name = "smallest_r1",
       .tokens = {16},
       .desc = {.hidden = 128, .intermediate = 128, .num_experts = 1, .top_k = 1}},
      {.name = "plain_r1"},
      {.name = "plain_r3", .tokens = {23, 0, 9}},
      {.name = "reduce_r1", .desc = {.combine = kReduce}},
      {.name = "reduce_r3", .tokens = {23, 0, 9}, .desc = {.combine = kReduce}},
      {.name = "one_token_r1",
       .tokens = {1},
       .desc = {.hidden = 1056, .intermediate = 544, .num_experts = 3},
       .source = Source::kMatrix},
      {.name = "tall_r1", .tokens = {330}, .desc = {.hidden = 96, .intermediate = 160, .num_experts = 3, .top_k = 2}},
      {.name = "fused_r2", .tokens = {9, 20}, .desc = {.intermediate = 256}, .packing = Packing::kFused},
      {.name = "padded_r1", .packing = Packing::kPadded, .has_bias = true, .gap = 8},
      {.name = "gpt_oss_r2",
       .tokens = {9, 20},
       .desc = gpt_oss,
       .source = Source::kMatrix,
       .packing = Packing::kInterleaved,
       .has_bias = true},
      {.name = "shared_r2", .tokens = {9, 20}, .desc = {.shared_intermediate = 288}, .source = Source::kLogits},
      {.name = "pair_r1",
       .tokens = {70},
       .desc = {.hidden = 288, .intermediate = 288, .num_experts = 3},
       .config = {.cta_group = 2}},
  });
}

// For what the weights' format hardly touches.
std::vector<MoeCase> in_bf16_and_fp8(const std::vector<MoeCase>& shapes) {
  std::vector<MoeCase> cases = for_each_format(shapes);
  std::erase_if(cases, [](const MoeCase& param) { return param.format > SHUNT_FORMAT_FP8; });
  return cases;
}

std::vector<MoeCase> shape_cases() {
  const std::vector<int64_t> eight{5, 17, 0, 1, 33, 8, 2, 16};
  const shunt_moe_desc deepseek{.shared_intermediate = 64,
                                .num_experts = 16,
                                .top_k = 4,
                                .scoring = SHUNT_SCORING_SIGMOID,
                                .renormalize = 1,
                                .num_groups = 4,
                                .top_groups = 2,
                                .routed_scale = 2.5F};
  const shunt_moe_desc widest{.hidden = 48, .intermediate = 32, .num_experts = 1024, .top_k = 32};
  std::vector<MoeCase> cases = in_bf16_and_fp8({
      {.name = "r2", .tokens = {40, 7}},
      {.name = "r8", .tokens = eight, .desc = {.num_experts = 19}},
      {.name = "reduce_r8", .tokens = eight, .desc = {.shared_intermediate = 32, .combine = kReduce}},
      {.name = "deepseek_r1", .desc = deepseek, .source = Source::kMatrix},
      {.name = "deepseek_r8", .tokens = eight, .desc = deepseek, .source = Source::kMatrix},
      {.name = "experts_1024_r1", .desc = widest, .source = Source::kLogits},
      {.name = "experts_1024_r3", .tokens = {9, 4, 12}, .desc = widest, .source = Source::kMatrix},
      {.name = "many_tokens_r1",
       .tokens = {2100},
       .desc = {.hidden = 32, .intermediate = 48},
       .source = Source::kMatrix},
      {.name = "many_tokens_r2",
       .tokens = {1100, 700},
       .desc = {.hidden = 32, .intermediate = 48},
       .source = Source::kLogits},
      {.name = "narrow_r2", .tokens = {40, 30}, .desc = {.hidden = 16, .intermediate = 16}},
      {.name = "odd_widths_r1", .desc = {.hidden = 272, .intermediate = 144, .shared_intermediate = 48}},
      {.name = "deep_r1",
       .tokens = {3},
       .desc = {.hidden = 64, .intermediate = 4112, .num_experts = 2, .top_k = 2},
       .has_bias = true},
      {.name = "much_spare_r1", .tokens = {3}, .desc = {.max_tokens = 20000}, .source = Source::kMatrix},
      {.name = "much_spare_r2", .tokens = {3, 1}, .desc = {.max_tokens = 5000}},
      {.name = "small_capacity_r2", .tokens = {9, 9}, .desc = {.max_tokens = 64, .receive_capacity = 54}},
      {.name = "role_split_r2",
       .tokens = {9, 5},
       .desc = {.hidden = 2048, .intermediate = 32, .role_split = SHUNT_TOGGLE_ON}},
      {.name = "small_tiles_r1", .tokens = {70}, .config = {.tile_m = 16, .pipeline_stages = 2, .band = 2, .grid = 2}},
  });
  cases.push_back({.name = "bf16_narrowest_r1", .tokens = {60}, .desc = {.hidden = 8, .intermediate = 8}});
  cases.push_back({.name = "bf16_widths_of_8_r2", .tokens = {9, 20}, .desc = {.hidden = 136, .intermediate = 72}});
  return cases;
}

std::vector<MoeCase> dtype_cases() {
  std::vector<MoeCase> shapes;
  for (const shunt_dtype dtype : {SHUNT_DTYPE_F16, SHUNT_DTYPE_F32}) {
    const shunt_moe_desc desc{.shared_intermediate = 32, .dtype = dtype};
    const shunt_moe_desc reducing{.shared_intermediate = 32, .dtype = dtype, .combine = kReduce};
    const std::string name = dtype_name(dtype) + "_tokens";
    shapes.push_back({.name = name + "_r1", .desc = desc, .source = Source::kMatrix, .gap = 8});
    shapes.push_back({.name = name + "_r2", .tokens = {9, 20}, .desc = desc, .source = Source::kLogits});
    shapes.push_back({.name = name + "_reduce_r1", .desc = reducing, .source = Source::kLogits, .gap = 8});
    shapes.push_back({.name = name + "_reduce_r2", .tokens = {9, 20}, .desc = reducing, .gap = 8});
  }
  return in_bf16_and_fp8(shapes);
}

// A limit of 1 cuts a sixth of the gates and a third of the ups.
std::vector<MoeCase> activation_cases() {
  const std::string names[] = {"swiglu", "geglu", "geglu_tanh", "gpt_oss"};
  std::vector<MoeCase> shapes;
  for (shunt_activation activation = 0; activation < std::ssize(names); ++activation) {
    shapes.push_back({.name = names[activation], .desc = {.activation = activation}, .has_bias = true});
    shapes.push_back({.name = names[activation] + "_limited",
                      .desc = {.shared_intermediate = 32, .activation = activation, .activation_limit = 1.0F}});
  }
  return in_bf16_and_fp8(shapes);
}

std::vector<MoeCase> replicated_cases() {
  std::vector<MoeCase> shapes;
  for (const shunt_token_mode mode : {SHUNT_TOKENS_REPLICATED, SHUNT_TOKENS_REPLICATED_SCATTER}) {
    const std::string name = mode == SHUNT_TOKENS_REPLICATED ? "partial" : "scatter";
    const shunt_moe_desc desc{.shared_intermediate = 32, .token_mode = mode};
    shapes.push_back({.name = name + "_r1", .desc = desc, .gap = mode == SHUNT_TOKENS_REPLICATED ? 8 : 0});
    shapes.push_back({.name = name + "_r3", .tokens = {23, 23, 23}, .desc = desc, .source = Source::kMatrix});
    shapes.push_back({.name = name + "_r8", .tokens = std::vector<int64_t>(8, 5), .desc = desc});
    shapes.push_back({.name = name + "_reduce_r2",
                      .tokens = {19, 19},
                      .desc = {.max_tokens = 50,
                               .shared_intermediate = 32,
                               .dtype = SHUNT_DTYPE_F32,
                               .combine = kReduce,
                               .token_mode = mode},
                      .source = Source::kLogits});
  }
  return in_bf16_and_fp8(shapes);
}

BACKEND_CASES(Moe, Format, format_cases()) { run_and_check(backend, param); }
BACKEND_CASES(Moe, Shape, shape_cases()) { run_and_check(backend, param); }
BACKEND_CASES(Moe, Dtype, dtype_cases()) { run_and_check(backend, param); }
BACKEND_CASES(Moe, Activation, activation_cases()) { run_and_check(backend, param); }
BACKEND_CASES(Moe, Replicated, replicated_cases()) { run_and_check(backend, param); }

BACKEND_CASES(
    MoeRanks, OrderedGivesTheSameBits,
    in_bf16_and_fp8({
        {.name = "r1", .tokens = {150}, .desc = {.shared_intermediate = 32, .dtype = SHUNT_DTYPE_F32}},
        {.name = "deep_r1", .tokens = {2}, .desc = {.hidden = 64, .intermediate = 2048, .num_experts = 3}},
        {.name = "r3", .tokens = {60, 3, 41}, .desc = {.dtype = SHUNT_DTYPE_F32}, .source = Source::kMatrix},
        {.name = "scatter_r3", .tokens = {20, 20, 20}, .desc = {.token_mode = SHUNT_TOKENS_REPLICATED_SCATTER}},
    })) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  const std::vector<Table> first = layer.run(problem.batches);
  problem.check(first);
  const std::vector<MoeCall> calls = layer.prepare(problem.batches);
  Random random;
  for (int round = 0; round < 6; ++round) {
    for (const MoeCall& call : calls) call.moe.workspace().fill(static_cast<uint8_t>(round * 0x31));
    for (const MoeCall& call : calls) {
      call.moe.rank().delay(random.below(300));
      call.execute();
    }
    layer.finish();
    for (size_t rank = 0; rank < calls.size(); ++rank) EXPECT_TRUE(is_equal(calls[rank].output.read(), first[rank]));
  }
}

BACKEND_CASES(
    Moe, DirtyPadding,
    in_bf16_and_fp8({{.name = "r1"},
                     {.name = "r2", .tokens = {23, 9}},
                     {.name = "matrix_r1", .desc = {.shared_intermediate = 32}, .source = Source::kMatrix}})) {
  Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  std::vector<Table> expected = layer.run(problem.batches);
  problem.batches[0].tokens.fill_row(11, NAN);
  expected[0].fill_row(11, NAN);
  const std::vector<Table> got = layer.run(problem.batches);
  for (size_t rank = 0; rank < got.size(); ++rank) EXPECT_TRUE(is_equal(got[rank], expected[rank]));
}

BACKEND_CASES(Moe, CountsTheLoad,
              in_bf16_and_fp8({{.name = "r1", .source = Source::kMatrix}, {.name = "r2", .tokens = {23, 9}}})) {
  const Problem problem(param);
  const Layer layer(backend, static_cast<int>(param.tokens.size()), problem.model);
  std::vector<MoeCall> calls = layer.prepare(problem.batches);
  std::vector<DeviceArray> loads;
  for (MoeCall& call : calls) {
    call.args.expert_load = loads.emplace_back(call.moe.rank(), std::vector<int64_t>(6, 100)).data<int64_t>();
  }
  for (const MoeCall& call : calls) call.execute();
  layer.finish();
  for (size_t rank = 0; rank < calls.size(); ++rank) {
    std::vector<int64_t> expected;
    for (int32_t id = 0; id < 6; ++id) expected.push_back(100 + std::ranges::count(problem.routings[rank].ids, id));
    EXPECT_EQ(loads[rank].read<int64_t>(), expected);
  }
}

// Two slots on each of four ranks: expert 0 has one on every rank, and takes most of the tokens.
BACKEND_CASES(Moe, ReplicatingTheHotExpert,
              in_bf16_and_fp8({{.name = "r4",
                                .tokens = {32, 32, 32, 32},
                                .desc = {.num_experts = 5, .top_k = 2, .num_slots = 8, .max_replicas = 4}}})) {
  Problem problem(param);
  problem.model.slot_experts = {0, 1, 0, 2, 0, 3, 0, 4};
  std::vector<Ids> ids;
  for (size_t rank = 0; rank < 4; ++rank) {
    for (size_t token = 0; token < 32; ++token) problem.batches[rank].ids[2 * token] = 0;
    problem.routings[rank].ids = ids.emplace_back(problem.batches[rank].ids);
  }
  const std::vector<int32_t> alone{0, -1, -1, -1, 1, -1, -1, -1, 3, -1, -1, -1, 5, -1, -1, -1, 7, -1, -1, -1};
  std::vector<int32_t> replicated = alone;
  std::ranges::copy(std::vector{0, 2, 4, 6}, replicated.begin());

  const Layer layer(backend, 4, problem.model);
  layer.set_expert_map(alone);
  const std::vector<Table> before = layer.run(problem.batches);
  problem.check(before);
  layer.set_expert_map(replicated);
  const std::vector<Table> after = layer.run(problem.batches);
  for (size_t rank = 0; rank < 4; ++rank) EXPECT_TRUE(is_equal(after[rank], before[rank]));

  const Exchange exchange(backend,
                          {.tokens = param.tokens, .num_experts = 5, .top_k = 2, .num_slots = 8, .max_replicas = 4});
  const auto busiest = [&](const std::vector<int32_t>& map) {
    Random random;
    const Step step(exchange, random, ids, map);
    step.queue();
    exchange.finish();
    int32_t rows = 0;
    for (int rank = 0; rank < 4; ++rank) rows = std::max(rows, step.offsets(rank).back());
    return rows;
  };
  EXPECT_LT(2 * busiest(replicated), busiest(alone));
}

BACKEND_CASES(Moe, ReplicatedTokensFollowAMap,
              in_bf16_and_fp8({{.name = "r3",
                                .tokens = {20, 20, 20},
                                .desc = {.num_experts = 3,
                                         .top_k = 2,
                                         .token_mode = SHUNT_TOKENS_REPLICATED_SCATTER,
                                         .num_slots = 6,
                                         .max_replicas = 3}}})) {
  Problem problem(param);
  problem.model.slot_experts = {2, 0, 0, 1, 0, 2};
  const Layer layer(backend, 3, problem.model);
  layer.set_expert_map({1, 2, 4, 3, -1, -1, 5, 0, -1});
  problem.check(layer.run(problem.batches));
}

}  // namespace
}  // namespace shunt::test
