// The layer at the sizes of published models, past 32-bit offsets, and as the batch grows.
#include "moe/big_model.h"
#include "moe/fixture.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr shunt_combine_mode kReduce = SHUNT_COMBINE_REDUCE;

struct Size {
  std::string name;
  shunt_moe_desc desc;
  int64_t vocabulary = 0;  // if a table gives the choices
};

shunt_moe_desc qwen3_30b(shunt_format format) {
  return {.hidden = 2048, .intermediate = 768, .num_experts = 128, .top_k = 8, .format = format, .renormalize = 1};
}

shunt_moe_desc qwen3_235b(shunt_format format) {
  return {.hidden = 4096, .intermediate = 1536, .num_experts = 128, .top_k = 8, .format = format, .renormalize = 1};
}

std::vector<Size> published_sizes() {
  std::vector<Size> sizes;
  for (const shunt_format format : {SHUNT_FORMAT_FP8, SHUNT_FORMAT_BF16}) {
    const std::string prefix = format_name(format) + "_";
    sizes.push_back({prefix + "qwen3_30b", qwen3_30b(format)});
    sizes.push_back({prefix + "qwen3_235b", qwen3_235b(format)});
    sizes.push_back(
        {prefix + "mixtral",
         {.hidden = 4096, .intermediate = 14336, .num_experts = 8, .top_k = 2, .format = format, .renormalize = 1}});
    sizes.push_back({prefix + "deepseek_v3",
                     {.hidden = 7168,
                      .intermediate = 2048,
                      .shared_intermediate = 2048,
                      .num_experts = 256,
                      .top_k = 8,
                      .format = format,
                      .scoring = SHUNT_SCORING_SIGMOID,
                      .renormalize = 1,
                      .num_groups = 8,
                      .top_groups = 4,
                      .routed_scale = 2.5F}});
  }
  sizes.push_back({"mxfp4_gpt_oss_120b",
                   {.hidden = 2880,
                    .intermediate = 2880,
                    .num_experts = 128,
                    .top_k = 4,
                    .format = SHUNT_FORMAT_MXFP4,
                    .activation = SHUNT_ACTIVATION_GPT_OSS,
                    .renormalize = 1}});
  return sizes;
}

EXEMPT_SUITE(FullSize, kEverySanitizer);  // too large

CUDA_CASES(FullSize, MatchesTheReference, published_sizes()) {
  const BigModel model(backend, param.desc);
  model.run_and_check({.tokens = {1, 16, 128, 1024, 8192}});
  model.run_and_check({.combine = kReduce, .tokens = {4, 8192}});
  model.run_and_check({.ranks = 8, .tokens = {2, 1024}});
}

// Narrow experts gather their rows and claim two tiles at a time, and wide ones read copies of their tokens.
std::vector<Size> overlapping_sizes() {
  std::vector<Size> sizes;
  for (const shunt_format format : {SHUNT_FORMAT_BF16, SHUNT_FORMAT_FP8, SHUNT_FORMAT_MXFP4_W4A8}) {
    const std::string prefix = format_name(format) + "_";
    sizes.push_back({prefix + "narrow",
                     {.hidden = 4096,
                      .intermediate = 128,
                      .shared_intermediate = 256,
                      .num_experts = 600,
                      .top_k = 2,
                      .format = format}});
    sizes.push_back(
        {prefix + "wide", {.hidden = 2048, .intermediate = 1664, .num_experts = 24, .top_k = 2, .format = format}});
  }
  return sizes;
}

// The second GEMM starts while the first one's last wave runs, and its results overwrite that GEMM's inputs. Each batch
// fills a plan of its own, whose workspace is dirty, so a row that is read too early or overwritten too early shows.
CUDA_CASES(FullSize, StartsTheSecondGemmEarly, overlapping_sizes()) {
  const BigModel model(backend, param.desc);
  for (const int64_t tokens : {150, 700, 1600, 3000, 5000}) model.run_and_check({.tokens = {tokens}});
}

