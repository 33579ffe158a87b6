// A stable counting sort of choices by slot. Every block counts all choices and places its own share, so blocks never
// wait for each other, no counter in global memory needs clearing, and the order is the same on every run.
#pragma once

#include "core/moe/dispatch.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {

// The most tokens that any source has sent.
SHUNT_DEVICE int32_t longest_source(const Choices& choices) {
  int32_t longest = 0;
  for (int source = lane_index(); source < choices.num_sources(); source += kWarpSize) {
    longest = max(longest, choices.source(source).num_tokens);
  }
  return __reduce_max_sync(kAllLanes, longest);
}

// A round is 32 consecutive choices of one source, a lane for each. The block's rounds are divided among its first
// `placers` warps.
class ChoiceSorter {
 public:
  // Shared memory holds a count for each slot: for the rounds before this block's, for each placer's rounds, and for
  // the rounds after. Then come the rows of each rank, and those of each warp's slots.
  SHUNT_HD static int shared_words(const SortParams& params, int placers) {
    return (placers + 2) * params.local_slots() + params.slots.num_ranks() + kWarpSize;
  }

  // It reads no global memory. The block has 32 warps.
  SHUNT_DEVICE ChoiceSorter(const SortParams& params, int placers, int32_t* shared)
      : params_(params),
        placers_(placers),
        first_slot_(params.first_slot()),
        slots_(params.local_slots()),
        shared_(shared) {
    for (int i = thread_index(); i < shared_words(params_, placers_); i += block_threads()) shared_[i] = 0;
    __syncthreads();
  }

  SHUNT_DEVICE void run() {
    rounds_per_source_ = larger(ceil_div(longest_source(params_.choices) * params_.choices.layout.top_k, kWarpSize), 1);
    rounds_per_placer_ = divide(rounds() - 1, grid_blocks() * placers_).quotient + 1;
    first_round_ = block_index() * placers_ * rounds_per_placer_;
    if (grid_blocks() > 1 || params_.may_overflow) count_others();
    for_own_choices([&](int /*rank*/, int /*choice*/, int slot) {
      if (slot >= 0) atomicAdd(counts(1 + warp_index_) + slot, 1);
    });
    __syncthreads();
    find_starts();
    __syncthreads();
    place();
    if (block_index() == 0) report();
  }

 private:
  SHUNT_DEVICE int rounds() const { return params_.choices.num_sources() * rounds_per_source_; }
  SHUNT_DEVICE int32_t* counts(int part) const { return shared_ + part * slots_; }
  SHUNT_DEVICE int32_t* slot_starts() const { return counts(placers_ + 1); }  // takes the place of the last part
  SHUNT_DEVICE int32_t* rank_rows() const { return counts(placers_ + 2); }
  SHUNT_DEVICE int32_t* warp_rows() const { return rank_rows() + params_.slots.num_ranks(); }

  SHUNT_DEVICE int32_t route_at(const Choices::Source& source, int choice) const {
    return choice < source.num_tokens * params_.choices.layout.top_k ? source.routes[choice] : -1;
  }

  // -1 unless the route is one of this rank's slots.
  SHUNT_DEVICE int local_slot(int32_t route) const {
    const uint32_t slot = static_cast<uint32_t>(route) - first_slot_;
    return slot < static_cast<uint32_t>(slots_) ? static_cast<int>(slot) : -1;
  }

  // Calls visit(rank, choice, slot) for each of a placer's rounds. Past a source's last choice, `choice` is -1.
  template <class Visit>
  SHUNT_DEVICE void for_own_choices(const Visit& visit) const {
    if (warp_index_ >= placers_) return;
    const int first = first_round_ + warp_index_ * rounds_per_placer_;
#pragma unroll 1
    for (int round = first; round < smaller(first + rounds_per_placer_, rounds()); ++round) {
      const auto [rank, own_round] = divide(round, rounds_per_source_);
      const int choice = own_round * kWarpSize + lane_index();
      const Choices::Source source = params_.choices.source(rank);
      const bool exists = choice < source.num_tokens * params_.choices.layout.top_k;
      visit(rank, exists ? choice : -1, exists ? local_slot(source.routes[choice]) : -1);
    }
  }

