// The operands of one execution of the layer, checked in full before anything is queued.
#pragma once

#include "ops/moe/moe_layout.h"

namespace shunt {

struct MoeCall {
  Workspace workspace;
  int32_t num_tokens = 0;
  Matrix input;  // these three are the caller's
  Matrix shared_input;
  Matrix result;
  bool overwrites_input = false;  // `result` lies in one of the caller's inputs

  NormParams router_norm;                // has no rows unless the router's matrix is used, after a norm
  LogitsParams logits;                   // has no tokens unless the router's matrix is used
  Dispatcher::Step dispatch;             // has the routed experts' input and the routing, but no rows yet
  const float* route_weights = nullptr;  // dense: the caller's, or those that routing writes
  // The routed experts' sums for all this rank's tokens: `result`, or sums that are then scattered or projected.
  Matrix output;

  Experts::Matrices routed;
  Experts::Matrices shared;
  Matrix shared_score;  // each of these four is null unless the layer has it
  Weights latent_in;
  Weights latent_out;
  Matrix latent_norm;

  // Whether routed experts whose activations have this format can read their input as it is.
  bool input_serves_as(Format format) const { return serves_as(dispatch.input, format); }
  bool shares_input() const {
    return shared_input.data == input.data && shared_input.stride_bytes == input.stride_bytes;
  }
};

MoeCall checked_moe_call(const MoeLayout& layout, const shunt_moe_args& args, const Workspace& workspace,
                         const Round& round, FaultSlots faults);

// The part of a checked call's arguments that falls in a round. It may have no tokens.
shunt_moe_args args_of_round(const MoeLayout& layout, shunt_moe_args args, const Round& round);

}  // namespace shunt