// Between them, these models have every option of the block.
std::vector<Size> published_blocks() {
  constexpr shunt_format kFp8 = SHUNT_FORMAT_FP8;
  constexpr shunt_scoring kSigmoid = SHUNT_SCORING_SIGMOID;
  return {
      {"qwen3_5",
       {.hidden = 2048,
        .intermediate = 512,
        .shared_intermediate = 512,
        .num_experts = 256,
        .top_k = 8,
        .format = kFp8,
        .renormalize = 1,
        .has_shared_score = 1}},
      {"deepseek_v4_flash",
       {.hidden = 4096,
        .intermediate = 2048,
        .shared_intermediate = 2048,
        .num_experts = 256,
        .top_k = 6,
        .format = SHUNT_FORMAT_MXFP4,
        .activation_limit = 10,
        .scoring = SHUNT_SCORING_SQRT_SOFTPLUS,
        .renormalize = 1,
        .routed_scale = 1.5F,
        .has_shared_format = 1,
        .shared_format = SHUNT_FORMAT_MXFP8},
       129280},
      {"gemma4",
       {.hidden = 2816,
        .intermediate = 704,
        .num_experts = 128,
        .top_k = 8,
        .activation = SHUNT_ACTIVATION_GEGLU_TANH,
        .renormalize = 1,
        .has_router_norm = 1,
        .norm_epsilon = 1e-6F}},
      {"nemotron_nano",
       {.hidden = 2688,
        .intermediate = 1856,
        .shared_intermediate = 3712,
        .num_experts = 128,
        .top_k = 6,
        .format = kFp8,
        .activation = SHUNT_ACTIVATION_RELU2,
        .scoring = kSigmoid,
        .renormalize = 1}},
      {"nemotron_super",
       {.hidden = 4096,
        .intermediate = 2688,
        .shared_intermediate = 5376,
        .num_experts = 512,
        .top_k = 22,
        .activation = SHUNT_ACTIVATION_RELU2,
        .scoring = kSigmoid,
        .renormalize = 1,
        .latent = 1024}},
      {"kimi_k3",
       {.hidden = 7168,
        .intermediate = 3072,
        .shared_intermediate = 6144,
        .num_experts = 896,
        .top_k = 16,
        .format = SHUNT_FORMAT_MXFP4,
        .activation = SHUNT_ACTIVATION_SITU,
        .scoring = kSigmoid,
        .renormalize = 1,
        .gate_bound = 4,
        .up_bound = 25,
        .has_shared_format = 1,
        .shared_format = SHUNT_FORMAT_BF16,
        .has_latent_norm = 1,
        .norm_epsilon = 1e-5F,
        .latent = 3584}},
      {"ling_3_flash",
       {.hidden = 2560,
        .intermediate = 768,
        .shared_intermediate = 768,
        .num_experts = 512,
        .top_k = 8,
        .format = kFp8,
        .activation = SHUNT_ACTIVATION_SWIGLU_CAPPED,
        .activation_limit = 4,
        .scoring = kSigmoid,
        .renormalize = 1,
        .num_groups = 8,
        .top_groups = 4,
        .has_shared_limit = 1,
        .shared_limit = 1}},
      {"llama4_scout",
       {.hidden = 5120,
        .intermediate = 8192,
        .shared_intermediate = 8192,
        .num_experts = 16,
        .top_k = 1,
        .scoring = kSigmoid,
        .weighting = SHUNT_WEIGHTING_INPUT}},
      {"longcat_flash",
       {.hidden = 6144,
        .intermediate = 2048,
        .num_experts = 512,
        .top_k = 12,
        .format = kFp8,
        .routed_scale = 6,
        .num_identity_experts = 256}},
      {"deepseek_v2",
       {.hidden = 5120,
        .intermediate = 1536,
        .shared_intermediate = 3072,
        .num_experts = 160,
        .top_k = 6,
        .num_groups = 8,
        .top_groups = 3,
        .routed_scale = 16,
        .group_ranking = SHUNT_GROUP_RANKING_BEST}},
  };
}

CUDA_CASES(FullSize, BlockMatchesTheReference, published_blocks()) {
  const BigModel model(backend, param.desc, /*favours_last_expert=*/false, param.vocabulary);
  model.run_and_check({.tokens = {1, 16, 2048}});
  model.run_and_check({.combine = kReduce, .tokens = {128}});
  model.run_and_check({.ranks = 8, .tokens = {2, 256}});
}

EXEMPT_TEST(Moe, OnePlanServesGrowingBatches, kThreadSanitizer);  // slow, and more of the same
BACKEND_TEST(Moe, OnePlanServesGrowingBatches) {
  const BigModel model(backend, {.hidden = 256,
                                 .intermediate = 128,
                                 .shared_intermediate = 128,
                                 .num_experts = 16,
                                 .top_k = 4,
                                 .format = SHUNT_FORMAT_FP8});
  model.run_and_check({.tokens = {1, 16, 1100}});
  model.run_and_check({.ranks = 3, .combine = kReduce, .tokens = {600, 2}});
}

CUDA_TEST(FullSize, TenPrefillsAtOnce) {
  BigModel(backend, qwen3_30b(SHUNT_FORMAT_FP8)).run_and_check({.tokens = {8192, 81920}});
}

shunt_sizes sizes_of(shunt_moe_desc desc, int64_t tokens, shunt_combine_mode combine, int32_t ranks) {
  desc.max_tokens = tokens;
  desc.combine = combine;
  desc = sized(desc);
  const auto mesh = sized<shunt_mesh_desc>({.num_ranks = ranks});
  auto sizes = sized<shunt_sizes>();
  REQUIRE_OK(shunt_moe_query_sizes(&desc, &mesh, &sizes));
  return sizes;
}

