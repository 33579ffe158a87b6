// Bad descriptions and arguments for the layer's options beyond the common block.
#include <cmath>

#include "arguments/execution.h"
#include "moe/problem.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

constexpr shunt_moe_desc kPlain{.max_tokens = 4, .hidden = 48, .intermediate = 32, .num_experts = 8, .top_k = 2};

// A description that is spoilt through `probe`.
struct Described {
  shunt_moe_desc desc = sized(kPlain);
  shunt_mesh_desc mesh = sized<shunt_mesh_desc>({.num_ranks = 1});
  const Probe probe{[this] { return query(); }};

  shunt_status query() const {
    auto sizes = sized<shunt_sizes>();
    return shunt_moe_query_sizes(&desc, &mesh, &sizes);
  }
};

TEST(Arguments, MoeOptionsThatWouldBeIgnored) {
  Described plain;
  auto& [desc, mesh, probe] = plain;
  probe.refuses("gate_bound", desc.gate_bound, {4});
  probe.refuses("up_bound", desc.up_bound, {25});
  probe.refuses("shared_format", desc.shared_format, {SHUNT_FORMAT_FP8});
  probe.refuses("has_shared_format", desc.has_shared_format, {1});
  probe.refuses("shared_limit", desc.shared_limit, {7});
  probe.refuses("has_shared_limit", desc.has_shared_limit, {1});
  probe.refuses("has_shared_score", desc.has_shared_score, {1});
  probe.refuses("has_latent_norm", desc.has_latent_norm, {1});
  probe.refuses("norm_epsilon", desc.norm_epsilon, {1e-6F});
  probe.refuses("absent_id", desc.absent_id, {8});
  probe.refuses("skips_unmapped", desc.skips_unmapped, {1});
  probe.refuses("partial_rank", desc.partial_rank, {1});
  EXPECT_OK(plain.query());
}

TEST(Arguments, MoeOptionsOutOfRange) {
  Described full;
  auto& [desc, mesh, probe] = full;
  desc.shared_intermediate = desc.latent = 32;
  desc.activation = SHUNT_ACTIVATION_SITU;
  desc.gate_bound = desc.up_bound = 4;
  desc.num_identity_experts = 2;
  desc.shared_format = SHUNT_FORMAT_FP8;
  desc.has_shared_format = desc.has_shared_limit = desc.has_latent_norm = desc.has_absent_id = 1;
  desc.absent_id = 10;
  probe.range("weighting", desc.weighting, 0, SHUNT_WEIGHTING_INPUT);
  probe.range("num_identity_experts", desc.num_identity_experts, 0, SHUNT_MAX_EXPERTS - desc.num_experts);
  probe.refuses("gate_bound", desc.gate_bound, {0, -1, INFINITY, NAN});
  probe.refuses("up_bound", desc.up_bound, {0, -1, INFINITY, NAN});
  probe.refuses("shared_format", desc.shared_format, {-1, 100});
  probe.refuses("shared_limit", desc.shared_limit, {-1, NAN});
  probe.refuses("norm_epsilon", desc.norm_epsilon, {-1, INFINITY, NAN});
  probe.refuses("absent_id", desc.absent_id, {-1, 0, 9});
  // These three are widths of matrices in the shared experts' format.
  probe.width("hidden", desc.hidden, 16);
  probe.width("shared_intermediate", desc.shared_intermediate, 16, 0);
  probe.width("latent", desc.latent, 16, 0);
  EXPECT_OK(full.query());
}

TEST(Arguments, PartialSums) {
  Described partial;
  auto& [desc, mesh, probe] = partial;
  desc.token_mode = SHUNT_TOKENS_REPLICATED;
  desc.latent = 32;
  desc.partial_num_ranks = 3;
  probe.range("partial_num_ranks", desc.partial_num_ranks, 0, SHUNT_MAX_RANKS);
  probe.range("partial_rank", desc.partial_rank, 0, 2);
  probe.refuses("token_mode", desc.token_mode, {SHUNT_TOKENS_SHARDED, SHUNT_TOKENS_REPLICATED_SCATTER});
  probe.refuses("has_latent_norm", desc.has_latent_norm, {1});
  probe.refuses("partial_num_ranks", mesh.num_ranks, {3});
  EXPECT_OK(partial.query());
}

