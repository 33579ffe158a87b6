// Owns an NCCL communicator, and ends it from a thread of its own when the mesh times out, is aborted or is destroyed.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>

#include "transport/health.h"
#include "transport/nccl/library.h"
#include "transport/nccl/progress_flags.h"
#include "transport/peer_memory.h"

namespace shunt::nccl {

// Polls a non-blocking communicator until its last call has ended. Gives kInProgress if `give_up` said so first.
Result settle(Comm comm, const std::function<bool()>& give_up);

class Watchdog {
 public:
  Watchdog(Comm comm, std::shared_ptr<PeerMemory> memory, std::shared_ptr<Health> health,
           std::chrono::milliseconds timeout);
  // NCCL keeps a communicator until every graph that captured it is gone, so this waits only for a while, and then
  // leaves the rest to the thread.
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Finishes the mesh if an exchange with these flags is overdue.
  void watch(ProgressFlags& progress);
  void forget(ProgressFlags& progress);

  // Finishes the mesh because NCCL has lost a peer, and names the ranks that running exchanges have not heard from.
  void report_lost_peer();

  // Calls `body` while the communicator cannot be ended. Throws instead if the mesh is finished.
  void use(const std::function<void(Comm)>& body);

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace shunt::nccl
