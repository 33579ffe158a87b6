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

// The threads of a team on the GPU. The CPU's one thread covers their work in the same order.
constexpr int kTeamThreads = 512;

// A channel's state, at the start of its control words. Two flags for each edge of the schedule follow: `filled`, which
// the edge's source raises when data is in place, and `drained`, which its destination raises when it has finished with
// that data.
struct ChannelHeader {
  static constexpr uint32_t kBroken = ~0U;

  uint32_t epoch = kFirstEpoch;  // of the channel's last message; in device memory, so graphs replay correctly
  uint32_t buffer = 0;           // that the next message uses; kBroken once a wait has failed
};

// A plan's window on each member of the group, and where its channels lie in them.
struct GroupWindows {
  std::byte* const* members = nullptr;  // [group.size]
  std::byte* own = nullptr;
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

// One channel of one call. Every thread of the team makes the same calls. A Team has:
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
  SHUNT_HD Channel(const GroupWindows& windows, int index, const Team& team)
      : windows_(windows), team_(team), index_(index), state_(header(windows.own)) {}

  // A channel whose wait has failed writes nothing more: a late peer would take it for the message that it missed.
  SHUNT_HD bool is_broken() const { return state_.buffer == ChannelHeader::kBroken; }

  SHUNT_HD std::byte* own_slot(int buffer, int slot) const { return slot_in(windows_.own, buffer, slot); }
  SHUNT_HD std::byte* peer_slot(int buffer, int edge) const {
    return slot_in(windows_.members[windows_.schedule.destination(edge)], buffer, edge);
  }

  // Passes `chunks` chunks through every step. send(step, chunk, buffer) fills the destinations' slots, and
  // receive(step, chunk, buffer) empties this rank's. A batch of sends needs only that the destinations have received
  // the batch before, so any number of buffers makes progress.
  template <class Send, class Receive>
  SHUNT_HD void pipeline(int64_t chunks, const Send& send, const Receive& receive) {
    const int buffers = windows_.num_buffers;
    for (int64_t first = 0; first < chunks; first += buffers) {
      const int count = static_cast<int>(smaller<int64_t>(buffers, chunks - first));
      for (int step = 0; step < windows_.schedule.num_steps(); ++step) {
        const uint32_t epoch = state_.epoch;
        for (int i = 0; i < count; ++i) {
          if (!await(kDrained, epoch + i + 1 - buffers)) return;
          send(step, first + i, buffer_after(i));
          publish(epoch + i + 1, epoch);
        }
        for (int i = 0; i < count; ++i) {
          if (!await(kFilled, epoch + i + 1)) return;
          receive(step, first + i, buffer_after(i));
          // While a buffer is spare, the next send can raise `drained` too. A small call then needs only one fence.
          if (count == buffers) publish(epoch + count, epoch + i + 1);
        }
        state_ = {epoch + count, static_cast<uint32_t>(buffer_after(count))};
      }
    }
  }

  // Waits until the destinations have begun this call; then write(step) stores straight into their tensors. A
  // destination that gives up meanwhile reports its own failure, and its tensor may be written after its kernel has
  // ended.
  template <class Write>
  SHUNT_HD void push(const Write& write) {
    publish(state_.epoch, state_.epoch + 1);
    if (!await(kDrained, ++state_.epoch)) return;
    for (int step = 0; step < windows_.schedule.num_steps(); ++step) {
      write(step);
      if (!meet()) return;
    }
  }

  // Waits until the sources have begun this call; then read() loads straight from their tensors, and they wait for it.
  //
  // A source whose last wait fails ends its kernel, and its stream may then overwrite a tensor that is still being
  // read. So it first withdraws `filled`, and a reader checks that flag again after its last load. Both are
  // read-modify-writes of one word at system scope, so one of them comes first in coherence order and the other reads
  // its value:
  // - If the check is first, the reader's fence and check are a release pattern that the withdrawal acquires. The loads
  //   then precede the end of the source's kernel in causality order, and see nothing that is written after it.
  // - If the withdrawal is first, the check sees it, and the reader gives up too.
  // A source whose first wait fails never raises `drained`, so its readers time out. One that dies writes nothing more.
  template <class Read>
  SHUNT_HD void pull(const Read& read) {
    publish(state_.epoch + 1, state_.epoch);
    if (!await(kFilled, ++state_.epoch)) return;
    read();
    release_sources();
    if (!await(kDrained, state_.epoch)) withdraw();
  }

  // Waits until the sources have come this far.
  SHUNT_HD bool meet() {
    ++state_.epoch;
    publish(state_.epoch, state_.epoch);
    return await(kFilled, state_.epoch);
  }

