#include "ops/moe/decoder.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace shunt {
namespace {

// For any batch up to this size.
int64_t signal_bytes(const MoeLayout& layout, int64_t num_tokens) {
  const int64_t words =
      DecodeLimits::most_logit_parts(layout.desc.hidden, 1) * num_tokens * layout.router.rule().num_experts;
  return round_up(int64_t{sizeof(DecodeSignals)} + std::min<int64_t>(words, DecodeLimits::kMaxLogitWords) * 4,
                  kWorkspaceAlignment);
}

// The launch's scratch memory, which takes the place of the layer's rows.
struct Scratch {
  WorkspaceLayout layout;
  Place<std::byte> signals;
  Place<uint16_t> routed_tokens;
  Place<uint16_t> routed_activations;
  Place<uint16_t> shared_tokens;
  Place<uint16_t> shared_activations;

  Scratch(const MoeLayout& layer, int64_t num_tokens)
      : signals(layout.add<std::byte>(signal_bytes(layer, num_tokens))),
        routed_tokens(layout.add<uint16_t>(num_tokens * routed_width(layer.desc))),
        routed_activations(layout.add<uint16_t>(num_tokens * layer.desc.top_k * layer.desc.intermediate)),
        shared_tokens(layout.add<uint16_t>(layer.sums_shared() ? num_tokens * layer.desc.hidden : 0)),
        shared_activations(
            layout.add<uint16_t>(layer.sums_shared() ? num_tokens * layer.desc.shared_intermediate : 0)) {}
};

// They take no more room than rows of BF16.
EncodedRows encoded_tokens(Format format, int64_t width, uint16_t* room) {
  auto* data = reinterpret_cast<std::byte*>(room);
  const int64_t stride = width * bytes_of(SHUNT_DTYPE_BF16);
  return {.data = data,
          .stride_bytes = stride,
          .scales = data + format.code_bytes(width),
          .scale_row_bytes = stride,
          .scale_block_bytes = format.scale_bytes(),
          .format = format};
}

DecodeExperts describe(const Experts::Shape& shape, const Experts::Matrices& matrices, const Matrix& input,
                       uint16_t* tokens, uint16_t* activations) {
  const bool reads_input = serves_as(input, decoding_activations(shape.format));
  return {.matrices = {matrices.gate, matrices.up, matrices.down},
          .activation = shape.activation,
          .count = shape.count,
          .intermediate = shape.intermediate,
          .input = input,
          .tokens = reads_input ? EncodedRows{.data = input.data, .stride_bytes = input.stride_bytes}
                                : encoded_tokens(decoding_activations(shape.format), shape.hidden, tokens),
          .writes_tokens = !reads_input,
          .activations = dense_matrix(activations, shape.intermediate, SHUNT_DTYPE_BF16)};
}

bool is_configured(const shunt_gemm_config& config) {
  return (config.tile_m | config.cta_group | config.pipeline_stages | config.split_k | config.band | config.grid) != 0;
}

// The launch streams weights a little more slowly than the GEMMs do, and dequantises four-bit ones much more slowly.
// Over this many bytes of weights, that costs what it saves. The narrowest experts make the second GEMM slow too, since
// its tiles end after two stages.
int64_t most_weight_bytes(const Experts::Shape& shape) {
  if (shape.format.code_bits() != 4) return int64_t{1} << 30;
  return int64_t{shape.intermediate <= 256 ? 512 : 256} << 20;
}

int32_t choose_max_tokens(const MoeLayout& layout) {
  // The launch passes over an expert's weights once for every 8 rows. With more rows than this on average, the GEMMs
  // are quicker.
  constexpr int64_t kMostRowsPerSlot = 2;
  const shunt_moe_desc& desc = layout.desc;
  const Dispatcher& dispatcher = layout.dispatcher;
  const Experts::Shape& shape = layout.routed.shape();
  const int32_t router_rows = layout.router.rule().num_experts;
  if (shape.count == 0 || router_rows > DecodeLimits::kMaxRouterRows || dispatcher.exchanges() ||
      shape.is_batch_invariant || is_configured(shape.gate_up_override) || is_configured(shape.down_override) ||
      (desc.role_split | desc.block_size | desc.n_trips) != 0) {
    return 0;
  }
  const int64_t choices = std::min<int64_t>(DecodeLimits::kMaxChoices, dispatcher.capacity());
  const int64_t thin = std::max<int64_t>(kMostRowsPerSlot * dispatcher.slots().axis_size() / desc.top_k, 8);
  int64_t tokens = std::min({int64_t{DecodeLimits::kMaxTokens}, choices / desc.top_k,
                             int64_t{DecodeLimits::kMaxLogitWords} / router_rows, thin});
  const int64_t all_bytes = shape.format.code_bytes(int64_t{3} * shape.hidden * shape.intermediate) * shape.count;
  if (const int64_t most = most_weight_bytes(shape); all_bytes > most) {
    tokens = std::min(tokens, most * dispatcher.slots().axis_size() / (all_bytes * desc.top_k));
  }
  while (tokens > 0 && std::cmp_greater(Scratch(layout, tokens).layout.bytes(), layout.rows_bytes)) --tokens;
  return static_cast<int32_t>(tokens);
}

}  // namespace

