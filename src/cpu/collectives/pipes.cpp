#include "cpu/collectives/pipes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "cpu/device.h"

namespace shunt::cpu {
namespace {

// A ring with one writer and one reader. Each releases its own count of bytes, and acquires the other's.
struct Pipe {
  static constexpr size_t kCapacity = 32 << 10;

  alignas(128) uint64_t written;
  alignas(128) uint64_t read;
  alignas(128) std::array<std::byte, kCapacity> ring;

  // Moves as much of the message as it can now, from byte `done` on, and returns how much that was.
  size_t move(const Message& message, size_t done) {
    const SystemAtomic<uint64_t> own(message.is_send() ? written : read);
    const uint64_t position = own.load(order::memory_order_relaxed);
    const uint64_t other = SystemAtomic<uint64_t>(message.is_send() ? read : written).load(order::memory_order_acquire);
    const size_t ready = other + (message.is_send() ? kCapacity : 0) - position;
    const size_t bytes = std::min({message.bytes - done, ready, kCapacity - position % kCapacity});
    if (bytes == 0) return 0;
    std::byte* inside = ring.data() + position % kCapacity;
    std::byte* outside = message.data + done;
    std::memcpy(message.is_send() ? inside : outside, message.is_send() ? outside : inside, bytes);
    own.store(position + bytes, order::memory_order_release);
    return bytes;
  }
};

// The messages that pass through one pipe, in order.
struct Flow {
  Pipe* pipe = nullptr;
  std::vector<Message> messages;
  size_t next = 0;  // these two tell how far the present run has come
  size_t done = 0;

  // Returns whether all have passed.
  bool advance() {
    while (next < messages.size()) {
      const size_t moved = pipe->move(messages[next], done);
      if (moved == 0) return false;
      done += moved;
      if (done < messages[next].bytes) continue;
      ++next;
      done = 0;
    }
    return true;
  }
};

// A rank that has given up sends nothing more, so all that arrives can be trusted.
void run(std::span<Flow> flows, const SpinLimit& spin_limit) {
  if (spin_limit.has_given_up()) return;
  for (Flow& flow : flows) flow.next = flow.done = 0;
  spin_limit.wait_for([&] {
    int absent = SpinLimit::kAllCame;
    for (Flow& flow : flows) {
      if (!flow.advance()) absent = flow.messages.front().rank;
    }
    return absent;
  });
}

class PipeExchange final : public Exchange {
 public:
  PipeExchange(Device& device, std::span<const std::shared_ptr<Block>> members, const RankGroup& group,
               const SpinLimit& spin_limit)
      : device_(device), members_(members), group_(group), spin_limit_(spin_limit) {}

  void queue(Stream stream, std::span<const Message> messages) override {
    const auto flows = std::make_shared<std::vector<Flow>>();
    std::map<Pipe*, size_t> indices;
    for (const Message& message : messages) {
      const int member = (message.rank - group_.first_rank) / group_.rank_stride;
      Pipe* pipe = message.is_send() ? between(group_.own, member) : between(member, group_.own);
      const auto [entry, is_new] = indices.emplace(pipe, flows->size());
      if (is_new) flows->push_back({pipe});
      (*flows)[entry->second].messages.push_back(message);
    }
    const auto task = [all = std::span(*flows), limit = spin_limit_](ThreadPool& /*pool*/) { run(all, limit); };
    enqueue(device_, stream, Task(task, flows));
  }

 private:
  Pipe* between(int from, int to) const { return reinterpret_cast<Pipe*>(members_[to]->data()) + from; }

  Device& device_;
  std::span<const std::shared_ptr<Block>> members_;
  RankGroup group_;
  SpinLimit spin_limit_;
};

}  // namespace

size_t pipe_bytes(int num_members) { return num_members * sizeof(Pipe); }

std::unique_ptr<Exchange> open_pipes(Device& device, std::span<const std::shared_ptr<Block>> members,
                                     const RankGroup& group, const SpinLimit& spin_limit) {
  return std::make_unique<PipeExchange>(device, members, group, spin_limit);
}

}  // namespace shunt::cpu
