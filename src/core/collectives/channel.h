// The signalling protocol of the collectives over peer memory, which both backends run.
//
// A collective is cut into channels. A channel is run by one team (a block, or a host thread) and talks only to the
// same channel of its peers, so nothing synchronises across a grid. A team that runs several channels takes them in
// increasing order; the lowest unfinished channel is then running on every rank, and no grid size can deadlock. Plans
// that run at once, on different streams, must fit on the GPU together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/collectives/schedule.h"
#include "core/peer/rank_group.h"
#include "core/peer/signal.h"

namespace shunt {

// A channel's words, at the start of a window. Two flags for each channel follow: `filled`, which the channel's source
// raises when data is in place, and `drained`, which its destination raises when it has finished with that data.
struct ChannelHeader {
  static constexpr uint32_t kBroken = ~0U;

  uint32_t epoch = kFirstEpoch;  // of the channel's last message; in device memory, so graphs replay correctly
  uint32_t buffer = 0;           // that the next message uses; kBroken once a wait has failed
};

// A plan's windows, as kernels see them.
struct Channels {
  std::byte* const* windows = nullptr;  // [group.size]
  std::byte* own_window = nullptr;
  RankGroup group;
  Schedule schedule;
  int32_t max_teams = 1;      // that may run at once: all ranks of a GPU then fit on it together
  int32_t control_bytes = 0;  // of each channel: its header and flags
  int32_t num_buffers = 1;
  int32_t slots_per_buffer = 0;
  int64_t slots_offset = 0;  // of [channels, num_buffers, slots_per_buffer, slot_bytes]
  int64_t slot_bytes = 0;
  SpinLimit spin_limit;
};

// Every thread of the team makes the same calls. A Team has:
//   after_all(count, body)  a barrier, then body(i) for each i, on any of its threads
//   all_of(count, test)     test(i) for each i, then a barrier that tells every thread whether all held
//
// Ordering, in the terms of the PTX memory model. A team's accesses precede its barrier, the barrier precedes a release
// store at system scope, and the peer's acquire load that reads the store precedes the peer's barrier. Each link
// synchronises, and causality order is transitive; so all that the one team read or wrote before publish(), in this
// kernel or in earlier ones, is ordered before all that the other does after await(). That covers data that arrives
// (`filled`) and memory that may be overwritten (`drained`) alike. All accesses use the generic proxy.
template <class Team>
class Channel {
 public:
  SHUNT_HD Channel(const Channels& channels, int index, const Team& team)
      : channels_(channels), team_(team), index_(index), state_(header(channels.own_window)) {}

  // A channel whose wait has failed writes nothing more: a late peer would take it for the message that it missed.
  SHUNT_HD bool is_broken() const { return state_.buffer == ChannelHeader::kBroken; }

  SHUNT_HD std::byte* own_slot(int buffer, int slot) const { return slot_in(channels_.own_window, buffer, slot); }
  SHUNT_HD std::byte* peer_slot(int buffer, int channel) const {
    return slot_in(channels_.windows[channels_.schedule.destination(channel)], buffer, channel);
  }

  // Passes `chunks` chunks through every step. send(step, chunk, buffer) fills the destinations' slots, and
  // receive(step, chunk, buffer) empties this rank's. A batch of sends needs only that the destinations have received
  // the batch before, so any number of buffers makes progress.
  template <class Send, class Receive>
  SHUNT_HD void stream(int64_t chunks, const Send& send, const Receive& receive) {
    const int buffers = channels_.num_buffers;
    for (int64_t first = 0; first < chunks; first += buffers) {
      const int count = static_cast<int>(smaller<int64_t>(buffers, chunks - first));
      for (int step = 0; step < channels_.schedule.num_steps(); ++step) {
        const uint32_t epoch = state_.epoch;
        for (int i = 0; i < count; ++i) {
          if (!await(kDrained, epoch + i + 1 - buffers)) return;
          send(step, first + i, buffer_after(i));
          publish(epoch + i + 1, epoch);
        }
        for (int i = 0; i < count; ++i) {
          if (!await(kFilled, epoch + i + 1)) return;
          receive(step, first + i, buffer_after(i));
          // While a buffer is spare, the news can wait for the next send's fence: a small call then needs only one.
          if (count == buffers) publish(epoch + count, epoch + i + 1);
        }
        state_ = {epoch + count, static_cast<uint32_t>(buffer_after(count))};
      }
    }
  }

