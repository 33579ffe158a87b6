#include "cpu/streams.h"

#include <map>
#include <mutex>

#include "core/base/error.h"
#include "core/base/per_process.h"

namespace shunt::cpu {
namespace {

// All contexts' streams, by handle.
struct Registry {
  struct Entry {
    const Streams* owner = nullptr;
    std::shared_ptr<TaskQueue> queue;
  };

  std::mutex mutex;
  std::map<Stream, Entry> entries;
};

Registry& registry() { return PerProcess<Registry>::get(); }

}  // namespace

Streams::Streams(int threads) : pool_(threads), default_(std::make_shared<TaskQueue>(pool_)) {
  registry();  // so that the destructor need not allocate it
}

Streams::~Streams() {
  default_->close();
  for (Stream stream = nullptr; const auto queue = next_after(stream);) {
    queue->close();
    const std::scoped_lock lock(registry().mutex);
    registry().entries.erase(stream);
  }
}

Stream Streams::create() {
  const auto queue = std::make_shared<TaskQueue>(pool_);
  const std::scoped_lock lock(registry().mutex);
  registry().entries[queue.get()] = {.owner = this, .queue = queue};
  return queue.get();
}

void Streams::destroy(Stream stream) {
  std::unique_lock lock(registry().mutex);
  const auto found = registry().entries.find(stream);
  require(found != registry().entries.end() && found->second.owner == this,
          "stream is {}, which this context did not create or has already destroyed", stream);
  const auto entry = registry().entries.extract(found);
  lock.unlock();
  entry.mapped().queue->close();
}

std::shared_ptr<TaskQueue> Streams::find(Stream stream) const {
  if (stream == nullptr) return default_;
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().entries.find(stream);
  require(found != registry().entries.end(), "stream is {}, which is no live stream of a CPU context", stream);
  return found->second.queue;
}

void Streams::drain_all() const {
  default_->drain();
  for (Stream stream = nullptr; const auto queue = next_after(stream);) queue->drain();
}

std::shared_ptr<TaskQueue> Streams::next_after(Stream& stream) const {
  const std::scoped_lock lock(registry().mutex);
  for (auto entry = registry().entries.upper_bound(stream); entry != registry().entries.end(); ++entry) {
    if (entry->second.owner != this) continue;
    stream = entry->first;
    return entry->second.queue;
  }
  return nullptr;
}

}  // namespace shunt::cpu
