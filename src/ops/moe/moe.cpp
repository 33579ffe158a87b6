#include "ops/moe/moe.h"

#include <array>
#include <utility>

#include "ops/moe/chain.h"
#include "ops/moe/latent.h"
#include "ops/moe/roles.h"

namespace shunt {

MoePlan::MoePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_moe_desc& desc)
    : Plan(std::move(device), std::move(mesh)), layout_(desc, ranks()), decoder_(layout_, shared_device()) {
  const Experts::Shape& routed = layout_.routed.shape();
  check_gemm_fits(routed.gate_up_override, routed.format, this->device().info(), "gate_up_config");
  check_gemm_fits(routed.down_override, routed.format, this->device().info(), "down_config");
  check_roles_fit(layout_.dispatcher.roles(), routed.format.activations(), this->device().info());
  if (layout_.dispatcher.exchanges()) {
    exchange_ = std::make_unique<TokenExchange>(this->mesh(), kOperation, layout_.exchange_spec(), layout_.settings());
  } else if (ranks().num_ranks > 1) {
    const auto nothing = [](const Window& /*window*/) { return WindowSpec::Contents{}; };
    agreement_ = std::make_unique<Window>(this->mesh(), WindowSpec{{kOperation, layout_.settings()}, nothing});
  }
  if (layout_.scatters()) {
    scatter_ = std::make_unique<ReduceScatterPlan>(this->mesh()->device(), this->mesh(), layout_.scatter_desc());
  }
}

shunt_sizes MoePlan::sizes() const {
  return {.workspace_bytes = layout_.workspace.bytes(),
          .peer_bytes = (exchange_ ? exchange_->bytes() : 0) + (scatter_ ? scatter_->sizes().peer_bytes : 0)};
}

Experts::Configs MoePlan::configs(int64_t num_tokens) const {
  check_planned(num_tokens, layout_.desc.max_tokens, "num_tokens");
  return layout_.routed_configs(num_tokens, device().info());
}

void MoePlan::run_experts(const Queue& queue, const MoeCall& call) {
  if (call.num_tokens > 0 && call.num_tokens <= decoder_.max_tokens()) return decoder_.run(queue, call);
  Chain(layout_, call, device().info()).run(queue);
}

void MoePlan::scatter_sums(const MoeCall& call, std::byte* destination, Stream stream) const {
  const std::array<int64_t, 2> shape = {call.num_tokens, routed_width(layout_.desc)};
  scatter_->execute({.input = call.output.data, .output = destination, .shape = shape.data()}, stream,
                    InputOwner::kPlan);
}

void MoePlan::execute(const shunt_moe_args& args, const Workspace& workspace, Stream stream) {
  check_mesh_alive();
  check_planned(args.num_tokens, layout_.desc.max_tokens, "num_tokens");
  const Round first = exchange_ ? exchange_->round(limit_) : Round{};
  const MoeCall call = checked_moe_call(layout_, args, workspace, first, faults());
  limit_.check(args.num_tokens, device(), stream);
  if (agreement_) agreement_->check_connected();
  if (call.num_tokens == 0 && !exchange_) return;
  if (!exchange_ || first.most_tokens == limit_.tokens()) return run(call, stream);

  // Every rank takes as many rounds as the fullest may need. The whole call has passed, so no part is refused.
  for (int32_t token = 0; token < limit_.tokens(); token += first.most_tokens) {
    const Round round = exchange_->round(limit_, token);
    run(checked_moe_call(layout_, args_of_round(layout_, args, round), workspace, round, faults()), stream);
  }
}

void MoePlan::run(const MoeCall& call, Stream stream) {
  const Queue queue(device(), stream);
  if (!layout_.has_latent()) {
    run_experts(queue, call);
    if (scatter_) scatter_sums(call, call.result.data, stream);
    return;
  }
  LatentCall latent(layout_, call);
  latent.project_in(queue);
  run_experts(queue, call);
  Matrix sums = call.output;
  if (scatter_) {
    sums.data = layout_.own_latent_sums.in(call.workspace);
    scatter_sums(call, sums.data, stream);
  }
  latent.finish(queue, sums);
}

}  // namespace shunt
