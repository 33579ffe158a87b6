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

  std::mutex calls;  // NCCL allows one thread at a time
  Comm comm = nullptr;

  std::mutex mutex;  // guards all that follows
  std::condition_variable changed;
  std::shared_ptr<Health> health;  // null once the Watchdog is being destroyed
  std::vector<ProgressFlags*> watched;
  bool failed = false;
  bool ended = false;

  void run() {
    const bool abort = watch();
    Comm ending = nullptr;
    {
      const std::scoped_lock lock(calls);
      ending = std::exchange(comm, nullptr);
    }
    if (!abort && flush(ending)) {
      library().destroy(ending);
    } else {
      library().abort(ending);  // NCCL's kernels see this and return, so the stream drains
    }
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

  // A send's kernel ends before its bytes have left the host, and aborting would drop them.
  bool flush(Comm ending) const {
    const Clock::time_point deadline = Clock::now() + timeout;
    const Result begun = library().finalize(ending);
    if (begun != Result::kSuccess && begun != Result::kInProgress) return false;
    return settle(ending, [&] { return Clock::now() > deadline; }) == Result::kSuccess;
  }
};

Watchdog::Watchdog(Comm comm, std::shared_ptr<PeerMemory> memory, std::shared_ptr<Health> health,
                   std::chrono::milliseconds timeout)
    : state_(std::make_shared<State>()) {
  state_->timeout = timeout;
  state_->comm = comm;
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

void Watchdog::use(const std::function<void(Comm)>& body) {
  const std::scoped_lock lock(state_->calls);
  state_->health->check();
  body(state_->comm);
}

}  // namespace shunt::nccl
