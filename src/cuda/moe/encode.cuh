// Encodes tokens and delivers each to its targets, with the block's roles split or not. Both ways give the same bytes.
//
// A Job has input(), num_tokens(), roles(), tensor_scale(), scale_block_bytes(), tokens(), and target(token), which a
// whole warp calls and which gives each lane at most one of the token's targets. With kSendsToPeers, the
// targets are messages.
#pragma once

#include "core/formats/block_scale.h"
#include "core/moe/dispatch_buffer.h"
#include "core/moe/role_split.h"
#include "cuda/ptx/numbers.cuh"
#include "cuda/ptx/tma.cuh"

namespace shunt::cuda {

constexpr int kItemsInFlight = 4;  // of each thread
constexpr int kItemsPerTask = kItemsInFlight * kWarpSize;

// One row of an EncodedRows.
struct Target {
  std::byte* codes = nullptr;  // null if there is none
  std::byte* scales = nullptr;

  SHUNT_DEVICE bool exists() const { return codes != nullptr; }

  SHUNT_DEVICE static Target of(const EncodedRows& rows, int32_t row) {
    return row >= 0 ? Target{rows.row(row), rows.scale(row, 0)} : Target{};
  }
};

// Calls `visit`, on the whole warp, with each lane's target.
template <class Visit>
SHUNT_DEVICE void for_each_target(const Target& mine, const Visit& visit) {
  for (uint32_t lanes = __ballot_sync(kAllLanes, mine.exists()); lanes != 0; lanes &= lanes - 1) {
    const int lane = __ffs(static_cast<int>(lanes)) - 1;
    visit(Target{from_lane(mine.codes, lane), from_lane(mine.scales, lane)});
  }
}

// The warp copies a row's scales, which are dense at `source`, to each lane's target.
SHUNT_DEVICE void deliver_scales(const std::byte* source, Format format, int width, const Target& mine,
                                 int64_t scale_block_bytes) {
  const auto blocks = static_cast<int>(format.blocks(width));
  const auto deliver = [&]<class Scale>(const Scale* scales) {
    for (int first = 0; first < blocks; first += kWarpSize) {
      const int block = first + lane_index();
      const Scale scale = block < blocks ? scales[block] : Scale{};
      for_each_target(mine, [&](const Target& target) {
        if (block < blocks) *reinterpret_cast<Scale*>(target.scales + block * scale_block_bytes) = scale;
      });
    }
  };
  switch (format.scale_type()) {
    case ScaleType::kNone:
    case ScaleType::kHalf: break;  // only weights have halves
    case ScaleType::kF32: deliver(reinterpret_cast<const uint32_t*>(source)); break;
    case ScaleType::kE8m0:
    case ScaleType::kE4m3: deliver(source); break;
  }
}

// The same for its codes, on a GPU with no TMA.
SHUNT_DEVICE void deliver_codes(const std::byte* source, int bytes, const Target& mine) {
  for_each_target(mine, [&](const Target& target) {
    for (int vector = lane_index(); vector < bytes / kVectorBytes; vector += kWarpSize) {
      reinterpret_cast<uint4*>(target.codes)[vector] = reinterpret_cast<const uint4*>(source)[vector];
    }
  });
}

// A thread's items of one token: `first` and then every `step`-th. Consecutive lanes hold consecutive items.
template <shunt_format kFormat, int kItems = kItemsInFlight>
class EncodedItems {
 public:
  EncodedItems() = default;

  SHUNT_DEVICE EncodedItems(const Matrix& input, int token, int first, int step, int n_items, float tensor_scale)
      : first_(first), step_(step), n_items_(n_items) {
    with_dtype(input.dtype, [&]<shunt_dtype kDtype> {
      StoredItem<kDtype> stored[kItems] = {};
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (item(i) < n_items) stored[i] = StoredItem<kDtype>::load(input.row(token), item(i));
      }
#pragma unroll
      for (int i = 0; i < kItems; ++i) encode(i, stored[i].widen(), tensor_scale);
    });
  }

