// A CPU stream: one thread that runs tasks in the order in which they were pushed.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "cpu/task.h"

namespace shunt::cpu {

class TaskQueue {
 public:
  // `pool` must last until close().
  explicit TaskQueue(ThreadPool& pool);
  ~TaskQueue() { close(); }
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;

  // Never waits, since the tasks ahead may be waiting for a rank that this thread has yet to serve. Allocates only when
  // the backlog is longer than it has ever been. Returns how many tasks have been pushed so far.
  uint64_t push(const Task& task);

  // Until that many tasks have run.
  void wait_for(uint64_t tasks);
  void drain();
  // Drains, then throws what the first task to fail since the last call threw.
  void synchronize();
  // Drains and ends the thread. Waiting stays possible.
  void close() noexcept;

  // In between, tasks are recorded instead of run.
  void begin_capture();
  std::vector<Task> end_capture();
  bool is_capturing() const;

 private:
  void serve(ThreadPool& pool);

  mutable std::mutex mutex_;
  std::condition_variable task_pushed_;
  std::condition_variable task_finished_;
  std::list<Task> backlog_;  // nodes move between the two lists
  std::list<Task> spare_;
  uint64_t pushed_ = 0;
  uint64_t finished_ = 0;
  std::exception_ptr failure_;
  std::optional<std::vector<Task>> captured_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace shunt::cpu
