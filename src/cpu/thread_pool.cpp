#include "cpu/thread_pool.h"

#include <atomic>
#include <exception>

#include "cpu/thread.h"

namespace shunt::cpu {

struct ThreadPool::Loop {
  int64_t count = 0;
  const void* body = nullptr;
  Call call = nullptr;
  std::atomic<int64_t> next_index = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;  // written by whoever sets `failed`
  int helpers = 0;             // this and `next` are under the pool's mutex
  Loop* next = nullptr;

  void work() noexcept {
    try {
      for (int64_t index = next_index++; index < count; index = next_index++) call(body, index);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

ThreadPool::ThreadPool(int threads) {
  helpers_.reserve(threads - 1);
  try {
    for (int helper = 1; helper < threads; ++helper) helpers_.push_back(start_thread([this] { help(); }));
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::run(int64_t count, const void* body, Call call) {
  if (count <= 1 || helpers_.empty()) {
    for (int64_t index = 0; index < count; ++index) call(body, index);
    return;
  }
  Loop loop{.count = count, .body = body, .call = call};
  std::unique_lock lock(mutex_);
  loop.next = loops_;
  loops_ = &loop;
  lock.unlock();
  loop_started_.notify_all();

  loop.work();

  lock.lock();
  Loop** link = &loops_;
  while (*link != &loop) link = &(*link)->next;
  *link = loop.next;
  helper_left_.wait(lock, [&] { return loop.helpers == 0; });
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void ThreadPool::help() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    Loop* loop = unfinished_loop();
    if (loop == nullptr) {
      loop_started_.wait(lock);
      continue;
    }
    ++loop->helpers;
    lock.unlock();
    loop->work();
    lock.lock();
    if (--loop->helpers == 0) helper_left_.notify_all();
  }
}

ThreadPool::Loop* ThreadPool::unfinished_loop() const {
  Loop* loop = loops_;
  while (loop != nullptr && loop->next_index >= loop->count) loop = loop->next;
  return loop;
}

void ThreadPool::stop() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  loop_started_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

}  // namespace shunt::cpu
