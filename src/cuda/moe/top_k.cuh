// A warp's choice of the k largest keys, best first. Among equal keys the lower index wins, and a key of 0 never does.
//
// Taking the maximum k times is a long chain of dependent instructions. Instead, the k-th largest of the lanes' own
// maxima is a threshold that few more than k keys reach, and those few are ranked by counting.
#pragma once

#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {

class TopK {
 public:
  static constexpr int kLaneBatch = 4;
  static constexpr int kKeyMultiple = kLaneBatch * kWarpSize;
  static constexpr int kMostCandidates = 2 * kWarpSize;
  static constexpr int kRankBatch = 8;

  struct alignas(kVectorBytes) Scratch {
    uint32_t of_lanes[kWarpSize];
    uint64_t candidates[kMostCandidates + kRankBatch];
  };

  // Both are in shared memory. `count` is a multiple of kKeyMultiple, and lane l has written keys l, l + 32 and so on.
  SHUNT_DEVICE TopK(const uint32_t* keys, int count, int k, Scratch& scratch)
      : keys_(keys), count_(count), k_(k), scratch_(scratch) {}

  // Gives lane j the index of choice j, or -1.
  SHUNT_DEVICE int run() const {
    const int candidates = collect(threshold());
    if (candidates > kMostCandidates) [[unlikely]] {
      return take_in_turn();
    }
    if (lane_index() < kRankBatch) scratch_.candidates[candidates + lane_index()] = 0;
    __syncwarp();
#pragma unroll 1
    for (int own = lane_index(); own < candidates; own += kWarpSize) {
      const uint64_t entry = scratch_.candidates[own];
      int rank = 0;
#pragma unroll 1
      for (int first = 0; first < candidates; first += kRankBatch) {
#pragma unroll
        for (int i = 0; i < kRankBatch; ++i) rank += scratch_.candidates[first + i] > entry ? 1 : 0;
      }
      if (rank < k_) scratch_.of_lanes[rank] = index_of(entry);
    }
    __syncwarp();
    return lane_index() < smaller(k_, candidates) ? static_cast<int>(scratch_.of_lanes[lane_index()]) : -1;
  }

 private:
  // No two entries are equal, and the larger is the better.
  SHUNT_DEVICE static uint64_t entry_of(uint32_t key, int index) {
    return uint64_t{key} << 32 | ~static_cast<uint32_t>(index);
  }
  SHUNT_DEVICE static uint32_t index_of(uint64_t entry) { return ~static_cast<uint32_t>(entry); }

  template <class Visit>
  SHUNT_DEVICE void for_own_keys(const Visit& visit) const {
#pragma unroll 1
    for (int first = 0; first < count_; first += kKeyMultiple) {
      uint32_t keys[kLaneBatch];
#pragma unroll
      for (int i = 0; i < kLaneBatch; ++i) keys[i] = keys_[first + i * kWarpSize + lane_index()];
#pragma unroll
      for (int i = 0; i < kLaneBatch; ++i) visit(keys[i], first + i * kWarpSize + lane_index());
    }
  }

  SHUNT_DEVICE uint32_t threshold() const {
    uint32_t own = 0;
    for_own_keys([&](uint32_t key, int /*index*/) { own = max(own, key); });
    scratch_.of_lanes[lane_index()] = own;
    __syncwarp();
    int above = 0;
#pragma unroll
    for (const uint32_t other : scratch_.of_lanes) above += other > own ? 1 : 0;
    return max(__reduce_min_sync(kAllLanes, above < k_ ? own : UINT32_MAX), 1U);
  }

  // Gives the number of keys that reach the threshold, even if there is no room for them all.
  SHUNT_DEVICE int collect(uint32_t threshold) const {
    int count = 0;
    for_own_keys([&](uint32_t key, int index) {
      const uint32_t lanes = __ballot_sync(kAllLanes, key >= threshold);
      const int place = count + __popc(lanes & ((1U << lane_index()) - 1));
      if (key >= threshold && place < kMostCandidates) scratch_.candidates[place] = entry_of(key, index);
      count += __popc(lanes);
    });
    return count;
  }

  // For many ties, as a token of zeros has. More than k keys are above 0.
  SHUNT_DEVICE int take_in_turn() const {
    int mine = -1;
    uint64_t last = UINT64_MAX;
#pragma unroll 1
    for (int choice = 0; choice < k_; ++choice) {
      uint64_t best = 0;
      for_own_keys([&](uint32_t key, int index) {
        const uint64_t entry = entry_of(key, index);
        best = entry < last && entry > best ? entry : best;
      });
      const uint32_t key = __reduce_max_sync(kAllLanes, static_cast<uint32_t>(best >> 32));
      const auto index =
          static_cast<int>(__reduce_min_sync(kAllLanes, best >> 32 == key ? index_of(best) : UINT32_MAX));
      last = entry_of(key, index);
      if (choice == lane_index()) mine = index;
    }
    return mine;
  }

  const uint32_t* keys_;
  int count_;
  int k_;
  Scratch& scratch_;
};

}  // namespace shunt::cuda
