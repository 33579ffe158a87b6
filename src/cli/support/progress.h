// The progress of several ranks' loading, as one line on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

namespace shunt::cli {

// On a terminal the line is redrawn. Elsewhere a new line is written every few seconds, and once more at the end.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // A shunt_progress_function. Each rank loads on a thread of its own.
  static void report(void* progress, int64_t bytes_done, int64_t bytes_total);

 private:
  struct Count {
    int64_t done = 0;
    int64_t total = 0;
  };

  void draw(bool is_last);

  std::mutex mutex_;
  std::map<std::thread::id, Count> ranks_;
  std::chrono::steady_clock::time_point drawn_ = std::chrono::steady_clock::now();
};

}  // namespace shunt::cli
