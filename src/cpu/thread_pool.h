// The threads that a context's streams share for their loops.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace shunt::cpu {

class ThreadPool {
 public:
  // `threads` counts the caller of parallel_for.
  explicit ThreadPool(int threads);
  ~ThreadPool() { stop(); }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls body(index) for every index below `count`, and returns when all have returned. It does not allocate.
  //
  // The caller takes part, so a loop goes on however many helpers are held up in other streams' loops. Indices start in
  // increasing order but perhaps one at a time: a body may wait for a peer rank's index up to its own, and for no later
  // one.
  template <class Body>
  void parallel_for(int64_t count, const Body& body) {
    run(count, &body, [](const void* erased, int64_t index) { (*static_cast<const Body*>(erased))(index); });
  }

 private:
  struct Loop;
  using Call = void (*)(const void* body, int64_t index);

  void run(int64_t count, const void* body, Call call);
  void help();
  Loop* unfinished_loop() const;
  void stop() noexcept;

  std::mutex mutex_;
  std::condition_variable loop_started_;
  std::condition_variable helper_left_;
  Loop* loops_ = nullptr;  // a list; each lives on its caller's stack
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace shunt::cpu
