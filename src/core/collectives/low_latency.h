// The protocol of small collectives over peer memory: one hop, and no fence.
//
// A packet is four bytes of data and the call's epoch, stored and loaded as one atomic word. It is its own flag, so
// there is nothing to order, and the data may hold any bits. Calls alternate between two buffers. A rank sends call
// n + 2 only after it has every peer's packets of call n + 1, and a peer sends those only after its loads of call n
// have returned what it waited for; so no packet is overwritten before it is read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/collectives/channel.h"
#include "core/collectives/transfer.h"

namespace shunt {

// A channel's memory: its epoch, on a cache line of its own, and then packets [2, members, words].
struct PacketLayout {
  static constexpr int kWordBytes = 4;
  static constexpr int kMaxWords = 512;  // one for each thread of a block

  int64_t offset = 0;  // of channel 0 in a window
  int32_t channels = 0;
  int32_t words = 0;
  int32_t members = 0;

  SHUNT_HD constexpr int64_t channel_bytes() const {
    return Division::kQuantum + int64_t{2} * members * words * sizeof(uint64_t);
  }
  SHUNT_HD constexpr int64_t capacity() const { return int64_t{channels} * words * kWordBytes; }

  constexpr Division divide(int64_t bytes) const {
    const int64_t each = int64_t{words} * kWordBytes;
    return {{0, bytes}, static_cast<int32_t>(ceil_div(bytes, each)), each};
  }
};

// These three access word `at / 4` of a run of `bytes`, at any alignment. What lies past the run's end loads as zero,
// and is not stored.
SHUNT_HD bool is_whole_word(const std::byte* run, int64_t at, int64_t bytes) {
  return at + PacketLayout::kWordBytes <= bytes && reinterpret_cast<uintptr_t>(run) % PacketLayout::kWordBytes == 0;
}

SHUNT_HD uint32_t load_word(const std::byte* run, int64_t at, int64_t bytes) {
  uint32_t word = 0;
  if (is_whole_word(run, at, bytes)) {
    std::memcpy(&word, __builtin_assume_aligned(run + at, sizeof word), sizeof word);
    return word;
  }
  SHUNT_ROLLED
  for (int i = 0; i < PacketLayout::kWordBytes && at + i < bytes; ++i)
    word |= static_cast<uint32_t>(run[at + i]) << 8 * i;
  return word;
}

SHUNT_HD void store_word(std::byte* run, int64_t at, int64_t bytes, uint32_t word) {
  if (is_whole_word(run, at, bytes)) {
    std::memcpy(__builtin_assume_aligned(run + at, sizeof word), &word, sizeof word);
    return;
  }
  SHUNT_ROLLED
  for (int i = 0; i < PacketLayout::kWordBytes && at + i < bytes; ++i)
    run[at + i] = static_cast<std::byte>(word >> 8 * i);
}

// Every member sends every other the same number of words, whatever their shards' lengths. Besides what a Channel
// needs, a Team has each(count, body), which calls body(i) for each i with no barrier.
class LowLatencyChannel {
 public:
  SHUNT_HD LowLatencyChannel(const GroupWindows& windows, const PacketLayout& layout, int index)
      : windows_(windows),
        layout_(layout),
        offset_(layout.offset + index * layout.channel_bytes()),
        epoch_(last_epoch() + 1),
        has_given_up_(windows.spin_limit.has_given_up()) {}

  // For each word of the piece, at its byte `at`: member m is sent word_for(m, at), and then take(at, arrivals) is
  // called. arrivals(use) calls use(m, word) for each member in order, and returns false if one never came.
  template <class Team, class WordFor, class Take>
  SHUNT_HD void exchange(Piece piece, const Team& team, const WordFor& word_for, const Take& take) const {
    const auto words = static_cast<int>(ceil_div(piece.bytes, PacketLayout::kWordBytes));
    const auto byte_of = [&](int word) { return piece.first + word * PacketLayout::kWordBytes; };
    team.each(words, [&](int word) { send(word, [&](int member) { return word_for(member, byte_of(word)); }); });
    team.each(words, [&](int word) { take(byte_of(word), [&](const auto& use) { return receive(word, use); }); });
    team.after_all(1, [&](int) { last_epoch() = epoch_; });
  }

 private:
  static constexpr int kBatch = 8;  // members whose loads are in flight together

  SHUNT_HD uint32_t& last_epoch() const { return *reinterpret_cast<uint32_t*>(windows_.own + offset_); }

  SHUNT_HD SystemAtomic<uint64_t> packet(std::byte* window, int sender, int word) const {
    auto* packets = reinterpret_cast<uint64_t*>(window + offset_ + Division::kQuantum);
    return SystemAtomic<uint64_t>(
        packets[(static_cast<int>(epoch_ % 2) * layout_.members + sender) * layout_.words + word]);
  }

  // A batch that runs past the group repeats its last member, so that no branch separates the loads.
  SHUNT_HD int member(int index) const { return smaller(index, layout_.members - 1); }

  template <class WordFor>
  SHUNT_HD void send(int word, const WordFor& word_for) const {
    SHUNT_ROLLED
    for (int first = 0; first < layout_.members; first += kBatch) {
      std::byte* windows[kBatch];
      uint32_t words[kBatch];
      for (int i = 0; i < kBatch; ++i) windows[i] = windows_.members[member(first + i)];
      for (int i = 0; i < kBatch; ++i) words[i] = word_for(member(first + i));
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= layout_.members || has_given_up_) continue;
        packet(windows[i], windows_.group.own, word)
            .store(uint64_t{epoch_} << 32 | words[i], order::memory_order_relaxed);
      }
    }
  }

  template <class Use>
  SHUNT_HD bool receive(int word, const Use& use) const {
    SHUNT_ROLLED
    for (int first = 0; first < layout_.members; first += kBatch) {
      uint64_t packets[kBatch];
      const auto absent_rank = [&] {
        for (int i = 0; i < kBatch; ++i) {
          packets[i] = packet(windows_.own, member(first + i), word).load(order::memory_order_relaxed);
        }
        int absent = SpinLimit::kAllCame;
        for (int i = kBatch - 1; i >= 0; --i) {
          if (packets[i] >> 32 != epoch_) absent = windows_.group.rank(member(first + i));
        }
        return absent;
      };
      if (has_given_up_ || !windows_.spin_limit.wait_for(absent_rank)) return false;
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < layout_.members) use(first + i, static_cast<uint32_t>(packets[i]));
      }
    }
    return true;
  }

  const GroupWindows& windows_;
  const PacketLayout& layout_;
  int64_t offset_;
  uint32_t epoch_;
  bool has_given_up_;
};

}  // namespace shunt
