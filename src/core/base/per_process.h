// State of which each process has its own, also a child of fork().
#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace shunt {

// Another thread may hold a lock in the state, or the guard of a local static, at the moment of a fork. That thread
// does not exist in the child, which would wait for ever. So the child drops what it inherits, unread, and starts
// afresh. The state is never destroyed, since Shunt's objects may be in use while the process exits.
template <class State>
class PerProcess {
 public:
  static State& get() {
    static_cast<void>(kForkHandler);  // instantiates it, so that it is registered when the library loads
    State* state = current.load(std::memory_order_acquire);
    if (state != nullptr) return *state;
    auto made = std::make_unique<State>();
    return current.compare_exchange_strong(state, made.get(), std::memory_order_acq_rel) ? *made.release() : *state;
  }

 private:
  static void forget() noexcept { current.store(nullptr, std::memory_order_relaxed); }

  static inline constinit std::atomic<State*> current{nullptr};
  static inline const int kForkHandler = pthread_atfork(nullptr, nullptr, forget);
};

}  // namespace shunt
