#include "ops/moe/latent.h"

#include <optional>

namespace shunt {
namespace {

Matrix from_row(Matrix matrix, int64_t first) {
  matrix.data = matrix.row(first);
  return matrix;
}

}  // namespace

void LatentCall::project_in(const Queue& queue) {
  if (call_.num_tokens == 0) return;
  tokens_ = layout_.latent_in.run(queue, call_.input, call_.num_tokens, call_.latent_in, call_.dispatch.input,
                                  call_.workspace);
}

// The result may be an input, so it is written only after the shared experts' first GEMM. Their second then adds to it:
// once to each element, and so in a fixed order.
void LatentCall::finish(const Queue& queue, const Matrix& sums) const {
  const Span all{0, call_.num_tokens};
  const Span summed = layout_.scatters() ? layout_.own_tokens(call_.num_tokens) : all;
  const Span written = layout_.scatters_output() ? summed : all;
  if (written.count == 0) return;

  std::optional<SharedExperts::Step> shared;
  if (layout_.has_shared()) {
    shared = prepare_shared(written, queue.device().info());
    shared->prepare(queue);
    queue.push(shared->gemms.gate_up);
  }
  // A partial sum is zero for the tokens that other ranks finish.
  const int32_t before = summed.first - written.first;
  const int32_t after = written.count - before - summed.count;
  const auto hidden = static_cast<int32_t>(layout_.desc.hidden);
  if (before > 0) queue.push(ClearParams{call_.result, before, hidden});
  if (after > 0) queue.push(ClearParams{from_row(call_.result, before + summed.count), after, hidden});
  if (summed.count > 0) project_out(queue, sums, summed.count, from_row(call_.result, before));
  if (shared) queue.push(shared->gemms.down);
}

SharedExperts::Step LatentCall::prepare_shared(Span tokens, const shunt_context_info& device) const {
  const bool shares_tokens = call_.shares_input() && tokens.count == call_.num_tokens;
  return layout_.shared.prepare({.num_tokens = tokens.count,
                                 .input = from_row(call_.shared_input, tokens.first),
                                 .encoded = shares_tokens ? tokens_ : EncodedRows{},
                                 .score_weights = call_.shared_score,
                                 .output = {.c = call_.result, .reduce = true}},
                                call_.shared, call_.workspace, device);
}

void LatentCall::project_out(const Queue& queue, Matrix sums, int32_t rows, const Matrix& output) const {
  if (call_.latent_norm.data != nullptr) {
    const NormParams norm{.input = sums,
                          .weights = call_.latent_norm,
                          .output = call_.dispatch.input,
                          .num_rows = rows,
                          .width = routed_width(layout_.desc),
                          .epsilon = layout_.desc.norm_epsilon};
    queue.push(norm);
    sums = norm.output;
  }
  Weights matrix = call_.latent_out;
  if (!layout_.scatters() && !layout_.adds_common_terms()) matrix.bias = nullptr;
  layout_.latent_out.run(queue, sums, rows, matrix, output, call_.workspace);
}

}  // namespace shunt
