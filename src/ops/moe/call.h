// The operands of one execution of the layer, checked in full before anything is queued.
#pragma once

#include "ops/moe/dispatcher.h"
#include "ops/moe/experts.h"

namespace shunt {

struct MoeCall {
  Workspace workspace;
  int32_t num_tokens = 0;
  Matrix output;  // of all this rank's tokens: the caller's, or the partial sums that are then scattered
  const float* route_weights = nullptr;
  LogitsParams logits;        // has no tokens unless the router's matrix is used
  Dispatcher::Step dispatch;  // has the input and the routing, but no rows yet
  Experts::Matrices routed;
  Experts::Matrices shared;

  // Whether experts whose activations have this format can read the input as it is.
  bool input_serves_as(Format format) const {
    const Matrix& input = dispatch.input;
    return format.id == SHUNT_FORMAT_BF16 && input.dtype == SHUNT_DTYPE_BF16 && input.stride_bytes <= UINT32_MAX;
  }
};

}  // namespace shunt
