// Owns an NCCL communicator, and ends it from a thread of its own when the mesh times out, is aborted or is destroyed.
//
// Only a non-blocking communicator can be aborted during a call, but NCCL makes a thread for each of its calls. So the
// exchanges run on a blocking child of one. The two share an abort flag, so aborting the parent frees a call that is
// stuck in the child, which can then be aborted too.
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
  Watchdog(Comm parent, std::shared_ptr<PeerMemory> memory, std::shared_ptr<Health> health,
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

  // These call `body` while its communicator cannot be ended, or throw if the mesh is finished. The first gets the
  // parent, and the second the child that the first gave.
  void make_child(const std::function<Comm(Comm)>& body);
  void use(const std::function<void(Comm)>& body);

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace shunt::nccl
