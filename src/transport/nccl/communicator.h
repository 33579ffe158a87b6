// A mesh's private NCCL communicator, reduced to one operation: a set of sends and receives that run together.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "capi.h"
#include "core/device/device.h"
#include "core/peer/signal.h"
#include "transport/exchange.h"
#include "transport/health.h"
#include "transport/nccl/library.h"
#include "transport/nccl/progress_flags.h"
#include "transport/nccl/rails.h"
#include "transport/nccl/watchdog.h"
#include "transport/peer_memory.h"

namespace shunt::nccl {

// What a communicator borrows from its mesh.
struct Endpoint {
  std::shared_ptr<Device> device;
  std::shared_ptr<PeerMemory> memory;
  std::shared_ptr<Health> health;
  shunt_mesh_desc desc;
};

// It is shared with the threads of bounded calls, which may outlive the mesh.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // Collective. It leaves every pair of ranks connected, so that no later exchange waits on the host.
  static std::shared_ptr<Communicator> from_id(Endpoint endpoint, const Rails& rails, int rail, const UniqueId& id);
  // Collective. The pairs are connected by the all_gather that must follow.
  static std::shared_ptr<Communicator> from_parent(Endpoint endpoint, Comm parent);

  // Collective. It gathers host memory into [num_ranks, bytes], from the ranks that this communicator carries, and is
  // complete on return. It frees pinned memory, which waits for the kernels of the whole process: two in a row would
  // deadlock ranks that are threads.
  void all_gather(const void* mine, void* all, size_t bytes);

  std::chrono::milliseconds timeout() const { return std::chrono::milliseconds(endpoint_.desc.timeout_ms); }

 private:
  friend class WatchedExchange;
  static constexpr int kElsewhere = -1;

  Communicator(Endpoint endpoint, const Rails& rails, int rail);

  // Runs a job that waits for the peers on the host, through bounded_call. If it stays blocked, the mesh is finished.
  void run_bounded(const char* call, std::function<void()> job) const;
  Comm split(Comm parent, Config config) const;
  void adopt(Comm parent);
  void gather_in_place(std::span<std::byte> parts, size_t bytes);  // [num_ranks, bytes]
  // Waits for a call that returned `result`. If it fails or takes too long, the mesh is finished.
  void complete(Comm comm, Result result, const char* call) const;

  Endpoint endpoint_;
  int size_ = 0;
  int own_ = 0;
  std::vector<int> peers_;  // [num_ranks]: NCCL's number for each rank of the mesh, or kElsewhere
  std::unique_ptr<Watchdog> watchdog_;
};

// One window's exchange on one communicator, which the watchdog watches.
class WatchedExchange {
 public:
  WatchedExchange(Communicator& communicator, std::chrono::milliseconds limit);
  ~WatchedExchange();
  WatchedExchange(const WatchedExchange&) = delete;
  WatchedExchange& operator=(const WatchedExchange&) = delete;

  // It leaves out the messages that another rail carries.
  void queue(Stream stream, std::span<const Message> messages);

 private:
  enum Directions : uint8_t { kSends = 1, kReceives = 2 };

  void add(Comm comm, Stream stream, const Message& message);
  // Ends each direction that is in use with a trailer: see core/peer/trailers.h.
  void add_trailers(Comm comm, Stream stream);

  Communicator& communicator_;
  ProgressFlags progress_;
  std::vector<uint8_t> directions_;  // [num_ranks], kept here so that queueing allocates nothing
};

}  // namespace shunt::nccl
