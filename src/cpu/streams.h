// The streams of one CPU context.
#pragma once

#include <memory>

#include "core/device/device.h"
#include "cpu/task_queue.h"

namespace shunt::cpu {

class Streams {
 public:
  explicit Streams(int threads);
  // Finishes their work.
  ~Streams();
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;

  Stream create();
  void destroy(Stream stream);

  // Null is this context's default stream. Any other may be another context's, as on one GPU. Throws if it is unknown.
  std::shared_ptr<TaskQueue> find(Stream stream) const;

  void drain_all() const;

 private:
  // The next of this context's streams in the order of handles, or null.
  std::shared_ptr<TaskQueue> next_after(Stream& stream) const;

  ThreadPool pool_;
  std::shared_ptr<TaskQueue> default_;
};

}  // namespace shunt::cpu
