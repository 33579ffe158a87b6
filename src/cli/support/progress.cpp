#include "support/progress.h"

#include <unistd.h>

#include <cstdio>

namespace shunt::cli {

Progress::~Progress() {
  if (!ranks_.empty()) draw(true);
}

void Progress::report(void* progress, int64_t bytes_done, int64_t bytes_total) {
  using namespace std::chrono_literals;
  Progress& self = *static_cast<Progress*>(progress);
  const std::scoped_lock lock(self.mutex_);
  self.ranks_[std::this_thread::get_id()] = {bytes_done, bytes_total};
  if (std::chrono::steady_clock::now() - self.drawn_ > (::isatty(STDERR_FILENO) != 0 ? 100ms : 2000ms))
    self.draw(false);
}

void Progress::draw(bool is_last) {
  double done = 0;
  double total = 0;
  for (const auto& [thread, count] : ranks_) {
    done += static_cast<double>(count.done);
    total += static_cast<double>(count.total);
  }
  const bool redraws = ::isatty(STDERR_FILENO) != 0;
  std::fprintf(stderr, "%sloading  %3.0f%% of %.1f MB%s", redraws ? "\r" : "", total > 0 ? 100 * done / total : 100,
               total / 1e6, redraws && !is_last ? "" : "\n");
  drawn_ = std::chrono::steady_clock::now();
}

}  // namespace shunt::cli
