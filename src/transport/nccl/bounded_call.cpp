#include "transport/nccl/bounded_call.h"

#include <future>
#include <thread>
#include <utility>

namespace shunt::nccl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kWatchPeriod{10};
constexpr std::chrono::milliseconds kGrace{5000};  // for a job that is not blocked to clean up, and give its own reason

}  // namespace

bool bounded_call(const std::shared_ptr<PeerMemory>& memory, const Health& health, std::chrono::milliseconds limit,
                  std::function<void()> job) {
  std::packaged_task<void()> task([memory, job = std::move(job)] {
    memory->bind_thread();
    job();
  });
  std::future<void> outcome = task.get_future();
  std::thread thread(std::move(task));

  const auto ends_within = [&](auto time) { return outcome.wait_for(time) == std::future_status::ready; };
  const Clock::time_point deadline = Clock::now() + limit;
  while (!ends_within(kWatchPeriod) && !health.is_finished() && Clock::now() < deadline) {
  }
  if (!ends_within(kGrace)) {
    thread.detach();
    return false;
  }
  thread.join();
  outcome.get();
  return true;
}

}  // namespace shunt::nccl
