// A mesh's private NCCL communicator, reduced to one operation: a set of sends and receives that run together.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "capi.h"
#include "core/device/device.h"
#include "transport/health.h"
#include "transport/nccl/library.h"
#include "transport/nccl/progress_flags.h"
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

// The messages of one exchange. Between two ranks they match in order, and may be empty.
class Messages {
 public:
  void send(int rank, const void* data, size_t bytes);
  void receive(int rank, void* data, size_t bytes);
  // The messages that follow are no plan's data.
  void stop_counting() { bytes_sent_ = {}; }

 private:
  friend class Exchange;
  enum Direction : uint8_t { kSends = 1, kReceives = 2 };

  Messages(Comm comm, Stream stream, std::span<uint8_t> directions, std::span<std::atomic<int64_t>> bytes_sent)
      : comm_(comm), stream_(stream), directions_(directions), bytes_sent_(bytes_sent) {}
  // Ends each direction that is in use with a trailer: see core/peer/trailers.h.
  void add_trailers(FaultSlot fault, ProgressFlags& progress);

  Comm comm_;
  Stream stream_;
  std::span<uint8_t> directions_;               // [num_ranks]
  std::span<std::atomic<int64_t>> bytes_sent_;  // [num_ranks], or empty if these messages do not count
};

// It is shared with the threads of bounded calls, which may outlive the mesh.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // Collective. It leaves every pair of ranks connected, so that no later exchange waits on the host.
  static std::shared_ptr<Communicator> from_id(Endpoint endpoint, const UniqueId& id);
  // Collective. The pairs are connected by the all_gather that must follow.
  static std::shared_ptr<Communicator> from_parent(Endpoint endpoint, Comm parent);

  // Collective. It gathers host memory, and is complete on return. It frees pinned memory, which waits for the kernels
  // of the whole process: two in a row would deadlock ranks that are threads.
  void all_gather(const void* mine, void* all, size_t bytes);

  // Of the plans' data, without trailers and tickets. Any thread may ask.
  int64_t bytes_sent(int rank) const { return bytes_sent_[rank].load(std::memory_order_relaxed); }

 private:
  friend class Exchange;

  explicit Communicator(Endpoint endpoint) : endpoint_(std::move(endpoint)), bytes_sent_(endpoint_.desc.num_ranks) {}

  std::chrono::milliseconds host_limit() const;
  // Runs a job that waits for the peers on the host, through bounded_call. If it stays blocked, the mesh is finished.
  void run_bounded(const char* call, std::function<void()> job) const;
  void adopt(Comm comm);
  void gather_in_place(std::span<std::byte> parts, size_t bytes);  // [num_ranks, bytes]
  // Waits for a call that returned `result`. If it fails or takes too long, the mesh is finished.
  void complete(Comm comm, Result result, const char* call) const;

  Endpoint endpoint_;
  std::vector<std::atomic<int64_t>> bytes_sent_;  // [num_ranks]
  std::unique_ptr<Watchdog> watchdog_;
};

// One plan's exchange, which the watchdog watches. Its runs must be ordered on the device.
class Exchange {
 public:
  Exchange(Communicator& communicator, std::chrono::milliseconds limit);
  ~Exchange();
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // `list` is called with the Messages to fill.
  void queue(Stream stream, const std::function<void(Messages&)>& list);

 private:
  Communicator& communicator_;
  ProgressFlags progress_;
  std::vector<uint8_t> directions_;  // [num_ranks], kept here so that queueing allocates nothing
};

}  // namespace shunt::nccl