  SHUNT_DEVICE void store(const Target& target, int64_t scale_block_bytes) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (item(i) >= n_items_) break;
      reinterpret_cast<Codes*>(target.codes)[item(i)] = codes_[i];
      if constexpr (Format{kFormat}.has_scales()) {
        if (lane_index() % kItemsPerBlock == 0) {
          *reinterpret_cast<Scale*>(target.scales + item(i) / kItemsPerBlock * scale_block_bytes) = scales_[i];
        }
      }
    }
  }

  // The same bytes as store(), for a warp whose items are consecutive (`step` is a warp) and targets whose scales are
  // dense. The scales move to consecutive lanes, so that they leave in one wide store and not in a narrow one per item.
  SHUNT_DEVICE void store_densely(const Target& mine) const {
    constexpr int kWarpScales = Format{kFormat}.has_scales() ? kWarpSize / larger(kItemsPerBlock, 1) : 0;  // per item
    constexpr int kRounds = ceil_div(kItems * kWarpScales, kWarpSize);
    Scale gathered[larger(kRounds, 1)] = {};
    if constexpr (kRounds > 0) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const int holder = lane_index() % kWarpScales * kItemsPerBlock;
        const uint32_t scale = __shfl_sync(kAllLanes, static_cast<uint32_t>(scales_[i]), holder);
        if (lane_index() / kWarpScales == i % kItemsPerBlock) gathered[i / kItemsPerBlock] = static_cast<Scale>(scale);
      }
    }
    const int warp_first = first_ - lane_index();
    const int warp_end = smaller(warp_first + kItems * kWarpSize, n_items_);
    for_each_target(mine, [&](const Target& target) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (item(i) < n_items_) reinterpret_cast<Codes*>(target.codes)[item(i)] = codes_[i];
      }
      if constexpr (kRounds > 0) {
#pragma unroll
        for (int round = 0; round < kRounds; ++round) {
          const int block = warp_first / kItemsPerBlock + round * kWarpSize + lane_index();
          if (block * kItemsPerBlock < warp_end) reinterpret_cast<Scale*>(target.scales)[block] = gathered[round];
        }
      }
    });
  }

  SHUNT_DEVICE void store_if_wanted(const EncodedRows& rows, int row) const {
    if (rows.data != nullptr) store(Target::of(rows, row), rows.scale_block_bytes);
  }

 private:
  static constexpr CodeType kCode = Format{kFormat}.code_type();
  static constexpr int kBits = Format{kFormat}.code_bits();
  static constexpr int kItemsPerBlock = Format{kFormat}.block() / kItemElements;
  using Codes = std::conditional_t<kBits == 16, uint4, std::conditional_t<kBits == 8, uint2, uint32_t>>;
  using Scale = std::conditional_t<Format{kFormat}.scale_bytes() == 4, uint32_t, uint8_t>;
  static_assert(8 * sizeof(Codes) == kItemElements * kBits);
  static_assert(!Format{kFormat}.has_scales() || sizeof(Scale) == Format{kFormat}.scale_bytes());
  static_assert(kItemsPerBlock <= kWarpSize, "A block's largest magnitude is found within one warp.");

  SHUNT_DEVICE int item(int i) const { return first_ + i * step_; }

  SHUNT_DEVICE void encode(int i, const Item& values, float tensor_scale) {
    if constexpr (kCode == CodeType::kBf16) {
      codes_[i] = StoredItem<SHUNT_DTYPE_BF16>::round(values).vectors[0];
    } else {
      const float largest = max_over_lanes<kItemsPerBlock>(values.largest_magnitude());
      const BlockScale scale = block_scale({kFormat}, largest, tensor_scale);
      scales_[i] = static_cast<Scale>(scale.stored);
      if constexpr (kCode == CodeType::kE4m3) {
        codes_[i] = to_e4m3(values, scale.multiplier);
      } else {
        static_assert(kCode == CodeType::kE2m1);
        codes_[i] = to_e2m1(values, scale.multiplier);
      }
    }
  }

  int first_;
  int step_;
  int n_items_;
  Codes codes_[kItems];
  Scale scales_[kItems] = {};
};

