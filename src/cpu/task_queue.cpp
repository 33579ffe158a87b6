#include "cpu/task_queue.h"

#include <utility>

#include "core/base/error.h"
#include "cpu/thread.h"

namespace shunt::cpu {
namespace {

constexpr size_t kInitialNodes = 64;

std::exception_ptr run(const Task& task, ThreadPool& pool) noexcept {
  try {
    task(pool);
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

TaskQueue::TaskQueue(ThreadPool& pool) : spare_(kInitialNodes), thread_(start_thread([this, &pool] { serve(pool); })) {}

uint64_t TaskQueue::push(const Task& task) {
  const std::scoped_lock lock(mutex_);
  require(!closing_, "stream has been destroyed");
  if (captured_) {
    captured_->push_back(task);
    return pushed_;
  }
  if (spare_.empty()) spare_.emplace_front();
  spare_.front() = task;
  backlog_.splice(backlog_.end(), spare_, spare_.begin());
  task_pushed_.notify_one();
  return ++pushed_;
}

void TaskQueue::wait_for(uint64_t tasks) {
  std::unique_lock lock(mutex_);
  task_finished_.wait(lock, [&] { return finished_ >= tasks; });
}

void TaskQueue::drain() {
  std::unique_lock lock(mutex_);
  task_finished_.wait(lock, [this, tasks = pushed_] { return finished_ >= tasks; });
}

void TaskQueue::synchronize() {
  drain();
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void TaskQueue::close() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(closing_, true)) return;
    captured_.reset();
  }
  task_pushed_.notify_one();
  thread_.join();
}

void TaskQueue::begin_capture() {
  const std::scoped_lock lock(mutex_);
  captured_.emplace();
}

std::vector<Task> TaskQueue::end_capture() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(captured_, std::nullopt).value_or(std::vector<Task>{});
}

bool TaskQueue::is_capturing() const {
  const std::scoped_lock lock(mutex_);
  return captured_.has_value();
}

void TaskQueue::serve(ThreadPool& pool) {
  std::unique_lock lock(mutex_);
  while (true) {
    task_pushed_.wait(lock, [&] { return closing_ || !backlog_.empty(); });
    if (backlog_.empty()) return;
    Task& task = backlog_.front();
    lock.unlock();
    const std::exception_ptr failure = run(task, pool);
    task = Task();  // lets go of its owner
    lock.lock();
    if (!failure_) failure_ = failure;
    spare_.splice(spare_.begin(), backlog_, backlog_.begin());
    ++finished_;
    task_finished_.notify_all();
  }
}

}  // namespace shunt::cpu
