// Ranks for tests. Under CUDA they spread over the GPUs and may share one, so allocate and upload before queueing work
// that waits for a peer.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "support/status.h"

namespace shunt::test {

struct RankOptions {
  int64_t timeout_ms = 0;  // 0 is a few seconds
  int32_t columns = 0;
  shunt_transport transport = SHUNT_TRANSPORT_AUTO;
  bool mesh_for_one = false;  // otherwise a lone rank has no mesh
  bool on_one_gpu = false;
  bool takes_turns = false;  // with the other ranks on all of its GPU's SMs, as a process of its own does
  std::vector<int> hosts;    // the size of each; empty leaves them to be found
  int64_t exchange_bytes = 0;
  bool is_portable = false;  // whatever the environment says
};

// A context, a stream and an unconnected mesh. It must outlive the plans and arrays that are made on it.
class Rank {
 public:
  explicit Rank(shunt_backend backend, int index = 0, int count = 1, const RankOptions& options = {});
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  shunt_backend backend() const { return backend_; }
  int index() const { return index_; }
  int count() const { return count_; }
  shunt_context* context() const { return context_.get(); }
  shunt_mesh* mesh() const { return mesh_.get(); }
  void* stream() const { return stream_; }
  shunt_peer_info peer(int other) const;
  int host_of(int other) const;  // 0 until the ranks have connected

  void synchronize() const;
  // These three only queue work.
  void delay(int64_t microseconds) const;
  void copy(void* destination, const void* source, size_t bytes) const;
  void launch(const Graph& graph) const;
  // Records what `queue` puts on the stream.
  Graph capture(const std::function<void()>& queue) const;

 private:
  shunt_backend backend_;
  int index_;
  int count_;
  Context context_;
  Mesh mesh_;
  void* stream_ = nullptr;
};

// All the ranks of a mesh, in this process.
class Ranks {
 public:
  Ranks(shunt_backend backend, int count, const RankOptions& options = {});

  int size() const { return static_cast<int>(ranks_.size()); }
  const Rank& operator[](int index) const { return ranks_[index]; }
  auto begin() const { return ranks_.begin(); }
  auto end() const { return ranks_.end(); }

  // Call it once the plans are made.
  shunt_status try_connect() const;
  void connect() const { REQUIRE_OK(try_connect()); }
  void synchronize() const;

 private:
  std::deque<Rank> ranks_;
};

// A plan that waits for its rank's stream before it goes: Plan plan(rank, shunt_gemm_plan, desc).
class Plan {
 public:
  template <class Desc>
  Plan(const Rank& rank, shunt_status (*make)(shunt_context*, const Desc*, shunt_plan**), const Desc& desc)
      : rank_(rank) {
    REQUIRE_OK(make(rank.context(), &desc, &plan_));
  }
  template <class Desc>
  Plan(const Rank& rank, shunt_status (*make)(shunt_context*, shunt_mesh*, const Desc*, shunt_plan**), const Desc& desc)
      : rank_(rank) {
    REQUIRE_OK(make(rank.context(), rank.mesh(), &desc, &plan_));
  }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  shunt_plan* get() const { return plan_; }
  shunt_sizes sizes() const;
  // Waits for the stream, then polls.
  shunt_status finish() const;

 private:
  const Rank& rank_;
  shunt_plan* plan_ = nullptr;
};

// Runs body(0) to body(count - 1), each on a thread of its own. An exception fails the test.
void on_threads(int count, const std::function<void(int)>& body);

}  // namespace shunt::test
