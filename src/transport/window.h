// A block of memory on every rank of a group, which the rank's peers on its host can address once the mesh has
// connected. Its bytes reach other hosts as messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/peer/rank_group.h"
#include "transport/connect/plan_settings.h"
#include "transport/connect/ticket.h"
#include "transport/exchange.h"
#include "transport/hosts.h"
#include "transport/mesh.h"
#include "transport/peer_memory.h"

namespace shunt {

class Window;

struct WindowSpec {
  struct Contents {
    size_t bytes = 0;
    std::vector<uint32_t> first_words;  // what the block starts with, before any peer knows of it
  };

  PlanSettings settings;
  // It may ask the window for its hosts() and whether its settings_differ(). If connecting changes those answers, it is
  // called again and the block is replaced.
  std::function<Contents(const Window&)> lay_out;
  // A shunt_buffer. Its block is never replaced, it sends no messages, and Mesh::find_shared looks in it.
  bool holds_tensors = false;
};

// Lists the messages of one exchange.
class Messages {
 public:
  explicit Messages(const RankGroup& group) : group_(group) {}

  void send(int member, const void* data, int64_t bytes) { add(Message::Direction::kSend, member, data, bytes); }
  void receive(int member, void* data, int64_t bytes) { add(Message::Direction::kReceive, member, data, bytes); }

 private:
  friend class Window;

  void add(Message::Direction direction, int member, const void* data, int64_t bytes);

  RankGroup group_;
  std::vector<Message> list_;
};

class Window {
 public:
  // A mesh of one rank needs no connect, so `on_connected` may be called before this returns.
  Window(std::shared_ptr<Mesh> mesh, WindowSpec spec, std::function<void(const Window&)> on_connected = {});
  ~Window();
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  Mesh& mesh() const { return *mesh_; }
  const RankGroup& group() const { return group_; }
  // These two count in members.
  const Hosts& hosts() const { return hosts_; }
  Host host() const { return hosts_.host_of(group_.own); }
  bool spans_hosts() const { return hosts_.count() > 1; }
  // Whether the group spans hosts, and its members differ in a setting that may differ.
  bool settings_differ() const { return settings_differ_; }

  std::byte* data() const { return block_->data() + pipe_bytes_; }
  size_t bytes() const { return bytes_; }

  void check_connected() const;

  // The block of a member on this host.
  std::byte* at(int member) const { return peers_[member]->data() + pipe_bytes_; }
  // The same for kernels, as [group size] in device memory.
  std::byte* const* table() const { return table_.get<std::byte*>(); }

  // Queues the messages that `list` adds, to and from members on other hosts.
  template <class List>
  void exchange(Stream stream, const List& list) const {
    messages_.list_.clear();
    list(messages_);
    queue_messages(stream);
  }

 private:
  friend class Mesh;

  void allocate();
  WindowRecord record() const;
  // `index` is this window's in every ticket, and `hosts` are the mesh's.
  void map_peers(std::span<const Ticket> tickets, int index, const Hosts& hosts);
  std::vector<WindowRecord> hand_over(std::span<const Ticket> tickets, std::span<const WindowRecord> records);
  // Maps the blocks of the members of `among`, by the group's records.
  std::vector<std::shared_ptr<Block>> open(std::span<const Ticket> tickets, std::span<const WindowRecord> records,
                                           Host among) const;
  // The members whose blocks this rank maps.
  Host mapped() const;
  void complete();
  void queue_messages(Stream stream) const;

  std::shared_ptr<Mesh> mesh_;
  WindowSpec spec_;
  std::function<void(const Window&)> on_connected_;
  RankGroup group_;
  Hosts hosts_;
  bool settings_differ_ = false;
  uint64_t serial_;
  size_t bytes_ = 0;
  size_t pipe_bytes_ = 0;  // that the backend keeps at the block's start
  std::shared_ptr<Block> block_;
  size_t block_bytes_ = 0;
  uint64_t block_serial_ = 0;
  std::vector<std::shared_ptr<Block>> peers_;  // shared, so that a rank that leaves cannot make a slower one fault
  Allocation table_;
  std::unique_ptr<Exchange> exchange_;
  mutable Messages messages_;  // kept, so that listing them allocates only the first time
  bool connected_ = false;
};

}  // namespace shunt
