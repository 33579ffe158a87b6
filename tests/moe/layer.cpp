#include "moe/layer.h"

#include <algorithm>
#include <cstring>

#include "support/compare.h"

namespace shunt::test {
namespace {

std::vector<const Expert*> local_experts(const Rank& rank, const Model& model) {
  const int64_t slots = model.slot_experts.empty() ? std::ssize(model.experts) : std::ssize(model.slot_experts);
  const int ranks = std::max(rank.count(), model.desc.partial_num_ranks);
  const int own = std::max(rank.index(), model.desc.partial_rank);
  std::vector<const Expert*> experts;
  for (int64_t slot = part_start(slots, ranks, own); slot < part_start(slots, ranks, own + 1); ++slot) {
    experts.push_back(&model.experts[model.slot_experts.empty() ? slot : model.slot_experts[slot]]);
  }
  return experts;
}

shunt_real_type real_type(shunt_dtype dtype) {
  if (dtype == SHUNT_DTYPE_F32) return SHUNT_REAL_F32;
  return dtype == SHUNT_DTYPE_BF16 ? SHUNT_REAL_BF16 : SHUNT_REAL_F16;
}

Table as_row(const std::vector<float>& values) {
  Table row(1, std::ssize(values));
  row.values.assign(values.begin(), values.end());
  return row;
}

// The gaps hold an id that would be reported if it were read.
Bytes index_bytes(const Ids& ids, int64_t width, int64_t gap, shunt_index_type type) {
  const size_t bytes = type == SHUNT_INDEX_I64 ? sizeof(int64_t) : sizeof(int32_t);
  Bytes all(ids.size() / width * (width + gap) * bytes, 0x7F);
  for (size_t at = 0; at < ids.size(); ++at) {
    const int64_t id = ids[at];
    std::memcpy(&all[(at / width * (width + gap) + at % width) * bytes], &id, bytes);
  }
  return all;
}

Bytes id_bytes(const Batch& batch, int32_t top_k) {
  return index_bytes(batch.ids, top_k, batch.conventions.choice_gap, batch.conventions.index_type);
}

int64_t first_output_row(const MoeRank& moe, int64_t tokens) {
  if (moe.desc().token_mode != SHUNT_TOKENS_REPLICATED_SCATTER) return 0;
  return part_start(tokens, moe.rank().count(), moe.rank().index());
}

int64_t output_rows(const MoeRank& moe, int64_t tokens) {
  if (moe.desc().token_mode != SHUNT_TOKENS_REPLICATED_SCATTER) return tokens;
  return part_start(tokens, moe.rank().count(), moe.rank().index() + 1) - first_output_row(moe, tokens);
}

DeviceMatrix optional_matrix(const Rank& rank, const Table& values, shunt_dtype dtype, int64_t gap) {
  return {rank, values, dtype, values.rows > 0 ? gap : 0};
}

}  // namespace

shunt_route_desc routing_rule(const shunt_moe_desc& desc) {
  return {.hidden = desc.hidden,
          .num_experts = desc.num_experts + desc.num_identity_experts,
          .top_k = desc.top_k,
          .scoring = desc.scoring,
          .renormalize = desc.renormalize,
          .num_groups = desc.num_groups,
          .top_groups = desc.top_groups,
          .routed_scale = desc.routed_scale,
          .group_ranking = desc.group_ranking};
}

MoeRank::MoeRank(const Rank& rank, const Model& model)
    : rank_(rank),
      desc_(sized(model.desc)),
      plan_(rank, shunt_moe_plan, desc_),
      workspace_(rank, plan_.sizes().workspace_bytes),
      expert_map_(rank, sizeof(int32_t) * desc_.num_experts * desc_.max_replicas),
      router_(rank, model.router) {
  const auto [gate, up, down] = upload(local_experts(rank, model), model);
  const auto [shared_gate, shared_up, shared_down] =
      upload(model.shared ? std::vector{&*model.shared} : std::vector<const Expert*>(), model);
  weights_ = sized<shunt_moe_weights>({.gate = gate,
                                       .up = up,
                                       .down = down,
                                       .shared_gate = shared_gate,
                                       .shared_up = shared_up,
                                       .shared_down = shared_down,
                                       .router = complete_router(model),
                                       .latent_in = upload(model.extras.latent_in, model),
                                       .latent_out = upload(model.extras.latent_out, model),
                                       .shared_score = upload(model.extras.shared_score, model.vector_dtype),
                                       .router_norm = upload(model.router.norm, model.vector_dtype),
                                       .latent_norm = upload(model.extras.latent_norm, model.vector_dtype),
                                       .vector_dtype = model.vector_dtype});
}

std::array<const shunt_weights*, 3> MoeRank::upload(const std::vector<const Expert*>& experts, const Model& model) {
  Tensor gate;
  Tensor up;
  Tensor down;
  for (const Expert* expert : experts) {
    gate.push_back(&expert->gate);
    up.push_back(&expert->up);
    down.push_back(&expert->down);
  }
  const DeviceWeights& first = matrices_.emplace_back(rank_, std::vector{gate, up}, model.packing);
  const DeviceWeights& second = matrices_.emplace_back(rank_, std::vector<Tensor>{down}, model.packing);
  const bool has_gate = desc_.activation != SHUNT_ACTIVATION_RELU2;
  return {has_gate ? with_biases(first.view(0), gate, model.bias_dtype) : nullptr,
          with_biases(first.view(1), up, model.bias_dtype), with_biases(second.view(), down, model.bias_dtype)};
}

const shunt_weights* MoeRank::upload(const std::optional<Projection>& projection, const Model& model) {
  if (!projection) return nullptr;
  const Tensor tensor{&*projection};
  return with_biases(matrices_.emplace_back(rank_, std::vector<Tensor>{tensor}).view(), tensor, model.bias_dtype);
}

// DeviceWeights has them in F32. A gap of one element leaves the others no more aligned than they need be.
const shunt_weights* MoeRank::with_biases(const shunt_weights* view, const Tensor& tensor, shunt_dtype dtype) {
  if (view == nullptr || view->bias == nullptr || dtype == SHUNT_DTYPE_F32) return view;
  Table biases(0, tensor[0]->matrix.rows);
  for (const Projection* expert : tensor) biases.append(as_row(expert->bias));
  const DeviceMatrix uploaded(rank_, biases, dtype, 1);
  shunt_weights& copy = views_.emplace_back(*view);
  copy.bias = arrays_.emplace_back(uploaded.array()).data<float>();
  copy.bias_expert_stride = uploaded.stride();
  copy.bias_type = real_type(dtype);
  return &copy;
}

const shunt_router* MoeRank::complete_router(const Model& model) {
  const Router& router = model.router;
  if (router_.view() == nullptr && router.expert_scales.empty() && model.id_table.empty()) return nullptr;
  router_view_ = router_.view() != nullptr ? *router_.view() : sized<shunt_router>();
  if (model.bias_dtype != SHUNT_DTYPE_F32) {
    router_view_.logit_bias = static_cast<const float*>(upload(as_row(router.logit_bias), model.bias_dtype));
    router_view_.choice_bias = static_cast<const float*>(upload(as_row(router.choice_bias), model.bias_dtype));
    router_view_.logit_bias_type = router_view_.choice_bias_type = real_type(model.bias_dtype);
  }
  router_view_.expert_scales = arrays_.emplace_back(rank_, router.expert_scales).data<float>();
  router_view_.id_table = arrays_.emplace_back(rank_, model.id_table).data<int32_t>();
  router_view_.id_table_rows = std::ssize(model.id_table) / desc_.top_k;
  return &router_view_;
}

const void* MoeRank::upload(const Table& rows, shunt_dtype dtype) {
  return arrays_.emplace_back(rank_, to_bytes(rows, dtype)).data();
}

shunt_status MoeRank::try_execute(const shunt_moe_args& args) const {
  return shunt_moe_execute(plan_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream());
}

MoeCall::MoeCall(const MoeRank& moe, const Batch& batch)
    : moe(moe),
      input(moe.rank(), batch.tokens, moe.desc().dtype, batch.gap),
      ids(moe.rank(), id_bytes(batch, moe.desc().top_k)),
      weights(
          optional_matrix(moe.rank(), batch.weights, batch.conventions.weights_dtype, batch.conventions.choice_gap)),
      logits(optional_matrix(moe.rank(), batch.logits, batch.logits_dtype, batch.gap)),
      output(moe.rank(), output_rows(moe, batch.tokens.rows), moe.desc().hidden, moe.desc().dtype, batch.gap),
      router_input(optional_matrix(moe.rank(), batch.router_tokens, moe.desc().dtype, batch.gap)),
      shared_input(optional_matrix(moe.rank(), batch.shared_tokens, moe.desc().dtype, batch.gap)),
      token_ids(moe.rank(), index_bytes(batch.token_ids, 1, 0, batch.conventions.index_type)),
      args(sized<shunt_moe_args>({.num_tokens = batch.tokens.rows,
                                  .input = input.data(),
                                  .input_stride = input.stride(),
                                  .output = output.data(),
                                  .output_stride = output.stride(),
                                  .weights = &moe.weights(),
                                  .ids = ids.data<int32_t>(),
                                  .route_weights = weights.array().data<float>(),
                                  .logits = logits.data(),
                                  .logits_stride = logits.stride(),
                                  .expert_map = moe.expert_map().data<int32_t>(),
                                  .logits_dtype = batch.logits_dtype,
                                  .router_input = router_input.data(),
                                  .router_input_stride = router_input.stride(),
                                  .shared_input = shared_input.data(),
                                  .shared_input_stride = shared_input.stride(),
                                  .token_ids = token_ids.data<int32_t>(),
                                  .route_weights_stride = weights.stride(),
                                  .index_type = batch.conventions.index_type,
                                  .route_weights_type = real_type(batch.conventions.weights_dtype)})) {
  const shunt_moe_desc& desc = moe.desc();
  if (batch.conventions.choice_gap > 0) args.ids_stride = desc.top_k + batch.conventions.choice_gap;
  if (batch.conventions.is_in_place) {
    args.output = input.array().data() + first_output_row(moe, args.num_tokens) * desc.hidden * bytes_of(desc.dtype);
  }
}

void MoeCall::write(const Batch& batch) const {
  input.write(batch.tokens);
  ids.write(id_bytes(batch, moe.desc().top_k));
  weights.write(batch.weights);
  logits.write(batch.logits);
  router_input.write(batch.router_tokens);
  shared_input.write(batch.shared_tokens);
  token_ids.write(index_bytes(batch.token_ids, 1, 0, batch.conventions.index_type));
  output.array().fill();
}

Table MoeCall::result() const {
  if (args.output == output.data()) return output.read();
  return input.read(first_output_row(moe, args.num_tokens), output_rows(moe, args.num_tokens));
}

Layer::Layer(shunt_backend backend, int num_ranks, const Model& model, const RankOptions& options)
    : ranks_(backend, num_ranks, options) {
  for (const Rank& rank : ranks_) members_.emplace_back(rank, model);
  ranks_.connect();
}

std::vector<MoeCall> Layer::prepare(const std::vector<Batch>& batches) const {
  std::vector<MoeCall> calls;
  calls.reserve(members_.size());
  for (const MoeRank& member : members_) calls.emplace_back(member, batches.at(calls.size()));
  return calls;
}

void Layer::finish(shunt_status status, std::string_view fragment) const {
  for (const MoeRank& member : members_) {
    EXPECT_STATUS(member.plan().finish(), status, fragment) << "rank " << member.rank().index();
  }
}

std::vector<Table> Layer::run(const std::vector<Batch>& batches, shunt_status status, std::string_view fragment) const {
  const std::vector<MoeCall> calls = prepare(batches);
  for (const MoeCall& call : calls) call.execute();
  finish(status, fragment);
  std::vector<Table> outputs;
  outputs.reserve(calls.size());
  for (const MoeCall& call : calls) outputs.push_back(call.result());
  return outputs;
}

void Layer::set_expert_map(const std::vector<int32_t>& map) const {
  for (const MoeRank& member : members_) member.expert_map().write(map);
}

// The true noise is about 0.7 modelled deviations. It can near 1.7 only if one rounding rules a few rows.
testing::AssertionResult is_within_noise(const Table& got, const Estimate& expected) {
  testing::AssertionResult result = is_close(got, expected.value, expected.tolerance);
  if (!result) return result;
  const double deviations = rms_deviations(got, expected);
  if (deviations <= 1.0) return result;
  return testing::AssertionFailure() << "the errors' root mean square is " << deviations << " modelled deviations";
}

}  // namespace shunt::test
