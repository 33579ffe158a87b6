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
  // the rounds after. Then come the rows of each rank.
  SHUNT_HD static int shared_words(const SortParams& params, int placers) {
    return (placers + 2) * params.local_slots() + params.slots.num_ranks();
  }

  SHUNT_DEVICE ChoiceSorter(const SortParams& params, int placers, int32_t* shared)
      : params_(params), placers_(placers), slots_(params.local_slots()), shared_(shared) {
    rounds_per_source_ = ceil_div(longest_source(params.choices) * params.choices.layout.top_k, kWarpSize);
    rounds_per_placer_ = larger(ceil_div(rounds(), grid_blocks() * placers), 1);
    first_round_ = block_index() * placers * rounds_per_placer_;
  }

  SHUNT_DEVICE void run() const {
    for (int i = thread_index(); i < shared_words(params_, placers_); i += block_threads()) shared_[i] = 0;
    __syncthreads();
    count();
    __syncthreads();
    sum_over_placers();
    __syncthreads();
    if (warp_index() == 0) sum_over_slots();
    __syncthreads();
    if (warp_index() < placers_) place(warp_index());
    if (block_index() == 0) report();
  }

 private:
  SHUNT_DEVICE int rounds() const { return params_.choices.num_sources() * rounds_per_source_; }
  SHUNT_DEVICE int32_t* counts(int part) const { return shared_ + part * slots_; }
  SHUNT_DEVICE int32_t* slot_starts() const { return counts(placers_ + 1); }  // takes the place of the last part
  SHUNT_DEVICE int32_t* rank_rows() const { return counts(placers_ + 2); }

  SHUNT_DEVICE int32_t route_at(const Choices::Source& source, int choice) const {
    return choice < source.num_tokens * params_.choices.layout.top_k ? source.routes[choice] : -1;
  }

  SHUNT_DEVICE void count() const {
    constexpr int kInFlight = 16;
    const int batches_per_source = ceil_div(rounds_per_source_, kInFlight);
    const uint32_t first_slot = params_.first_slot();
    const bool counts_ranks = params_.may_overflow && block_index() == 0;
    for (int batch = warp_index(); batch < params_.choices.num_sources() * batches_per_source; batch += block_warps()) {
      const int rank = batch / batches_per_source;
      const int first = batch % batches_per_source * kInFlight;
      const Choices::Source source = params_.choices.source(rank);
      int32_t routes[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) routes[i] = route_at(source, (first + i) * kWarpSize + lane_index());
      // Nearly every batch lies wholly before or after this block's rounds, and then costs a few instructions a round.
      const int round = rank * rounds_per_source_ + first;
      const int first_part = part_of(round);
      const auto add = [&](int part, int32_t route) {
        const uint32_t slot = static_cast<uint32_t>(route) - first_slot;
        if (slot < static_cast<uint32_t>(slots_)) atomicAdd(counts(part) + slot, 1);
      };
      if (first_part == part_of(round + kInFlight - 1)) {
#pragma unroll
        for (const int32_t route : routes) add(first_part, route);
      } else {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) add(part_of(round + i), routes[i]);
      }
      if (!counts_ranks) continue;
#pragma unroll
      for (const int32_t route : routes) {
        if (route >= 0 && route < params_.slots.axis_size()) atomicAdd(rank_rows() + params_.slots.owner(route), 1);
      }
    }
  }

  SHUNT_DEVICE int part_of(int round) const {
    if (round < first_round_) return 0;
    if (round >= first_round_ + placers_ * rounds_per_placer_) return placers_ + 1;
    return 1 + (round - first_round_) / rounds_per_placer_;
  }

  // Afterwards counts(p) is where placer p starts within each slot, and slot_starts() holds the slots' totals.
  SHUNT_DEVICE void sum_over_placers() const {
    for (int slot = thread_index(); slot < slots_; slot += block_threads()) {
      int32_t sum = 0;
#pragma unroll 4
      for (int part = 0; part < placers_ + 2; ++part) {
        sum += counts(part)[slot];
        counts(part)[slot] = sum;
      }
    }
  }

  // One warp turns the totals into starts; each lane has a run of slots.
  SHUNT_DEVICE void sum_over_slots() const {
    const int run = ceil_div(slots_, kWarpSize);
    const int first = smaller(lane_index() * run, slots_);
    const int end = smaller(first + run, slots_);
    int32_t own = 0;
    for (int slot = first; slot < end; ++slot) own += slot_starts()[slot];
    const int32_t through = prefix_sum_over_warp(own);
    int32_t start = through - own;
    for (int slot = first; slot < end; ++slot) {
      const int32_t total = slot_starts()[slot];
      slot_starts()[slot] = start;
      start += total;
    }
    if (block_index() == 0 && lane_index() == kWarpSize - 1) params_.offsets[slots_] = params_.offset_of(through);
  }

  SHUNT_DEVICE void place(int placer) const {
    const int top_k = params_.choices.layout.top_k;
    const int first = first_round_ + placer * rounds_per_placer_;
    for (int round = first; round < smaller(first + rounds_per_placer_, rounds()); ++round) {
      const int rank = round / rounds_per_source_;
      const int choice = round % rounds_per_source_ * kWarpSize + lane_index();
      const Choices::Source source = params_.choices.source(rank);
      const int slot = params_.local_slot(route_at(source, choice));
      const uint32_t alike = __match_any_sync(kAllLanes, slot);
      const int ahead = __popc(alike & ((1U << lane_index()) - 1));
      const int32_t row = slot >= 0 ? slot_starts()[slot] + counts(placer)[slot] + ahead : -1;
      __syncwarp();
      if (slot >= 0 && ahead == 0) counts(placer)[slot] += __popc(alike);
      __syncwarp();
      if (choice < source.num_tokens * top_k) params_.record(rank, choice / top_k, choice % top_k, row);
    }
  }

  SHUNT_DEVICE void report() const {
    for (int slot = thread_index(); slot < slots_; slot += block_threads()) {
      params_.offsets[slot] = params_.offset_of(slot_starts()[slot]);
    }
    if (params_.tile_counters != nullptr && thread_index() < 2) params_.tile_counters[thread_index()] = 0;
    if (!params_.may_overflow || thread_index() != 0) return;
    for (int rank = 0; rank < params_.slots.num_ranks(); ++rank) {
      if (rank_rows()[rank] > params_.capacity) return params_.fault.report(FaultKind::kOverflow, rank);
    }
  }

  const SortParams& params_;
  int placers_;
  int slots_;
  int32_t* shared_;
  int rounds_per_source_;
  int rounds_per_placer_;
  int first_round_;
};

}  // namespace shunt::cuda
