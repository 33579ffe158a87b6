// What surrounds routed experts that are narrower than the tokens: y = out(norm(sum(in(x)))) + shared(x).
#pragma once

#include "ops/moe/call.h"

namespace shunt {

class LatentCall {
 public:
  LatentCall(const MoeLayout& layout, const MoeCall& call) : layout_(layout), call_(call) {}

  // Makes the routed experts' input.
  void project_in(const Queue& queue);
  // Makes the result from their sums: those of this rank's own tokens if the ranks scatter them, and otherwise all.
  void finish(const Queue& queue, const Matrix& sums) const;

 private:
  SharedExperts::Step prepare_shared(Span tokens, const shunt_context_info& device) const;
  void project_out(const Queue& queue, Matrix sums, int32_t rows, const Matrix& output) const;

  const MoeLayout& layout_;
  const MoeCall& call_;
  EncodedRows tokens_;  // as project_in's GEMM read them
};

}  // namespace shunt
