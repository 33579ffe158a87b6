#include "ops/moe/moe.h"

#include <array>
#include <utility>

#include "ops/moe/chain.h"
#include "ops/moe/latent.h"

namespace shunt {

MoePlan::MoePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_moe_desc& desc)
    : Plan(std::move(device), std::move(mesh)), layout_(desc, ranks()), decoder_(layout_, shared_device()) {
  check_gemm_grid(layout_.routed.shape().gate_up_override, this->device().info(), "gate_up_config");
  check_gemm_grid(layout_.routed.shape().down_override, this->device().info(), "down_config");
  if (layout_.dispatcher.exchanges()) {
    token_buffer_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, layout_.token_spec(), layout_.settings());
    result_buffer_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, layout_.result_spec(), std::vector<Setting>{});
  } else if (ranks().num_ranks > 1) {
    agreement_ =
        std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, MoeLayout::kAgreementSpec, layout_.settings());
  }
  if (layout_.scatters()) {
    scatter_ = std::make_unique<ReduceScatterPlan>(this->mesh()->device(), this->mesh(), layout_.scatter_desc());
  }
}

Experts::Configs MoePlan::configs(int64_t num_tokens) const {
  check_planned(num_tokens, layout_.desc.max_tokens, "num_tokens");
  return layout_.routed_configs(num_tokens, device().info());
}

void MoePlan::run_experts(const Queue& queue, const MoeCall& call) {
  if (call.num_tokens > 0 && call.num_tokens <= decoder_.max_tokens()) return decoder_.run(queue, call);
  Chain(layout_, call, {token_buffer_.get(), result_buffer_.get()}, device().info()).run(queue);
}

void MoePlan::scatter_sums(const MoeCall& call, std::byte* destination, Stream stream) const {
  const std::array<int64_t, 2> shape = {call.num_tokens, routed_width(layout_.desc)};
  scatter_->execute({.input = call.output.data, .output = destination, .shape = shape.data()}, stream,
                    InputOwner::kPlan);
}

void MoePlan::execute(const shunt_moe_args& args, const Workspace& workspace, Stream stream) {
  check_mesh_alive();
  const MoeCall call = checked_moe_call(layout_, args, workspace, token_buffer_.get(), faults());
  limit_.check(call.num_tokens);
  if (agreement_) agreement_->all_to_all();  // throws unless the ranks have connected
  if (call.num_tokens == 0 && !token_buffer_) return;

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
    sums.data = layout_.own_latent_sums.in(workspace);
    scatter_sums(call, sums.data, stream);
  }
  latent.finish(queue, sums);
}

}  // namespace shunt