  // Waits until the destinations have begun this call; then write(step) stores straight into their tensors.
  template <class Write>
  SHUNT_HD void push(const Write& write) {
    publish(state_.epoch, state_.epoch + 1);
    if (!await(kDrained, ++state_.epoch)) return;
    for (int step = 0; step < channels_.schedule.num_steps(); ++step) {
      write(step);
      if (!meet()) return;
    }
  }

  // Waits until the sources have begun this call; then read() loads straight from their tensors, and they wait for it.
  template <class Read>
  SHUNT_HD void pull(const Read& read) {
    publish(state_.epoch + 1, state_.epoch);
    if (!await(kFilled, ++state_.epoch)) return;
    read();
    publish(state_.epoch, state_.epoch);
    await(kDrained, state_.epoch);
  }

  // Waits until the sources have come this far.
  SHUNT_HD bool meet() {
    ++state_.epoch;
    publish(state_.epoch, state_.epoch);
    return await(kFilled, state_.epoch);
  }

  // Keeps the channel's state for the next call.
  SHUNT_HD void close() const {
    team_.after_all(1, [&](int) { header(channels_.own_window) = state_; });
  }

 private:
  enum Flag : uint8_t { kFilled, kDrained };

  SHUNT_HD ChannelHeader& header(std::byte* window) const {
    return *reinterpret_cast<ChannelHeader*>(window + index_ * channels_.control_bytes);
  }

  SHUNT_HD uint32_t& flag(std::byte* window, int channel, Flag which) const {
    return reinterpret_cast<uint32_t*>(&header(window) + 1)[2 * channel + which];
  }

  SHUNT_HD std::byte* slot_in(std::byte* window, int buffer, int slot) const {
    const int64_t index = (int64_t{index_} * channels_.num_buffers + buffer) * channels_.slots_per_buffer + slot;
    return window + channels_.slots_offset + index * channels_.slot_bytes;
  }

  SHUNT_HD int buffer_after(int messages) const {
    const int buffer = static_cast<int>(state_.buffer) + messages;
    return buffer < channels_.num_buffers ? buffer : buffer - channels_.num_buffers;
  }

  // A warp's stores share one fence, so raising both flags costs no more than raising one.
  SHUNT_HD void publish(uint32_t filled, uint32_t drained) const {
    const Schedule& schedule = channels_.schedule;
    team_.after_all(2 * schedule.num_channels(), [&](int i) {
      const int channel = i / 2;
      const auto which = static_cast<Flag>(i % 2);
      const int member = which == kFilled ? schedule.destination(channel) : schedule.source(channel);
      if (member == kNobody) return;
      uint32_t& raised = flag(channels_.windows[member], channel, which);
      if (channels_.spin_limit.has_given_up()) return;
      SystemAtomic<uint32_t>(raised).store(which == kFilled ? filled : drained, order::memory_order_release);
    });
  }

  SHUNT_HD bool await(Flag which, uint32_t epoch) {
    const Schedule& schedule = channels_.schedule;
    const bool arrived = team_.all_of(schedule.num_channels(), [&](int channel) {
      const int member = which == kFilled ? schedule.source(channel) : schedule.destination(channel);
      return member == kNobody ||
             channels_.spin_limit.wait(flag(channels_.own_window, channel, which), epoch, channels_.group.rank(member));
    });
    if (!arrived) state_.buffer = ChannelHeader::kBroken;
    return arrived;
  }

  const Channels& channels_;
  const Team& team_;
  int index_;
  ChannelHeader state_;
};

// Calls body(channel) unless the channel is broken.
template <class Team, class Body>
SHUNT_HD void with_channel(const Channels& channels, int index, const Team& team, const Body& body) {
  Channel<Team> channel(channels, index, team);
  if (channel.is_broken()) return;
  body(channel);
  channel.close();
}

}  // namespace shunt