  // Keeps the channel's state for the next call.
  SHUNT_HD void close() const {
    team_.after_all(1, [&](int) { header(windows_.own) = state_; });
  }

 private:
  enum Flag : uint8_t { kFilled, kDrained };

  SHUNT_HD ChannelHeader& header(std::byte* window) const {
    return *reinterpret_cast<ChannelHeader*>(window + index_ * windows_.control_bytes);
  }

  SHUNT_HD uint32_t& flag(std::byte* window, int edge, Flag which) const {
    return reinterpret_cast<uint32_t*>(&header(window) + 1)[2 * edge + which];
  }

  SHUNT_HD std::byte* slot_in(std::byte* window, int buffer, int slot) const {
    const int64_t index = (int64_t{index_} * windows_.num_buffers + buffer) * windows_.slots_per_buffer + slot;
    return window + windows_.slots_offset + index * windows_.slot_bytes;
  }

  SHUNT_HD int buffer_after(int messages) const {
    const int buffer = static_cast<int>(state_.buffer) + messages;
    return buffer < windows_.num_buffers ? buffer : buffer - windows_.num_buffers;
  }

  // Raises every edge's flags. A warp's stores share one fence, so raising both flags costs no more than raising one.
  SHUNT_HD void publish(uint32_t filled, uint32_t drained) const {
    const Schedule& schedule = windows_.schedule;
    team_.after_all(2 * schedule.num_edges(), [&](int i) {
      const int edge = i / 2;
      const auto which = static_cast<Flag>(i % 2);
      const int member = which == kFilled ? schedule.destination(edge) : schedule.source(edge);
      if (member == kNobody) return;
      uint32_t& raised = flag(windows_.members[member], edge, which);
      if (windows_.spin_limit.has_given_up()) return;
      SystemAtomic<uint32_t>(raised).store(which == kFilled ? filled : drained, order::memory_order_release);
    });
  }

  // Raises `drained`, and checks that no source has withdrawn. The check is local and shares the flag's fence, so it
  // costs no round trip to a peer.
  SHUNT_HD void release_sources() const {
    team_.after_all(windows_.schedule.num_edges(), [&](int edge) {
      const int source = windows_.schedule.source(edge);
      const SystemAtomic<uint32_t> drained(flag(windows_.members[source], edge, kDrained));
      const SystemAtomic<uint32_t> filled(flag(windows_.own, edge, kFilled));
      if (windows_.spin_limit.has_given_up()) return;
      const order::memory_order release = shared_release_fence();
      drained.store(state_.epoch, release);
      if (!has_reached(filled.fetch_or(0, release), state_.epoch)) {
        windows_.spin_limit.give_up_with(windows_.group.rank(source));
      }
    });
  }

  // Takes back this call's `filled`.
  SHUNT_HD void withdraw() const {
    team_.after_all(windows_.schedule.num_edges(), [&](int edge) {
      std::byte* reader = windows_.members[windows_.schedule.destination(edge)];
      SystemAtomic<uint32_t>(flag(reader, edge, kFilled)).fetch_sub(1, order::memory_order_acquire);
    });
  }

  // Lets several atomic writes release for the price of one fence, and returns the order that they must use. The host
  // has no fence and uses release order instead, since ThreadSanitizer cannot follow a fence.
  SHUNT_HD static order::memory_order shared_release_fence() {
#ifdef __CUDA_ARCH__
    ::cuda::atomic_thread_fence(order::memory_order_release, ::cuda::thread_scope_system);
    return order::memory_order_relaxed;
#else
    return order::memory_order_release;
#endif
  }

  SHUNT_HD bool await(Flag which, uint32_t epoch) {
    const Schedule& schedule = windows_.schedule;
    const bool arrived = team_.all_of(schedule.num_edges(), [&](int edge) {
      const int member = which == kFilled ? schedule.source(edge) : schedule.destination(edge);
      return member == kNobody ||
             windows_.spin_limit.wait(flag(windows_.own, edge, which), epoch, windows_.group.rank(member));
    });
    if (!arrived) state_.buffer = ChannelHeader::kBroken;
    return arrived;
  }

  const GroupWindows& windows_;
  const Team& team_;
  int index_;
  ChannelHeader state_;
};

// Calls body(channel) unless the channel is broken.
template <class Team, class Body>
SHUNT_HD void with_channel(const GroupWindows& windows, int index, const Team& team, const Body& body) {
  Channel<Team> channel(windows, index, team);
  if (channel.is_broken()) return;
  body(channel);
  channel.close();
}

}  // namespace shunt
