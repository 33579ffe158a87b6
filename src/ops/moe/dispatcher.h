// The dispatch that the dispatch plan and the layer share.
#pragma once

#include <vector>

#include "core/moe/dispatch.h"
#include "ops/common/overlap_check.h"
#include "ops/common/queue.h"
#include "ops/common/workspace.h"
#include "ops/moe/token_exchange.h"

namespace shunt {

// The rows that one rank can take: the caller's capacity, or the bound that no routing exceeds.
int32_t checked_capacity(int64_t receive_capacity, int64_t bound);

class Dispatcher {
 public:
  // One call. The caller says where the sort's outputs go; choice_rows defaults to the workspace.
  struct Step {
    Round round;
    Matrix input;
    RouteParams route;
    const float* weights = nullptr;  // if the sort is to record them
    SortParams sort;
    EncodedRows rows;    // have no data if a GEMM gathers them
    EncodedRows tokens;  // if it has data, each of this rank's tokens is also encoded into its own row there
    ClearParams clear;   // sums to be zeroed on the way, a row for each token; only without an exchange
  };

  // With `replicated` tokens every rank has them all, and nothing is exchanged.
  Dispatcher(const shunt_dispatch_desc& desc, const shunt_mesh_desc& ranks, bool replicated, WorkspaceLayout& layout);

  bool exchanges() const { return num_sources_ > 1; }
  ExchangeSpec exchange_spec() const;
  std::vector<Setting> settings() const;

  const RoleSplit& roles() const { return roles_; }
  const Partition& slots() const { return slots_; }
  int32_t local_slots() const { return static_cast<int32_t>(slots_.rank_units(rank_)); }
  int32_t capacity() const { return capacity_; }
  int32_t local_capacity() const { return local_slots() > 0 ? capacity_ : 0; }
  // The most rows that this rank can get when it has `num_tokens` itself, and how many it should expect.
  int32_t most_rows(int64_t num_tokens) const;
  int64_t expected_rows(int64_t num_tokens) const;

  // Completes a step that has its round, and whose `route` has its tokens and its logits or ids. The caller has checked
  // those for overlaps.
  void prepare(Step& step, const int32_t* expert_map, int64_t* expert_load, const Workspace& workspace,
               FaultSlots faults, OverlapCheck& overlaps) const;

  // Whether the rows of a prepared step can stay where the tokens are, for a GEMM to gather.
  bool can_gather(const Step& step) const;
  // Has the sort record in `sources` where each row's codes are, and returns the rows that those index. Without an
  // exchange they are `tokens`, and otherwise the messages.
  EncodedRows gather(Step& step, const EncodedRows& tokens, int32_t* sources) const;

  // Without an exchange, send does all the work.
  void send(const Queue& queue, const Step& step) const;
  void receive(const Queue& queue, const Step& step) const;
  // Whether another launch follows the one that writes the offsets.
  bool sorts_early(const Step& step) const;

 private:
  void send_to_peers(const Queue& queue, const Step& step) const;
  SmallDispatchParams local_launches(const Step& step) const;

  shunt_dispatch_desc desc_;
  int32_t rank_;
  int32_t num_sources_;
  int32_t first_turn_;
  DispatchBufferLayout buffer_layout_;
  Partition slots_;
  RoleSplit roles_;
  int32_t capacity_ = 0;
  Place<int32_t> routes_;
  Place<int32_t> choice_rows_;
};

}  // namespace shunt