TEST(Workspace, GrowsNoFasterThanTheBatch) {
  for (const auto& [name, desc, vocabulary] : published_sizes()) {
    for (const auto& [combine, ranks] : {std::pair{SHUNT_COMBINE_ORDERED, 1},
                                         {SHUNT_COMBINE_REDUCE, 1},
                                         {SHUNT_COMBINE_ORDERED, 8},
                                         {SHUNT_COMBINE_REDUCE, 8}}) {
      SCOPED_TRACE(name + ", combine mode " + std::to_string(combine) + ", ranks " + std::to_string(ranks));
      const shunt_sizes small = sizes_of(desc, 8192, combine, ranks);
      const shunt_sizes large = sizes_of(desc, 81920, combine, ranks);
      EXPECT_LE(large.workspace_bytes, 10 * small.workspace_bytes);
      EXPECT_LE(large.peer_bytes, 10 * small.peer_bytes);
    }
  }
}

TEST(Workspace, StaysSmallForQwen3) {
  EXPECT_LT(sizes_of(qwen3_235b(SHUNT_FORMAT_FP8), 8192, SHUNT_COMBINE_ORDERED, 1).workspace_bytes, 750'000'000U);
  EXPECT_LT(sizes_of(qwen3_235b(SHUNT_FORMAT_FP8), 8192, kReduce, 1).workspace_bytes, 400'000'000U);
}

EXEMPT_SUITE(Large, kEverySanitizer);  // too large

// 37,450 * 8 rows of 7,168 are just over 2^31 elements.
CUDA_CASES(Large, ManyRows,
           (std::vector<Size>{
               {"fp8", {.hidden = 7168, .intermediate = 128, .num_experts = 8, .top_k = 8, .format = SHUNT_FORMAT_FP8}},
               {"bf16", {.hidden = 7168, .intermediate = 128, .num_experts = 8, .top_k = 8}}})) {
  const BigModel model(backend, param.desc);
  model.run_and_check({.tokens = {37450}});
  const bool is_fp8 = param.desc.format == SHUNT_FORMAT_FP8;
  model.run_and_check(is_fp8 ? BigModel::Run{.ranks = 2, .tokens = {37450}}
                             : BigModel::Run{.combine = kReduce, .tokens = {37450}});
}

// Each tensor holds 4.4 GB.
CUDA_TEST(Large, LastExpert) {
  const shunt_moe_desc desc{.hidden = 7168,
                            .intermediate = 2048,
                            .num_experts = 300,
                            .top_k = 1,
                            .format = SHUNT_FORMAT_FP8,
                            .renormalize = 1};
  BigModel(backend, desc, /*favours_last_expert=*/true).run_and_check({.tokens = {4}});
}

// The rows of the input and the output, and the two experts, lie more than 2^32 bytes apart in memory that is otherwise
// never touched; so this also fits the CPU.
BACKEND_CASES(Large, Strides, (std::vector<FixtureMode>{{"fp8"}, {"bf16_reduce", SHUNT_FORMAT_BF16, kReduce}})) {
  constexpr int64_t kStrideBytes = (int64_t{1} << 32) + (1 << 20);
  constexpr int64_t kSpacing = 1 << 16;
  const Model model = fixture_model({.num_experts = 2, .top_k = 1}, param);
  const Layer layer(backend, 1, model);
  const Rank& rank = layer.ranks()[0];
  Batch batch = fixture_batch(model, 2, {0, 1});
  batch.tokens.fill_row(1, 2.0);
  const MoeCall call(layer[0], batch);

  void* block = nullptr;
  REQUIRE_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, kStrideBytes + 5 * kSpacing, &block));
  const std::shared_ptr<void> owner(block, [&](void* data) { shunt_memory_free(rank.context(), data); });
  auto* next = static_cast<uint8_t*>(block);
  const auto spread = [&](const void* dense, size_t bytes) {
    rank.copy(next, dense, bytes);
    rank.copy(next + kStrideBytes, static_cast<const uint8_t*>(dense) + bytes, bytes);
    return std::exchange(next, next + kSpacing);
  };

  shunt_weights matrices[] = {*layer[0].weights().gate, *layer[0].weights().up, *layer[0].weights().down};
  for (shunt_weights& matrix : matrices) {
    matrix.data = spread(matrix.data, model.experts[0].gate.matrix.codes.size());
    matrix.expert_stride = kStrideBytes * 8 / code_type(param.format).bits();
  }
  const auto weights = sized<shunt_moe_weights>({.gate = &matrices[0], .up = &matrices[1], .down = &matrices[2]});
  const size_t row_bytes = call.input.array().size() / 2;
  shunt_moe_args args = call.args;
  args.weights = &weights;
  args.input = spread(args.input, row_bytes);
  uint8_t* const output = spread(args.output, row_bytes);
  args.output = output;
  args.input_stride = args.output_stride = kStrideBytes / 2;
  EXPECT_OK(layer[0].try_execute(args));
  for (const int row : {0, 1})
    rank.copy(call.output.array().data() + row * row_bytes, output + row * kStrideBytes, row_bytes);
  layer.finish();
  EXPECT_TRUE(has_rows(call.output.read(), {1, 8}));
}

}  // namespace
}  // namespace shunt::test
