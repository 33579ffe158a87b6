#include "ops/moe/decoder.h"

#include <algorithm>
#include <utility>

namespace shunt {
namespace {

// The launch's scratch memory, which takes the place of the layer's rows.
struct Scratch {
  WorkspaceLayout layout;
  Place<DecodeCounters> counters = layout.add<DecodeCounters>(1);
  Place<uint16_t> tokens;
  Place<uint16_t> routed_activations;
  Place<uint16_t> shared_activations;

  Scratch(const shunt_moe_desc& desc, int64_t num_tokens)
      : tokens(layout.add<uint16_t>(num_tokens * desc.hidden)),
        routed_activations(layout.add<uint16_t>(num_tokens * desc.top_k * desc.intermediate)),
        shared_activations(layout.add<uint16_t>(num_tokens * desc.shared_intermediate)) {}
};

bool is_configured(const shunt_gemm_config& config) {
  return (config.tile_m | config.cta_group | config.pipeline_stages | config.split_k | config.band | config.grid) != 0;
}

int32_t choose_max_tokens(const MoeLayout& layout) {
  // The launch passes over an expert's weights once for every 8 rows. With more rows than this on average, the GEMMs
  // are quicker.
  constexpr int64_t kMostRowsPerSlot = 2;
  const shunt_moe_desc& desc = layout.desc;
  const Dispatcher& dispatcher = layout.dispatcher;
  const Experts::Shape& shape = layout.routed.shape();
  if (!can_decode(shape.format) || dispatcher.exchanges() || shape.is_batch_invariant ||
      is_configured(shape.gate_up_override) || is_configured(shape.down_override) ||
      (desc.role_split | desc.block_size | desc.n_trips) != 0) {
    return 0;
  }
  const int64_t choices = std::min<int64_t>(DecodeParams::kMaxChoices, dispatcher.capacity());
  const int64_t thin = std::max<int64_t>(kMostRowsPerSlot * dispatcher.slots().axis_size() / desc.top_k, 8);
  int64_t tokens = std::min({int64_t{DecodeParams::kMaxTokens}, choices / desc.top_k, thin});
  while (tokens > 0 && std::cmp_greater(Scratch(desc, tokens).layout.bytes(), layout.rows_bytes)) --tokens;
  return static_cast<int32_t>(tokens);
}

}  // namespace

Decoder::Decoder(const MoeLayout& layout, const std::shared_ptr<Device>& device)
    : layout_(layout), max_tokens_(choose_max_tokens(layout)) {
  if (max_tokens_ == 0) return;
  static constexpr std::array<DecodeCounters, kMaxWorkspaces> kZeros{};
  counters_ = Allocation(device, SHUNT_MEMORY_DEVICE, sizeof kZeros);
  device->upload(counters_.get(), kZeros.data(), sizeof kZeros);
}

// Once the plan's counters have all been given out, a further workspace holds its own, at the cost of a fill.
DecodeCounters* Decoder::zeroed_counters(const Queue& queue, const Workspace& workspace, DecodeCounters* spare) {
  for (size_t index = 0; index < workspaces_.size(); ++index) {
    if (workspaces_[index] == nullptr) workspaces_[index] = workspace.data;
    if (workspaces_[index] == workspace.data) return counters_.get<DecodeCounters>() + index;
  }
  queue.fill(spare, 0, sizeof *spare);
  return spare;
}

void Decoder::run(const Queue& queue, const MoeCall& call) {
  const shunt_moe_desc& desc = layout_.desc;
  const Scratch scratch(desc, call.num_tokens);
  const Workspace rows{layout_.rows.in(call.workspace), scratch.layout.bytes()};
  const bool reads_input = call.input_serves_as(Format{desc.format}.activations());
  const Matrix tokens =
      reads_input ? call.dispatch.input : dense_matrix(scratch.tokens.in(rows), desc.hidden, SHUNT_DTYPE_BF16);
  const auto describe = [&](const Experts& experts, const Experts::Matrices& matrices, Place<uint16_t> activations) {
    const Experts::Shape& shape = experts.shape();
    return DecodeExperts{.gate = matrices.gate,
                         .up = matrices.up,
                         .down = matrices.down,
                         .activation = shape.activation,
                         .intermediate = shape.intermediate,
                         .tokens = tokens,
                         .activations = dense_matrix(activations.in(rows), shape.intermediate, SHUNT_DTYPE_BF16)};
  };
  DecodeParams params{.input = call.dispatch.input,
                      .output = call.output,
                      .hidden = static_cast<int32_t>(desc.hidden),
                      .logits = call.logits,
                      .route = call.dispatch.route,
                      .route_weights = call.route_weights,
                      .first_slot = call.dispatch.sort.first_slot(),
                      .local_slots = call.dispatch.sort.local_slots(),
                      .experts = {describe(layout_.routed, call.routed, scratch.routed_activations),
                                  describe(layout_.shared, call.shared, scratch.shared_activations)},
                      .counters = zeroed_counters(queue, call.workspace, scratch.counters.in(rows))};
  params.experts[DecodeParams::kRouted].writes_tokens = !reads_input;
  queue.push(params);
}

}  // namespace shunt
