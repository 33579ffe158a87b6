// Routes a decoding batch and groups its choices by expert. Every block does all of it, which is quicker than handing
// the result on, and all arrive at the same groups in the same order.
#pragma once

#include "cuda/moe/decode/block.cuh"
#include "cuda/moe/route.cuh"

namespace shunt::cuda::decode {

static_assert(DecodeParams::kMaxChoices <= kThreads);

// Up to kGroupRows rows that one expert serves. An expert with more has several groups.
struct Group {
  struct Member {
    int16_t row;
    int16_t token;
  };

  int16_t slot;
  int16_t size;
  Member members[kGroupRows];
};

// It lives in shared memory.
class Groups {
 public:
  // The shared experts' groups come first.
  SHUNT_HD static int count_shared(const DecodeParams& layer) {
    return ceil_div(layer.rows_of(DecodeParams::kShared), kGroupRows);
  }

  SHUNT_DEVICE const Group& operator[](int index) const { return groups_[index]; }
  SHUNT_DEVICE int count_routed() const { return routed_groups_; }
  SHUNT_DEVICE bool is_served(int choice) const { return slots_[choice] >= 0; }
  SHUNT_DEVICE float weight(int choice) const { return weights_[choice]; }

  // What needs no routing. A block barrier must follow.
  SHUNT_DEVICE void prepare(const DecodeParams& layer) {
    list_heads_[thread_index()] = -1;
    const auto token = static_cast<int16_t>(thread_index());
    if (token >= layer.rows_of(DecodeParams::kShared)) return;
    join(groups_[token / kGroupRows], 0, token, layer.num_tokens(), {token, token});
  }

  // A warp takes a token, and links each of its choices into the list for its slot. A block barrier must follow.
  SHUNT_DEVICE void route(const Parameters& parameters, bool records) {
    const DecodeParams& layer = parameters.layer;
    const int top_k = layer.route.rule.top_k;
    const int warp = warp_index();
    if (warp >= parameters.routing_warps) return;
    uint32_t* keys = scratch<uint32_t>() + warp * TokenRouter::shared_words(layer.route.rule);
#pragma unroll 1
    for (int token = warp; token < layer.num_tokens(); token += parameters.routing_warps) {
      const int choice = token * top_k + lane_index();
      const bool has_choice = lane_index() < top_k;
      const bool is_given = layer.route.given_ids != nullptr;
      const float given_weight = has_choice && is_given ? layer.route_weights[choice] : 0.0F;
      const TokenRouter::Choice routed = TokenRouter(layer.route, token, keys).run(records);
      if (has_choice) {
        const int slot = layer.local_slot(routed.route);
        slots_[choice] = static_cast<int16_t>(slot);
        weights_[choice] = is_given ? given_weight : routed.weight;
        if (slot >= 0) next_[choice] = static_cast<int16_t>(atomicExch(&list_heads_[slot % kThreads], choice));
      }
      __syncwarp();
    }
  }

  // A thread takes a choice. A list's order is accidental, so the groups go by the choices' numbers: the experts in the
  // order of their first choices, and each expert's members in theirs. It ends with a block barrier.
  SHUNT_DEVICE void form(const DecodeParams& layer) {
    const int choice = thread_index();
    const int slot = choice < layer.num_choices() ? slots_[choice] : -1;
    int rank = 0;
    int rows = 0;
    int first = choice;
    for (int other = slot >= 0 ? list_heads_[slot % kThreads] : -1; other >= 0; other = next_[other]) {
      if (slots_[other] != slot) continue;
      rank += other < choice ? 1 : 0;
      rows += 1;
      first = smaller(first, other);
    }
    const int opened = rank == 0 ? ceil_div(rows, kGroupRows) : 0;
    const int through = prefix_sum_over_warp(opened);
    earlier_in_warp_[choice] = static_cast<int16_t>(through - opened);
    if (lane_index() == kWarpSize - 1) warp_groups_[choice / kWarpSize] = through;
    __syncthreads();

    const int of_warp = lane_index() < kWarps ? warp_groups_[lane_index()] : 0;
    const int through_warp = prefix_sum_over_warp(of_warp);
    const int before_first = __shfl_sync(kAllLanes, through_warp - of_warp, first / kWarpSize);
    if (thread_index() == kWarps - 1) routed_groups_ = through_warp;
    if (slot >= 0) {
      Group& group = groups_[count_shared(layer) + before_first + earlier_in_warp_[first] + rank / kGroupRows];
      const auto token = static_cast<int16_t>(choice / layer.route.rule.top_k);
      join(group, slot, rank, rows, {static_cast<int16_t>(choice), token});
    }
    __syncthreads();
  }

 private:
  // `rank` counts among all the `rows` of the expert.
  SHUNT_DEVICE static void join(Group& group, int slot, int rank, int rows, Group::Member member) {
    group.members[rank % kGroupRows] = member;
    if (rank % kGroupRows != 0) return;
    group.slot = static_cast<int16_t>(slot);
    group.size = static_cast<int16_t>(smaller(rows - rank, kGroupRows));
  }

  Group groups_[DecodeParams::kMaxTokens / kGroupRows + kThreads];
  int32_t routed_groups_;
  float weights_[kThreads];
  int16_t slots_[kThreads];       // -1 if this rank does not serve the choice
  int32_t list_heads_[kThreads];  // by slot, modulo their number
  int16_t next_[kThreads];
  int16_t earlier_in_warp_[kThreads];  // groups that the warp's earlier choices open
  int32_t warp_groups_[kWarps];
};

}  // namespace shunt::cuda::decode
