#include "cpu/event.h"

#include <chrono>
#include <mutex>
#include <string_view>

#include "core/base/error.h"
#include "core/device/capture.h"

namespace shunt::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// The last record. Queued tasks share it, so the event may be destroyed before they run.
struct Record {
  std::mutex mutex;
  uint64_t number = 0;
  std::shared_ptr<TaskQueue> queue;  // null before the first record
  uint64_t tasks = 0;                // it has happened once `queue` has run this many
  Clock::time_point time;
};

class CpuEvent final : public Event {
 public:
  explicit CpuEvent(const Streams& streams) : streams_(streams) {}

  void record(Stream stream) override {
    const auto queue = streams_.find(stream);
    check_not_capturing(queue->is_capturing(), "record an event");
    const std::scoped_lock lock(last_->mutex);
    const auto stamp = [record = last_.get(), number = last_->number + 1](ThreadPool& /*pool*/) {
      const std::scoped_lock stamping(record->mutex);
      if (record->number == number) record->time = Clock::now();
    };
    last_->tasks = queue->push(Task(stamp, last_));
    last_->queue = queue;
    ++last_->number;
  }

  void hold_back(Stream stream) override {
    const auto held = streams_.find(stream);
    check_not_capturing(held->is_capturing(), "wait for an event");
    const std::scoped_lock lock(last_->mutex);
    if (last_->queue == nullptr) return;
    const auto wait = [queue = last_->queue.get(), tasks = last_->tasks](ThreadPool& /*pool*/) {
      queue->wait_for(tasks);
    };
    held->push(Task(wait, last_->queue));
  }

  double microseconds_until(Event& end) override {
    const Clock::time_point start = time("start");
    return std::chrono::duration<double, std::micro>(dynamic_cast<CpuEvent&>(end).time("end") - start).count();
  }

 private:
  Clock::time_point time(std::string_view name) const {
    std::unique_lock lock(last_->mutex);
    require(last_->queue != nullptr, "{} has not been recorded", name);
    const auto queue = last_->queue;
    const uint64_t tasks = last_->tasks;
    lock.unlock();
    queue->wait_for(tasks);
    lock.lock();
    return last_->time;
  }

  const Streams& streams_;
  std::shared_ptr<Record> last_ = std::make_shared<Record>();
};

}  // namespace

std::unique_ptr<Event> make_event(const Streams& streams) { return std::make_unique<CpuEvent>(streams); }

}  // namespace shunt::cpu
