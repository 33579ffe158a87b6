#include "ops/moe/shared_experts.h"

namespace shunt {

SharedExperts::SharedExperts(const Shape& shape, bool has_score, WorkspaceLayout& layout)
    : Experts(shape, layout),
      inputs_(layout.add<std::byte>(inputs(shape.capacity).bytes())),
      scores_(layout.add<float>(has_score ? shape.capacity : 0)) {}

// The scores weigh the rows of the second GEMM.
SharedExperts::Step SharedExperts::prepare(const Arguments& arguments, const Matrices& matrices,
                                           const Workspace& workspace, const shunt_context_info& device) const {
  const int32_t num_tokens = arguments.num_tokens;
  Step step{.input = arguments.encoded.data != nullptr
                         ? GemmRows{arguments.encoded}
                         : GemmRows::of(arguments.input, inputs(num_tokens), input_room(workspace))};
  LinearOutput output = arguments.output;
  if (arguments.score_weights.data != nullptr) {
    step.score = {arguments.input, arguments.score_weights, scores_.in(workspace), num_tokens, shape().hidden};
    output.row_weights = step.score.scores;
  }
  step.gemms = launches(configure({num_tokens, num_tokens}, device), {Groups::dense(num_tokens), step.input.rows},
                        matrices, output, workspace);
  return step;
}

void SharedExperts::Step::prepare(const Queue& queue) const {
  input.prepare(queue);
  if (score.num_rows > 0) queue.push(score);
}

}  // namespace shunt
