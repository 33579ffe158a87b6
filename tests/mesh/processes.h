// Ranks in processes of their own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "collectives/trial.h"

namespace shunt::test {

// A child's view of its siblings. They meet in shared memory, apart from the library.
class Process {
 public:
  Process(int index, int count, int board_descriptor);

  // Among the living.
  int index() const;
  int count() const { return static_cast<int>(living_.size()); }

  void all_gather(const void* mine, void* all, size_t bytes);
  void meet();

  shunt_status try_connect(const Rank& rank);
  // Returns once all have connected.
  void connect(const Rank& rank);
  // The same by shunt_mesh_export and shunt_mesh_connect.
  void connect_by_tickets(const Rank& rank);
  void run(const Rank& rank, const std::vector<TrialCase>& cases);

  // All call it. The victim gets SIGKILL, and the others return once it has gone.
  void kill(int victim);

  // From now on NCCL, and meshes that are made, take each process for a host of its own. They talk over loopback.
  void pretend_to_be_a_host() const { pretend_to_be_on_host(seat_); }
  static void pretend_to_be_on_host(int host);

 private:
  struct Board;

  Board* board_;
  int seat_;
  std::vector<int> living_;  // seats
  uint32_t round_ = 0;

  friend void on_processes(int count, const std::function<void(Process&)>& body);
};

// Runs this test again in `count` fresh processes, in which the call runs `body` and exits. So a test calls it once,
// and first. A failure in any of them fails the test.
void on_processes(int count, const std::function<void(Process&)>& body);

}  // namespace shunt::test
