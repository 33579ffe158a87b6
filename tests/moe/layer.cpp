#include "moe/layer.h"

#include "support/compare.h"

namespace shunt::test {
namespace {

std::vector<const Expert*> local_experts(const Rank& rank, const Model& model) {
  const int64_t slots = model.slot_experts.empty() ? std::ssize(model.experts) : std::ssize(model.slot_experts);
  std::vector<const Expert*> experts;
  for (int64_t slot = part_start(slots, rank.count(), rank.index());
       slot < part_start(slots, rank.count(), rank.index() + 1); ++slot) {
    experts.push_back(&model.experts[model.slot_experts.empty() ? slot : model.slot_experts[slot]]);
  }
  return experts;
}

// Gate and up, and down.
std::pair<DeviceWeights, DeviceWeights> upload(const Rank& rank, const std::vector<const Expert*>& experts,
                                               Packing packing) {
  Tensor gate;
  Tensor up;
  Tensor down;
  for (const Expert* expert : experts) {
    gate.push_back(&expert->gate);
    up.push_back(&expert->up);
    down.push_back(&expert->down);
  }
  return {{rank, {gate, up}, packing}, {rank, {down}, packing}};
}

int64_t output_rows(const MoeRank& moe, int64_t tokens) {
  if (moe.desc().token_mode != SHUNT_TOKENS_REPLICATED_SCATTER) return tokens;
  const Rank& rank = moe.rank();
  return part_start(tokens, rank.count(), rank.index() + 1) - part_start(tokens, rank.count(), rank.index());
}

}  // namespace

shunt_route_desc routing_rule(const shunt_moe_desc& desc) {
  return {.hidden = desc.hidden,
          .num_experts = desc.num_experts,
          .top_k = desc.top_k,
          .scoring = desc.scoring,
          .renormalize = desc.renormalize,
          .num_groups = desc.num_groups,
          .top_groups = desc.top_groups,
          .routed_scale = desc.routed_scale};
}

MoeRank::MoeRank(const Rank& rank, const Model& model)
    : rank_(rank),
      desc_(sized(model.desc)),
      plan_(rank, shunt_moe_plan, desc_),
      workspace_(rank, plan_.sizes().workspace_bytes),
      expert_map_(rank, sizeof(int32_t) * desc_.num_experts * desc_.max_replicas),
      router_(rank, model.router) {
  std::tie(gate_up_, down_) = upload(rank, local_experts(rank, model), model.packing);
  if (model.shared) std::tie(shared_gate_up_, shared_down_) = upload(rank, {&*model.shared}, model.packing);
  weights_ = sized<shunt_moe_weights>({.gate = gate_up_.view(0),
                                       .up = gate_up_.view(1),
                                       .down = down_.view(),
                                       .shared_gate = shared_gate_up_.view(0),
                                       .shared_up = shared_gate_up_.view(1),
                                       .shared_down = shared_down_.view(),
                                       .router = router_.view()});
}

shunt_status MoeRank::try_execute(const shunt_moe_args& args) const {
  return shunt_moe_execute(plan_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream());
}

MoeCall::MoeCall(const MoeRank& moe, const Batch& batch)
    : moe(moe),
      input(moe.rank(), batch.tokens, moe.desc().dtype, batch.gap),
      ids(moe.rank(), batch.ids),
      weights(moe.rank(), batch.weights, SHUNT_DTYPE_F32),
      logits(moe.rank(), batch.logits, batch.logits_dtype, batch.logits.rows > 0 ? batch.gap : 0),
      output(moe.rank(), output_rows(moe, batch.tokens.rows), moe.desc().hidden, moe.desc().dtype, batch.gap),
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
                                  .logits_dtype = batch.logits_dtype})) {}

void MoeCall::write(const Batch& batch) const {
  input.write(batch.tokens);
  ids.write(batch.ids);
  weights.write(batch.weights);
  logits.write(batch.logits);
  output.array().fill();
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
  for (const MoeCall& call : calls) outputs.push_back(call.output.read());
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
