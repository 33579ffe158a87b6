// One launch of the all-gather, and what each of its channels does on either backend.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/collectives/channel.h"
#include "core/collectives/low_latency.h"
#include "core/collectives/transfer.h"
#include "core/peer/symmetric_tensor.h"

namespace shunt {

// Where the shards of `count` members, from `first` on, lie along a Walk's axis. They travel by value, so that a
// captured graph keeps them. A launch treats the other members' shards as empty, so a longer list takes several
// launches.
struct Shards {
  static constexpr int kMaxListed = 64;

  int32_t first = 0;
  int32_t count = 0;
  int64_t bytes_per_index = 0;  // of the axis
  int64_t common_length = 0;    // 0 if the lengths differ; then `starts` lists them
  int64_t starts[kMaxListed + 1] = {};

  SHUNT_HD int64_t start(int member) const {
    return common_length > 0 ? member * common_length : starts[smaller(larger(member - first, 0), count)];
  }
  SHUNT_HD int64_t length(int member) const { return start(member + 1) - start(member); }
  SHUNT_HD int64_t bytes(int member) const { return length(member) * bytes_per_index; }
};

// Besides what a Channel needs, a Team has copy(count, transfer), which carries out transfer(i) for each i.
struct AllGatherParams {
  enum class Path : uint8_t {
    kStaged,      // through the destinations' slots
    kPush,        // `shared` is the output
    kPull,        // `shared` is the input; direct only
    kUnpack,      // across hosts: division.range of member m's shard is message m of receive_buffer
    kLowLatency,  // small, direct and contiguous
  };

  Path path = Path::kStaged;
  GroupWindows windows;
  PacketLayout packets;
  Division division;
  int64_t chunks = 0;  // staged: slots that a channel's piece fills
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  bool is_in_place = false;  // the input is this rank's shard of the output, which then needs no copy
  SymmetricTensor shared;
  const std::byte* receive_buffer = nullptr;
  int64_t message_stride = 0;
  Walk walk;  // of the output
  Shards shards;

  // `taken` is `path`: a kernel passes it as a constant, and so holds that path's code alone.
  template <class Team>
  SHUNT_HD void run(Path taken, int index, const Team& team) const {
    if (taken == Path::kLowLatency) return exchange_packets(index, team);
    if (taken == Path::kUnpack) return gather(index, team);
    with_channel(windows, index, team, [&](Channel<Team>& channel) {
      if (taken == Path::kStaged) {
        relay(index, channel, team);
      } else if (taken == Path::kPush) {
        channel.push([&](int step) { write_to_peers(index, step, team); });
      } else {
        channel.pull([&] { gather(index, team); });
      }
    });
  }

 private:
  SHUNT_HD int own() const { return windows.group.own; }

  SHUNT_HD View placed(const std::byte* tensor, int origin, Piece piece) const {
    return View::shard(tensor, walk, shards.start(origin), shards.length(origin), piece.first);
  }

  // A rank forwards from its own output, where the step before has left the shard.
  SHUNT_HD View held(int origin, Piece piece) const {
    return origin == own() ? View::flat(input + piece.first) : placed(output, origin, piece);
  }

  // Copies each edge's piece to target(edge, origin, piece). Step 0 also copies this rank's piece to its own output.
  template <class Team, class PieceOf, class Target>
  SHUNT_HD void send(int step, const Team& team, const PieceOf& piece_of, const Target& target) const {
    const int count = windows.schedule.num_edges();
    team.copy(count + (step == 0 && !is_in_place ? 1 : 0), [&](int edge) -> Transfer {
      const int origin = edge < count ? windows.schedule.sent_origin(step, edge) : own();
      if (origin == kNobody) return {};
      const Piece piece = piece_of(origin);
      return {held(origin, piece), edge < count ? target(edge, origin, piece) : placed(output, origin, piece),
              piece.bytes};
    });
  }

  template <class Team>
  SHUNT_HD void relay(int index, Channel<Team>& channel, const Team& team) const {
    const auto chunk_of = [&](int64_t chunk, int origin) {
      return division.chunk(index, chunk, windows.slot_bytes, shards.bytes(origin));
    };
    channel.pipeline(
        chunks,
        [&](int step, int64_t chunk, int buffer) {
          send(
              step, team, [&](int origin) { return chunk_of(chunk, origin); },
              [&](int edge, int, Piece) { return View::flat(channel.peer_slot(buffer, edge)); });
        },
        [&](int step, int64_t chunk, int buffer) {
          team.copy(windows.schedule.num_edges(), [&](int edge) -> Transfer {
            const int origin = windows.schedule.received_origin(step, edge);
            if (origin == kNobody) return {};
            const Piece piece = chunk_of(chunk, origin);
            return {View::flat(channel.own_slot(buffer, edge)), placed(output, origin, piece), piece.bytes};
          });
        });
  }

  template <class Team>
  SHUNT_HD void exchange_packets(int index, const Team& team) const {
    LowLatencyChannel(windows, packets, index)
        .exchange(
            division.piece(index, division.range.bytes), team,
            [&](int, int64_t at) { return load_word(input, at, shards.bytes(own())); },
            [&](int64_t at, const auto& arrivals) {
              arrivals([&](int origin, uint32_t word) {
                store_word(output + shards.start(origin), at, shards.length(origin), word);
              });
            });
  }

  template <class Team>
  SHUNT_HD void write_to_peers(int index, int step, const Team& team) const {
    send(
        step, team, [&](int origin) { return division.piece(index, shards.bytes(origin)); },
        [&](int edge, int origin, Piece piece) {
          return placed(shared.at(windows.group.rank(windows.schedule.destination(edge))), origin, piece);
        });
  }

  template <class Team>
  SHUNT_HD void gather(int index, const Team& team) const {
    team.copy(shards.count, [&](int i) -> Transfer {
      const int origin = shards.first + i;
      const Piece piece = division.piece(index, shards.bytes(origin));
      if (piece.bytes == 0 || (is_in_place && origin == own())) return {};
      return {View::flat(address_of(origin, piece.first)), placed(output, origin, piece), piece.bytes};
    });
  }

  SHUNT_HD const std::byte* address_of(int origin, int64_t byte) const {
    if (origin == own()) return input + byte;
    if (path == Path::kPull) return shared.at(windows.group.rank(origin)) + byte;
    return receive_buffer + origin * message_stride + (byte - division.range.first);
  }
};

}  // namespace shunt