  // Counts the other blocks' rounds and, if a rank may overflow, every rank's rows.
  SHUNT_DEVICE void count_others() const {
    constexpr int kInFlight = 16;
    const int batches_per_source = ceil_div(rounds_per_source_, kInFlight);
    const int end_round = first_round_ + placers_ * rounds_per_placer_;
    const bool counts_ranks = params_.may_overflow && block_index() == 0;
    for (int batch = warp_index_; batch < params_.choices.num_sources() * batches_per_source; batch += block_warps()) {
      const auto [rank, own_batch] = divide(batch, batches_per_source);
      const int first = own_batch * kInFlight;
      const Choices::Source source = params_.choices.source(rank);
      int32_t routes[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) routes[i] = route_at(source, (first + i) * kWarpSize + lane_index());
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int round = rank * rounds_per_source_ + first + i;
        const int slot = local_slot(routes[i]);
        const bool is_before = round < first_round_;
        if (slot >= 0 && (is_before || round >= end_round))
          atomicAdd((is_before ? counts(0) : slot_starts()) + slot, 1);
      }
      if (!counts_ranks) continue;
#pragma unroll
      for (const int32_t route : routes) {
        if (route >= 0 && route < params_.slots.axis_size()) atomicAdd(rank_rows() + params_.slots.owner(route), 1);
      }
    }
  }

  // Afterwards counts(p) is where placer p starts within the slot, and slot_starts() holds the slot's total.
  SHUNT_DEVICE int32_t sum_over_placers(int slot) const {
    constexpr int kInFlight = 12;
    int32_t sum = 0;
#pragma unroll 1
    for (int first = 0; first < placers_ + 2; first += kInFlight) {
      int32_t parts[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) parts[i] = first + i < placers_ + 2 ? counts(first + i)[slot] : 0;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        sum += parts[i];
        if (first + i < placers_ + 2) counts(first + i)[slot] = sum;
      }
    }
    return sum;
  }

  // A thread has a run of slots.
  SHUNT_DEVICE void find_starts() const {
    const int run = ceil_div(slots_, kWarpSize * kWarpSize);
    const int first = smaller(thread_index() * run, slots_);
    const int end = smaller(first + run, slots_);
    int32_t own = 0;
#pragma unroll 1
    for (int slot = first; slot < end; ++slot) own += sum_over_placers(slot);
    const int32_t through = prefix_sum_over_warp(own);
    if (lane_index() == kWarpSize - 1) warp_rows()[warp_index_] = through;
    __syncthreads();
    int32_t start =
        through - own + __reduce_add_sync(kAllLanes, lane_index() < warp_index_ ? warp_rows()[lane_index()] : 0);
#pragma unroll 1
    for (int slot = first; slot < end; ++slot) {
      const int32_t total = slot_starts()[slot];
      slot_starts()[slot] = start;
      if (block_index() == 0) params_.offsets[slot] = params_.offset_of(start);
      start += total;
    }
    if (block_index() == 0 && thread_index() == block_threads() - 1) params_.offsets[slots_] = params_.offset_of(start);
  }

  SHUNT_DEVICE void place() const {
    const int top_k = params_.choices.layout.top_k;
    for_own_choices([&](int rank, int choice, int slot) {
      const uint32_t alike = __match_any_sync(kAllLanes, slot);
      const int ahead = __popc(alike & ((1U << lane_index()) - 1));
      const int32_t row = slot >= 0 ? slot_starts()[slot] + counts(warp_index_)[slot] + ahead : -1;
      __syncwarp();
      if (slot >= 0 && ahead == 0) counts(warp_index_)[slot] += __popc(alike);
      __syncwarp();
      if (choice >= 0) params_.record(rank, choice / top_k, choice % top_k, row);
    });
  }

  SHUNT_DEVICE void report() const {
    params_.clear_gemm_signals(thread_index());
    if (!params_.may_overflow || thread_index() != 0) return;
    for (int rank = 0; rank < params_.slots.num_ranks(); ++rank) {
      if (rank_rows()[rank] > params_.capacity) return params_.fault.report(FaultKind::kOverflow, rank);
    }
  }

  const SortParams& params_;
  int placers_;
  uint32_t first_slot_;
  int slots_;
  int32_t* shared_;
  int warp_index_ = warp_index();
  int rounds_per_source_ = 0;
  int rounds_per_placer_ = 0;
  int first_round_ = 0;
};

}  // namespace shunt::cuda
