// A mesh's private NCCL communicator, reduced to one operation: a set of sends and receives that run together.
#pragma once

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

namespace shunt {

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

 private:
  friend class Courier;
  enum Greeted : uint8_t { kSent = 1, kReceived = 2 };

  Messages(nccl::Comm comm, Stream stream, ProgressFlags& progress, std::vector<uint8_t>& greeted)
      : comm_(comm), stream_(stream), progress_(progress), greeted_(greeted) {}
  bool is_first(int rank, Greeted direction);

  nccl::Comm comm_;
  Stream stream_;
  ProgressFlags& progress_;
  std::vector<uint8_t>& greeted_;
};

// Shared with its errands, which may outlive the mesh.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // Collective. It leaves every pair of ranks connected, so that no later exchange waits on the host.
  static std::shared_ptr<Communicator> from_id(Endpoint endpoint, const nccl::UniqueId& id);
  // Collective. The pairs are connected by the all_gather that must follow.
  static std::shared_ptr<Communicator> from_parent(Endpoint endpoint, nccl::Comm parent);

  // Collective. Between host memory, and complete on return. It frees pinned memory, which waits for the kernels of the
  // whole process: two in a row would deadlock ranks that are threads.
  void all_gather(const void* mine, void* all, size_t bytes);

 private:
  friend class Courier;

  explicit Communicator(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  std::chrono::milliseconds host_limit() const;
  // Runs a job that waits for the peers on the host, as an errand. If NCCL does not let it go, the mesh is finished.
  void run_bounded(const char* call, std::function<void()> job) const;
  void adopt(nccl::Comm comm);
  void gather_in_place(std::span<std::byte> parts, size_t bytes);  // [num_ranks, bytes]
  // Waits for a call that returned `result`. If it fails or takes too long, the mesh is finished.
  void complete(nccl::Comm comm, nccl::Result result, const char* call) const;

  Endpoint endpoint_;
  std::unique_ptr<Warden> warden_;
};

// Queues the exchanges of one plan, which are ordered on the device, and has them watched.
class Courier {
 public:
  Courier(Communicator& communicator, std::chrono::milliseconds limit);
  ~Courier();
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;

  // `list` is called with the Messages to fill.
  template <class List>
  void exchange(Stream stream, const List& list) {
    queue(stream, std::cref(list));
  }

 private:
  void queue(Stream stream, const std::function<void(Messages&)>& list);

  Communicator& communicator_;
  ProgressFlags progress_;
  std::vector<uint8_t> greeted_;  // [num_ranks]
};

}  // namespace shunt
