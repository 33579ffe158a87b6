// One execution as a chain of launches: route, dispatch, two GEMMs, combine. It leaves the sums in the call's `output`.
#pragma once

#include <optional>

#include "ops/moe/call.h"

namespace shunt {

class Chain {
 public:
  Chain(const MoeLayout& layout, const MoeCall& call, const shunt_context_info& device);

  void run(const Queue& queue) const;

 private:
  Experts::Input place_rows();
  void add_shared(const shunt_context_info& device);
  int32_t count_free_rows(const Matrix& results) const;
  // Whether the routed and the shared experts read the same encoding of the same rows.
  bool shares_tokens() const;

  const MoeLayout& layout_;
  const MoeCall& call_;
  int32_t rows_;               // the most that this rank's experts can get
  int64_t inputs_offset_ = 0;  // of what the first GEMM reads, in the layout's `rows`
  Dispatcher::Step dispatch_;
  EncodedRows tokens_;  // this rank's, in the routed experts' activations' format, if any GEMM reads them so
  Experts::Launches routed_;
  std::optional<SharedExperts::Step> shared_;
  bool shared_runs_alone_ = false;  // and not as a group of the routed experts' launches
  Combiner::Step combine_;
};

}  // namespace shunt