Decoder::Decoder(const MoeLayout& layout, const std::shared_ptr<Device>& device)
    : layout_(layout), max_tokens_(choose_max_tokens(layout)) {
  if (max_tokens_ == 0) return;
  const std::vector<std::byte> zeros(kMaxWorkspaces * signal_bytes(layout, max_tokens_));
  signals_ = Allocation(device, SHUNT_MEMORY_DEVICE, zeros.size());
  device->upload(signals_.get(), zeros.data(), zeros.size());
}

// Null once the plan's signals have all been given out.
DecodeSignals* Decoder::signals_for(const Workspace& workspace) {
  for (size_t index = 0; index < workspaces_.size(); ++index) {
    if (workspaces_[index] == nullptr) workspaces_[index] = workspace.data;
    if (workspaces_[index] != workspace.data) continue;
    return reinterpret_cast<DecodeSignals*>(signals_.get<std::byte>() + index * signal_bytes(layout_, max_tokens_));
  }
  return nullptr;
}

void Decoder::run(const Queue& queue, const MoeCall& call) {
  const Scratch scratch(layout_, call.num_tokens);
  const Workspace rows{layout_.rows.in(call.workspace), scratch.layout.bytes()};
  DecodeParams params{.output = call.output,
                      .hidden = routed_width(layout_.desc),
                      .logits = call.logits,
                      .route = call.dispatch.route,
                      .route_weights = call.route_weights,
                      .weighs_inputs = layout_.desc.weighting == SHUNT_WEIGHTING_INPUT,
                      .first_slot = call.dispatch.sort.first_slot(),
                      .signals = signals_for(call.workspace)};
  if (params.route.weights == nullptr) {
    params.route.given_weights =
        dense_matrix(const_cast<float*>(call.route_weights), layout_.desc.top_k, SHUNT_DTYPE_F32);
  }
  auto& [routed, shared] = params.experts;
  routed = describe(layout_.routed.shape(), call.routed, call.dispatch.input, scratch.routed_tokens.in(rows),
                    scratch.routed_activations.in(rows));
  if (layout_.sums_shared()) {
    shared = describe(layout_.shared.shape(), call.shared, call.shared_input, scratch.shared_tokens.in(rows),
                      scratch.shared_activations.in(rows));
    params.shared_score = call.shared_score;
    if (call.shares_input() && shared.tokens.format.id == routed.tokens.format.id) {
      shared.tokens = routed.tokens;
      shared.writes_tokens = false;
    }
  }
  if (call.router_norm.num_rows > 0) queue.push(call.router_norm);
  if (params.signals == nullptr) {
    params.signals = reinterpret_cast<DecodeSignals*>(scratch.signals.in(rows));
    params.follows_fill = true;
    queue.fill(params.signals, 0, signal_bytes(layout_, call.num_tokens));
  }
  queue.push(params);
}

}  // namespace shunt
