// A block of memory on every rank, which the rank's peers can address once the mesh has connected.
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
#include "transport/mesh.h"
#include "transport/nccl/communicator.h"

namespace shunt {

struct WindowSpec {
  PlanSettings settings;
  size_t peer_bytes = 0;
  size_t nccl_bytes = 0;  // where AUTO turns out to be NCCL and this differs, the block is replaced when connecting
  std::vector<uint32_t> first_words;  // what the block starts with, before any peer knows of it
  bool holds_tensors = false;         // a shunt_buffer: Mesh::find_shared looks here

  size_t bytes(const shunt_mesh_desc& mesh) const {
    return mesh.transport == SHUNT_TRANSPORT_NCCL ? nccl_bytes : peer_bytes;
  }
};

// Over NCCL the block is private, and an nccl::Exchange moves its bytes.
class Window {
 public:
  // A mesh of one rank needs no connect, so `on_connected` may be called before this returns.
  Window(std::shared_ptr<Mesh> mesh, WindowSpec spec, std::function<void(const Window&)> on_connected = {});
  ~Window();
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  Mesh& mesh() const { return *mesh_; }
  const RankGroup& group() const { return group_; }
  std::byte* data() const { return block_->data(); }
  bool is_over_nccl() const { return mesh_->desc().transport == SHUNT_TRANSPORT_NCCL; }

  void check_connected() const;

  // Over peer memory: the block of a member of the group.
  std::byte* at(int member) const { return peers_[member]->data(); }
  // Over peer memory: the same for kernels, as [group size] in device memory.
  std::byte* const* table() const { return table_.get<std::byte*>(); }

  // Over NCCL: queues the messages that `list` adds. A mesh of one rank has none.
  template <class List>
  void exchange(Stream stream, const List& list) const {
    if (exchange_) exchange_->queue(stream, std::cref(list));
  }

 private:
  friend class Mesh;

  void allocate(size_t bytes);
  WindowRecord record() const;
  // `index` is this window's in every ticket.
  void map_peers(std::span<const Ticket> tickets, int index);
  void use_nccl(nccl::Communicator* communicator);
  void complete();

  std::shared_ptr<Mesh> mesh_;
  WindowSpec spec_;
  std::function<void(const Window&)> on_connected_;
  RankGroup group_;
  uint64_t serial_;
  size_t bytes_ = 0;
  std::shared_ptr<Block> block_;
  std::vector<std::shared_ptr<Block>> peers_;  // shared, so that a rank that leaves cannot make a slower one fault
  Allocation table_;
  std::unique_ptr<nccl::Exchange> exchange_;
  bool connected_ = false;
};

}  // namespace shunt