// Every thread strides over the items, and stores straight to the targets.
template <shunt_format kFormat, class Job>
SHUNT_DEVICE void encode_directly(const Job& job) {
  const int n_items = job.roles().n_items();
  const int tasks_per_token = ceil_div(n_items, kItemsPerTask);
  const float tensor_scale = job.tensor_scale() != nullptr ? *job.tensor_scale() : 1.0F;
  for (int64_t task = grid_warp_index(); task < int64_t{job.num_tokens()} * tasks_per_token; task += grid_warps()) {
    const auto token = static_cast<int>(task / tasks_per_token);
    const int first = static_cast<int>(task % tasks_per_token) * kItemsPerTask + lane_index();
    const Target mine = job.target(token);
    const EncodedItems<kFormat> items(job.input(), token, first, kWarpSize, n_items, tensor_scale);
    items.store_if_wanted(job.tokens(), token);
    if constexpr (Job::kSendsToPeers) {
      items.store_densely(mine);
    } else {
      for_each_target(mine, [&](const Target& target) { items.store(target, job.scale_block_bytes()); });
    }
  }
}

// Copy warps encode one token at a time into a staging message. Each publisher has a message of its own, and so every
// fourth token: it looks up the targets meanwhile, and sends the codes, by TMA where there is one.
template <shunt_format kFormat, class Job>
SHUNT_DEVICE void encode_by_roles(const Job& job) {
  constexpr int kMessages = RoleSplit::kPublisherWarps;
  extern __shared__ __align__(128) std::byte message_memory[];
  __shared__ Barrier full[kMessages];
  __shared__ Barrier empty[kMessages];

  const RoleSplit& roles = job.roles();
  const EncodedRows messages =
      DispatchBufferLayout{.hidden = roles.hidden, .format = {kFormat}}.messages(message_memory);
  if (thread_index() < kMessages) {
    full[thread_index()].init(roles.n_copy_threads());
    empty[thread_index()].init(kWarpSize);
  }
  __syncthreads();

  if (roles.is_copy_role(thread_index())) {
    const float tensor_scale = job.tensor_scale() != nullptr ? *job.tensor_scale() : 1.0F;
    RingCursor cursor;
    for (int token = block_index(); token < job.num_tokens(); token += grid_blocks(), cursor.advance(kMessages)) {
      empty[cursor.slot].wait(cursor.empty_parity());
      for (int trip = 0; trip < roles.n_trips; trip += kItemsInFlight) {
        const int first = roles.copy_item(thread_index(), trip);
        const EncodedItems<kFormat> items(job.input(), token, first, roles.n_copy_threads(), roles.n_items(),
                                          tensor_scale);
        items.store(Target::of(messages, cursor.slot), messages.scale_block_bytes);
        items.store_if_wanted(job.tokens(), token);
      }
      fence_shared_for_tma();
      full[cursor.slot].arrive();
    }
  } else if (roles.is_publisher_role(thread_index())) {
    const int own = roles.publisher_role_index(thread_index());
    const int step = kMessages * grid_blocks();
    uint32_t parity = 0;
    for (int token = block_index() + own * grid_blocks(); token < job.num_tokens(); token += step, parity ^= 1) {
      if (lane_index() == 0 && token + step < job.num_tokens()) {
        prefetch_bytes(job.input().row(token + step), roles.hidden * bytes_of(job.input().dtype));
      }
      const Target mine = job.target(token);
      full[own].wait(parity);
      const auto code_bytes = static_cast<int>(messages.format.code_bytes(roles.hidden));
      if constexpr (kTargetsSm90) {
        if (mine.codes != nullptr) StoreExecutor{}.run(mine.codes, shared_address(messages.row(own)), code_bytes);
        commit_stores();
      } else {
        deliver_codes(messages.row(own), code_bytes, mine);
      }
      deliver_scales(messages.scale(own, 0), messages.format, roles.hidden, mine, job.scale_block_bytes());
      if constexpr (kTargetsSm90) wait_for_store_reads<0>();
      empty[own].arrive();
    }
    if constexpr (kTargetsSm90) wait_for_stores();
  }
}

}  // namespace shunt::cuda