BACKEND_TEST(Arguments, MoeOperandsThatWouldBeIgnored) {
  const Problem problem({.tokens = {kRows}, .desc = {.activation = SHUNT_ACTIVATION_RELU2}});
  const Rank rank(backend);
  const MoeRank moe(rank, problem.model);
  const MoeCall call(moe, problem.batches[0]);
  Execution<shunt_moe_args> execution(rank, moe.plan(), call.args, shunt_moe_execute);
  const Probe& probe = execution.probe;
  shunt_moe_args& args = execution.args;
  shunt_moe_weights weights = moe.weights();
  args.weights = &weights;

  probe.refuses("weights.gate", weights.gate, {weights.up});
  probe.refuses("weights.shared_up", weights.shared_up, {weights.up});
  probe.refuses("weights.latent_in", weights.latent_in, {weights.up});
  probe.refuses("weights.latent_out", weights.latent_out, {weights.up});
  probe.refuses("weights.shared_score", weights.shared_score, {args.input});
  probe.refuses("weights.router_norm", weights.router_norm, {args.input});
  probe.refuses("weights.latent_norm", weights.latent_norm, {args.input});
  probe.refuses("shared_input", args.shared_input, {args.input});
  probe.refuses("route_weights", args.route_weights, {nullptr});  // there are no scores
  execution.finish(call.output.array());
}

BACKEND_TEST(Arguments, MoeWithEveryOperand) {
  const Problem problem({.tokens = {kRows},
                         .desc = {.hidden = kWidth,
                                  .intermediate = 32,
                                  .shared_intermediate = 32,
                                  .top_k = 2,
                                  .has_shared_score = 1,
                                  .has_router_norm = 1,
                                  .has_latent_norm = 1,
                                  .norm_epsilon = 1e-6F,
                                  .latent = 64},
                         .source = Source::kMatrix,
                         .has_bias = true,
                         .chooser = Chooser::kIdTable,
                         .has_expert_scales = true,
                         .has_router_input = true,
                         .has_shared_input = true,
                         .conventions = {SHUNT_INDEX_I64}});
  const Rank rank(backend);
  const MoeRank moe(rank, problem.model);
  const MoeCall call(moe, problem.batches[0]);
  const DeviceArray ids = zeros(rank);
  const DeviceArray route_weights = zeros(rank);
  Execution<shunt_moe_args> execution(rank, moe.plan(), call.args, shunt_moe_execute);
  const Probe& probe = execution.probe;
  shunt_moe_args& args = execution.args;
  shunt_moe_weights weights = moe.weights();
  shunt_router router = *weights.router;
  args.weights = &weights;
  weights.router = &router;

  probe.weights("weights.latent_in", weights.latent_in, 64, kWidth);
  probe.weights("weights.latent_out", weights.latent_out, kWidth, 64);
  probe.pointer("weights.shared_score", weights.shared_score, 16);
  probe.pointer("weights.router_norm", weights.router_norm, 16);
  probe.pointer("weights.latent_norm", weights.latent_norm, 16);
  probe.range("weights.vector_dtype", weights.vector_dtype, 0, SHUNT_DTYPE_F32);
  probe.optional_pointer("router_input", args.router_input, 16);
  probe.stride("router_input_stride", args.router_input_stride, kWidth, 8);
  probe.optional_pointer("shared_input", args.shared_input, 16);
  probe.stride("shared_input_stride", args.shared_input_stride, kWidth, 8);
  probe.pointer("router.id_table", router.id_table, 4);
  probe.refuses("router.id_table_rows", router.id_table_rows, {0, -1, INT64_MAX});
  probe.pointer("token_ids", args.token_ids, 8);
  probe.range("index_type", args.index_type, 0, SHUNT_INDEX_I64);
  probe.range("route_weights_type", args.route_weights_type, 0, SHUNT_REAL_F16);
  probe.overlaps("output", args.output,
                 {call.router_input.array().data() + kWidth, call.shared_input.array().data() + kWidth, args.token_ids,
                  router.id_table, router.expert_scales, weights.shared_score, weights.router_norm, weights.latent_norm,
                  weights.latent_in->data, weights.latent_out->bias});

  args.ids = ids.data<int32_t>();
  args.route_weights = route_weights.data<float>();
  args.route_weights_type = SHUNT_REAL_BF16;
  probe.pointer("ids", args.ids, 8);
  probe.stride("ids_stride", args.ids_stride, 2, 1);
  probe.optional_pointer("route_weights", args.route_weights, 2);
  probe.stride("route_weights_stride", args.route_weights_stride, 2, 1);
  execution.finish(call.output.array());
}

}  // namespace
}  // namespace shunt::test
