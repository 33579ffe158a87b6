// One launch of the reduce-scatter, and what each of its channels does on either backend.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/partition.h"
#include "core/collectives/channel.h"
#include "core/collectives/low_latency.h"
#include "core/collectives/transfer.h"
#include "core/formats/formats.h"
#include "core/peer/symmetric_tensor.h"

namespace shunt {

// A dense input as `rows` rows, each of which the partition divides.
struct Parts {
  Partition partition;
  int64_t rows = 1;
  shunt_dtype dtype = SHUNT_DTYPE_BF16;
  bool is_whole = false;  // the partition has one part, and every member gets it: an all-reduce in one hop

  SHUNT_HD int index(int member) const { return is_whole ? 0 : member; }
  SHUNT_HD int64_t start(int member) const { return partition.rank_start(index(member)) * bytes_of(dtype); }
  SHUNT_HD int64_t length(int member) const { return partition.rank_num_elements(index(member)) * bytes_of(dtype); }
  SHUNT_HD int64_t bytes(int member) const { return rows * length(member); }

  // The low ranks take the remainder, and the last the tail.
  int64_t longest_bytes() const { return larger(bytes(0), bytes(partition.num_ranks() - 1)); }
  int64_t row_bytes() const { return partition.rank_end(partition.num_ranks() - 1) * bytes_of(dtype); }
  Walk walk() const { return {.num_dims = rows > 1 ? 2 : 1, .extents = {0, rows}, .strides = {1, row_bytes()}}; }
};

// How a team's threads share a Sum: each starts at its thr_local_start, adds one vector, and moves on by the stride.
SHUNT_HD constexpr Partition team_partition(shunt_dtype dtype) {
  return Partition::flat(0, 1, kVectorBytes / bytes_of(dtype), kTeamThreads);
}

// Parts move unsummed and their owner adds them, so the order and the one rounding are the same on every path
// inside a host.
// The output may be this member's part of the input: no peer reads that part in place, and each byte of it is read
// before it is written, by the same thread or behind a barrier.
// Besides what AllGatherParams needs, a Team has add(sum, base), where base(i) stands in for sum.from.base in term i;
// and word_sum(), which can add(word) four bytes of elements at a time, and give them rounded().
struct ReduceScatterParams {
  enum class Path : uint8_t {
    kStaged,       // through the owners' slots
    kPull,         // `shared` is the input, unless the rank is alone
    kPack,         // across hosts, first: fills message m from part m
    kSumReceived,  // across hosts, last: the messages are the terms
    kLowLatency,   // small and contiguous
  };

  Path path = Path::kStaged;
  GroupWindows windows;
  PacketLayout packets;
  Division division;
  int64_t chunks = 0;  // staged: slots that a channel's piece fills
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  SymmetricTensor shared;
  std::byte* messages = nullptr;  // each holds division.range of a part
  int64_t message_stride = 0;
  int32_t num_received = 0;
  Parts parts;
  Walk walk;  // of the input

  // `taken` is `path`: a kernel passes it as a constant, and so holds that path's code alone.
  template <class Team>
  SHUNT_HD void run(Path taken, int index, const Team& team) const {
    if (taken == Path::kLowLatency) return exchange_packets(index, team);
    if (taken == Path::kPack) return pack(index, team);
    if (taken == Path::kSumReceived) return sum_received(index, team);
    with_channel(windows, index, team, [&](Channel<Team>& channel) {
      if (taken == Path::kStaged) {
        relay(index, channel, team);
      } else {
        channel.pull([&] { sum_inputs(index, team); });
      }
    });
  }

 private:
  SHUNT_HD int own() const { return windows.group.own; }
  SHUNT_HD int size() const { return windows.group.size; }

  SHUNT_HD View part(int member, Piece piece) const {
    return View::shard(input, walk, parts.start(member), parts.length(member), piece.first);
  }

  SHUNT_HD Sum sum_of(View from, Piece piece) const { return {from, output + piece.first, piece.bytes, size()}; }

  // Edge e carries the term of the member e + 1 before the owner, so the owner's own goes in the last slot.
  template <class Team>
  SHUNT_HD void relay(int index, Channel<Team>& channel, const Team& team) const {
    const auto chunk_of = [&](int64_t chunk, int member) {
      return division.chunk(index, chunk, windows.slot_bytes, parts.bytes(member));
    };
    channel.pipeline(
        chunks,
        [&](int, int64_t chunk, int buffer) {
          team.copy(size(), [&](int slot) -> Transfer {
            const int owner = windows.schedule.destination(slot);
            const Piece piece = chunk_of(chunk, owner);
            std::byte* to = owner == own() ? channel.own_slot(buffer, slot) : channel.peer_slot(buffer, slot);
            return {part(owner, piece), View::flat(to), piece.bytes};
          });
        },
        [&](int, int64_t chunk, int buffer) {
          team.add(sum_of(View::flat(channel.own_slot(buffer, 0)), chunk_of(chunk, own())), [&](int member) {
            return channel.own_slot(buffer, own() - member - 1 + (member < own() ? 0 : size()));
          });
        });
  }

  template <class Team>
  SHUNT_HD void exchange_packets(int index, const Team& team) const {
    LowLatencyChannel(windows, packets, index)
        .exchange(
            division.piece(index, division.range.bytes), team,
            [&](int owner, int64_t at) { return load_word(input + parts.start(owner), at, parts.length(owner)); },
            [&](int64_t at, const auto& arrivals) {
              auto sum = team.word_sum();
              if (arrivals([&](int, uint32_t word) { sum.add(word); }))
                store_word(output, at, parts.length(own()), sum.rounded());
            });
  }

  template <class Team>
  SHUNT_HD void sum_inputs(int index, const Team& team) const {
    const Piece piece = division.piece(index, parts.bytes(own()));
    const View from = part(own(), piece);
    team.add(sum_of(from, piece), [&](int member) {
      return shared.exists() ? shared.at(windows.group.rank(member)) + (from.base - input) : from.base;
    });
  }

  SHUNT_HD std::byte* message(int index, Piece piece) const {
    return messages + index * message_stride + (piece.bytes > 0 ? piece.first - division.range.first : 0);
  }

  template <class Team>
  SHUNT_HD void pack(int index, const Team& team) const {
    team.copy(size(), [&](int owner) -> Transfer {
      const Piece piece = division.piece(index, parts.bytes(owner));
      return {part(owner, piece), View::flat(message(owner, piece)), piece.bytes};
    });
  }

  template <class Team>
  SHUNT_HD void sum_received(int index, const Team& team) const {
    const Piece piece = division.piece(index, parts.bytes(own()));
    team.add(Sum{View::flat(message(0, piece)), output + piece.first, piece.bytes, num_received},
             [&](int term) { return message(term, piece); });
  }
};

}  // namespace shunt
