// Groups a decoding batch's choices by expert. Every block does so, and all arrive at the same groups in the same
// order.
#pragma once

#include "cuda/moe/decode/block.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

// A choice has a slot of this rank, or is one of these. It is sent plus kSlotBias.
constexpr int kNotServed = -1;
constexpr int kIdentity = -2;
constexpr int kSlotBias = 3;

// Up to kGroupRows rows that one expert serves. An expert with more has several groups.
struct Group {
  alignas(8) uint8_t rows[kGroupRows];
  uint8_t tokens[kGroupRows];
  int16_t slot;
  int16_t size;
};

// It lives in shared memory.
class Groups {
 public:
  static constexpr int kMaxChoices = DecodeLimits::kMaxChoices;
  static_assert(kMaxChoices + DecodeLimits::kMaxTokens < kMathThreads && kMaxChoices - 1 <= UINT8_MAX);

  // The shared experts' groups come first.
  SHUNT_HD static int count_shared(const DecodeParams& layer) { return ceil_div(layer.rows_of(kShared), kGroupRows); }

  SHUNT_DEVICE const Group& operator[](int index) const { return groups_[index]; }
  SHUNT_DEVICE int count_routed() const { return routed_groups_; }
  SHUNT_DEVICE int slot(int choice) const { return slots_[choice]; }
  SHUNT_DEVICE float weight(int choice) const { return weights_[choice]; }  // the shared scores follow

  // What needs no routing. A block barrier must follow.
  SHUNT_DEVICE void prepare(const DecodeParams& layer) {
    const int token = thread_index();
    if (token < kMaxChoices) list_heads_[token] = -1;
    if (token < layer.rows_of(kShared)) join(groups_[token / kGroupRows], 0, token, layer.num_tokens(), token, token);
  }

  // A thread takes a choice, and links it into the list for its slot. A list's order is accidental, so the groups go by
  // the choices' numbers: the experts in the order of their first choices, and each expert's rows in theirs. A barrier
  // must follow.
  SHUNT_DEVICE void form(const Parameters& parameters) {
    const DecodeParams& layer = parameters.layer;
    const int choice = thread_index();
    const int threads = round_up(layer.num_choices(), kWarpSize);
    if (choice >= threads) return;
    const auto sync = [&] { sync_threads(2, threads); };
    const int slot = choice < layer.num_choices() ? link(layer, choice) : -1;
    sync();

    int rank = 0;
    int rows = 0;
    int first = choice;
#pragma unroll 1
    for (int other = slot >= 0 ? list_heads_[slot % kMaxChoices] : -1; other >= 0; other = next_[other]) {
      if (slots_[other] != slot) continue;
      rank += other < choice ? 1 : 0;
      rows += 1;
      first = smaller(first, other);
    }
    const int opened = rank == 0 ? ceil_div(rows, kGroupRows) : 0;
    const int through = prefix_sum_over_warp(opened);
    earlier_in_warp_[choice] = static_cast<int16_t>(through - opened);
    if (lane_index() == kWarpSize - 1) warp_groups_[choice / kWarpSize] = through;
    sync();

    int before_first = 0;
    int all = 0;
#pragma unroll
    for (int warp = 0; warp < kMaxChoices / kWarpSize; ++warp) {
      const int groups = warp * kWarpSize < threads ? warp_groups_[warp] : 0;
      before_first += warp < first / kWarpSize ? groups : 0;
      all += groups;
    }
    if (choice == 0) routed_groups_ = all;
    if (slot < 0) return;
    join(groups_[count_shared(layer) + before_first + earlier_in_warp_[first] + rank / kGroupRows], slot, rank, rows,
         choice, parameters.top_k.divide(choice).quotient);
  }

  // They come a little after the slots, and only the last sums need them. A barrier must follow.
  SHUNT_DEVICE void receive_weights(const DecodeParams& layer) {
    const int choice = thread_index();
    if (choice < layer.num_weights())
      weights_[choice] = __uint_as_float(receive(layer, layer.signals->weights[choice]));
  }

 private:
  SHUNT_DEVICE int link(const DecodeParams& layer, int choice) {
    const int slot = static_cast<int>(receive(layer, layer.signals->slots[choice])) - kSlotBias;
    slots_[choice] = static_cast<int16_t>(slot);
    if (slot >= 0) next_[choice] = static_cast<int16_t>(atomicExch(&list_heads_[slot % kMaxChoices], choice));
    return slot;
  }

  // `rank` counts among all the `rows` of the expert.
  SHUNT_DEVICE static void join(Group& group, int slot, int rank, int rows, int row, int token) {
    group.tokens[rank % kGroupRows] = static_cast<uint8_t>(token);
    group.rows[rank % kGroupRows] = static_cast<uint8_t>(row);
    if (rank % kGroupRows != 0) return;
    group.slot = static_cast<int16_t>(slot);
    group.size = static_cast<int16_t>(smaller(rows - rank, kGroupRows));
  }

  Group groups_[DecodeLimits::kMaxTokens / kGroupRows + kMaxChoices];
  int32_t routed_groups_;
  float weights_[kMaxChoices + DecodeLimits::kMaxTokens];
  int16_t slots_[kMaxChoices];
  int32_t list_heads_[kMaxChoices];  // by slot, modulo their number
  int16_t next_[kMaxChoices];
  int16_t earlier_in_warp_[kMaxChoices];  // groups that the warp's earlier choices open
  int32_t warp_groups_[kMaxChoices / kWarpSize];
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
