// The roles of a dispatch block's warps. Both backends take every role and index from here.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/formats/formats.h"

namespace shunt {

struct RoleSplit {
  static constexpr int kPublisherWarps = 4;
  static constexpr int kDefaultTrips = 3;
  static constexpr int kMaxMessageBytes = 48 * 1024;  // each publisher's staging message is in shared memory

  int32_t hidden = 0;
  int32_t block_size = 0;
  int32_t n_trips = kDefaultTrips;
  bool flag = false;

  SHUNT_HD constexpr int n_warps() const { return block_size / kWarpSize; }
  SHUNT_HD constexpr int n_copy_warps() const { return n_warps() - kPublisherWarps; }
  SHUNT_HD constexpr int n_copy_threads() const { return n_copy_warps() * kWarpSize; }
  SHUNT_HD constexpr int n_items() const { return hidden / kItemElements; }

  SHUNT_HD constexpr bool enabled() const {
    return flag && n_copy_warps() >= 1 && n_items() == int64_t{n_trips} * n_copy_threads();
  }

  SHUNT_HD constexpr bool is_copy_role(int thread) const { return thread < n_copy_threads(); }
  SHUNT_HD static constexpr int copy_role_index(int thread) { return thread; }
  // The item that a copy thread encodes on one of its trips. A warp's items are consecutive, and whole scale blocks.
  SHUNT_HD constexpr int copy_item(int thread, int trip) const {
    return trip * n_copy_threads() + copy_role_index(thread);
  }
  SHUNT_HD constexpr int publisher_role_index(int thread) const { return thread / kWarpSize - n_copy_warps(); }
  SHUNT_HD constexpr bool is_publisher_role(int thread) const { return publisher_role_index(thread) >= 0; }

  // The warp that publishes the block's completion: the first publisher or, with the split off, the first warp.
  SHUNT_HD constexpr bool publishes_completion(int thread) const {
    return enabled() ? publisher_role_index(thread) == 0 : thread < kWarpSize;
  }
};

}  // namespace shunt
