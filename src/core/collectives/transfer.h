// Runs of a shard's bytes, and where they lie in a larger tensor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"

#ifdef __CUDA_ARCH__
#define SHUNT_ROLLED _Pragma("unroll 1")
#else
#define SHUNT_ROLLED
#endif

namespace shunt {

// The dimensions of a tensor that is cut into shards along `axis`, innermost first and merged where they can be.
// Dimension 0 counts contiguous bytes, and strides are in bytes. The extent along the axis is each shard's own.
struct Walk {
  static constexpr int kMaxDims = SHUNT_MAX_DIMS + 1;

  int32_t num_dims = 1;
  int32_t axis = 0;
  int64_t extents[kMaxDims] = {};
  int64_t strides[kMaxDims] = {1};
};

// The bytes of a shard, from some byte on. With no walk they are contiguous from `base`.
struct View {
  std::byte* base = nullptr;
  const Walk* walk = nullptr;
  int64_t length = 0;  // of the shard along the axis
  int64_t first = 0;

  SHUNT_HD static View flat(const std::byte* data) { return {const_cast<std::byte*>(data)}; }

  // Views the shard that takes `length` indices from `start` along the axis.
  SHUNT_HD static View shard(const std::byte* tensor, const Walk& walk, int64_t start, int64_t length, int64_t first) {
    std::byte* base = const_cast<std::byte*>(tensor) + start * walk.strides[walk.axis];
    return walk.num_dims == 1 ? flat(base + first) : View{base, &walk, length, first};
  }

  SHUNT_HD int64_t offset(int64_t byte) const {
    if (walk == nullptr) return byte;
    auto index = static_cast<uint64_t>(first + byte);
    uint64_t offset = 0;
    const int last = walk->num_dims - 1;
    SHUNT_ROLLED
    for (int dim = 0; dim < last; ++dim) {
      const uint64_t outer = index / extent(dim);
      offset += (index - outer * extent(dim)) * walk->strides[dim];
      index = outer;
    }
    return static_cast<int64_t>(offset + index * walk->strides[last]);
  }

  // How many of the `limit` bytes from `byte` on are contiguous.
  SHUNT_HD int64_t run(int64_t byte, int64_t limit) const {
    return walk == nullptr ? limit : smaller(limit, extent(0) - (first + byte) % extent(0));
  }

  // Accesses of a power-of-two width are aligned, and stay within a run, if the width divides this.
  SHUNT_HD uint64_t alignment() const {
    uint64_t bits = reinterpret_cast<uintptr_t>(base);
    if (walk == nullptr) return bits;
    bits |= first | extent(0);
    SHUNT_ROLLED
    for (int dim = 1; dim < walk->num_dims; ++dim) bits |= walk->strides[dim];
    return bits;
  }

 private:
  SHUNT_HD int64_t extent(int dim) const { return dim == walk->axis ? length : walk->extents[dim]; }
};

struct Transfer {
  View from;
  View to;
  int64_t bytes = 0;
};

// Adds the same bytes of `count` tensors in F32, in order, and rounds once. `from` views one of them; each lies a
// multiple of 16 bytes from it.
struct Sum {
  View from;
  std::byte* to = nullptr;
  int64_t bytes = 0;
  int32_t count = 0;
};

// Bytes [first, first + bytes) of a shard.
struct Piece {
  int64_t first = 0;
  int64_t bytes = 0;
};

// Divides the same range of every shard among channels. Shorter shards leave the later channels idle.
struct Division {
  static constexpr int64_t kQuantum = 128;  // a cache line

  Piece range;
  int32_t channels = 1;
  int64_t channel_bytes = 0;

  static constexpr Division of(Piece range, int channels) {
    return {range, channels, round_up(ceil_div(range.bytes, channels), kQuantum)};
  }

  SHUNT_HD constexpr Piece piece(int channel, int64_t shard_bytes) const {
    return chunk(channel, 0, channel_bytes, shard_bytes);
  }

  // What all the channels together have of a shard.
  constexpr Piece whole(int64_t shard_bytes) const { return of(range, 1).piece(0, shard_bytes); }

  // Chunk `index` of a channel's piece, which is cut every `chunk_bytes`.
  SHUNT_HD constexpr Piece chunk(int channel, int64_t index, int64_t chunk_bytes, int64_t shard_bytes) const {
    const int64_t channel_first = range.first + channel * channel_bytes;
    const int64_t first = channel_first + index * chunk_bytes;
    const int64_t end = smaller(smaller(first + chunk_bytes, channel_first + channel_bytes),
                                smaller(range.first + range.bytes, shard_bytes));
    return end > first ? Piece{first, end - first} : Piece{};
  }
};

}  // namespace shunt
