#include "transport/nccl/watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace shunt::nccl {
namespace {

using Clock = ProgressFlags::Clock;

constexpr std::chrono::milliseconds kWatchPeriod{10};
constexpr std::chrono::milliseconds kTrailerGrace{100};  // for live peers' trailers to arrive
constexpr std::chrono::milliseconds kLongestCall{200};   // that is not stuck
constexpr std::chrono::milliseconds kLongestShutdown{5000};

// NCCL carries all peers' messages on a few threads, so a dead peer can hold up the trailers of live ones.
std::string names_of(const std::vector<int>& silent) {
  std::string names;
  for (const int rank : silent) names += text("{}rank {}", names.empty() ? "" : ", ", rank);
  return names;
}

Error timeout_error(const std::vector<int>& silent) {
  const std::string cause =
      silent.empty() ? "an NCCL exchange began but did not end" : names_of(silent) + " did not answer";
  return {SHUNT_ERROR_TIMEOUT, cause + " within timeout_ms; the mesh is finished"};
}

}  // namespace

Result settle(Comm comm, const std::function<bool()>& give_up) {
  constexpr int kEagerPolls = 4096;  // queueing takes microseconds, and connecting seconds
  for (int polls = 0;; polls += polls < kEagerPolls ? 1 : 0) {
    Result state = Result::kSuccess;
    if (const Result asked = library().async_error(comm, &state); asked != Result::kSuccess) return asked;
    if (state != Result::kInProgress || give_up()) return state;
    if (polls < kEagerPolls) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

struct Watchdog::State {
  std::chrono::milliseconds timeout;

  // NCCL allows one thread at a time in each.
  std::mutex parent_calls;
  Comm parent = nullptr;
  std::timed_mutex child_calls;
  Comm child = nullptr;

  std::mutex mutex;  // guards all that follows
  std::condition_variable changed;
  std::shared_ptr<Health> health;  // null once the Watchdog is being destroyed
  std::vector<ProgressFlags*> watched;
  bool failed = false;
  bool ended = false;

  void run() {
    const bool aborts = watch();
    {
      const std::scoped_lock parent_lock(parent_calls);
      std::unique_lock child_lock(child_calls, kLongestCall);
      if (!child_lock) {
        library().abort(std::exchange(parent, nullptr));
        child_lock.lock();
      }
    }
    end(child, aborts);
    end(parent, aborts);
    const std::scoped_lock lock(mutex);
    ended = true;
    changed.notify_all();
  }

  // Returns once the mesh is finished (true) or destroyed in good health (false).
  bool watch() {
    std::unique_lock lock(mutex);
    for (; health && !health->is_finished(); changed.wait_for(lock, kWatchPeriod)) {
      for (ProgressFlags* progress : watched) {
        if (progress->is_overdue(Clock::now())) health->finish(timeout_error(progress->silent_ranks()));
      }
    }
    return health || failed;
  }

  // No call can begin any more, so it needs no lock. NCCL's kernels see an abort and return, so the stream drains.
  void end(Comm comm, bool aborts) const {
    if (comm == nullptr) return;
    if (!aborts && flush(comm)) {
      library().destroy(comm);
    } else {
      library().abort(comm);
    }
  }

  // A send's kernel ends before its bytes have left the host, and aborting would drop them.
  bool flush(Comm ending) const {
    const Clock::time_point deadline = Clock::now() + timeout;
    const Result begun = library().finalize(ending);
    if (begun != Result::kSuccess && begun != Result::kInProgress) return false;
    return settle(ending, [&] { return Clock::now() > deadline; }) == Result::kSuccess;
  }
};

Watchdog::Watchdog(Comm parent, std::shared_ptr<PeerMemory> memory, std::shared_ptr<Health> health,
                   std::chrono::milliseconds timeout)
    : state_(std::make_shared<State>()) {
  state_->timeout = timeout;
  state_->parent = parent;
  state_->health = std::move(health);
  thread_ = std::thread([state = state_, memory = std::move(memory)]() mutable {
    std::exchange(memory, nullptr)->bind_thread();  // the thread may outlive the mesh, and must not keep its context
    state->run();
  });
}

Watchdog::~Watchdog() {
  std::unique_lock lock(state_->mutex);
  state_->failed = std::exchange(state_->health, nullptr)->is_finished();
  state_->changed.notify_all();
  const bool ended = state_->changed.wait_for(lock, kLongestShutdown, [&] { return state_->ended; });
  lock.unlock();
  if (ended) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

void Watchdog::watch(ProgressFlags& progress) {
  const std::scoped_lock lock(state_->mutex);
  state_->watched.push_back(&progress);
}

void Watchdog::forget(ProgressFlags& progress) {
  const std::scoped_lock lock(state_->mutex);
  std::erase(state_->watched, &progress);
}

void Watchdog::report_lost_peer() {
  std::this_thread::sleep_for(kTrailerGrace);
  const std::scoped_lock lock(state_->mutex);
  for (const ProgressFlags* progress : state_->watched) {
    const std::vector<int> silent = progress->silent_ranks();
    if (!silent.empty())
      state_->health->finish(
          {SHUNT_ERROR_TIMEOUT,
           names_of(silent) + " did not answer, and NCCL has lost a connection; the mesh is finished"});
  }
}

void Watchdog::make_child(const std::function<Comm(Comm)>& body) {
  const std::scoped_lock lock(state_->parent_calls);
  state_->health->check();
  state_->child = body(state_->parent);
}

void Watchdog::use(const std::function<void(Comm)>& body) {
  const std::scoped_lock lock(state_->child_calls);
  state_->health->check();
  body(state_->child);
}

}  // namespace shunt::nccl
