// The CPU backend's device, and how its launchers queue work.
#pragma once

#include <memory>
#include <string>

#include "capi.h"
#include "core/device/device.h"
#include "cpu/task.h"

namespace shunt::cpu {

constexpr int kMaxThreads = 4096;

// `desc` has been checked. `fallback_reason` says why AUTO took the CPU, and is empty if the caller asked for it.
std::shared_ptr<Device> make_device(const shunt_context_desc& desc, std::string fallback_reason);

// `device` is one that make_device returned.
void enqueue(Device& device, Stream stream, const Task& task);

// Queues a copy of `closure`, which captures plain data by value and may block on a peer:
//
//   enqueue(device, stream, [launch](ThreadPool& pool) { pool.parallel_for(launch.rows, [&](int64_t row) { ... }); });
template <class Closure>
void enqueue(Device& device, Stream stream, const Closure& closure) {
  enqueue(device, stream, Task(closure));
}

// Queues body(launch, index) for every index below `count`, in parallel.
template <class Params>
void enqueue_loop(Device& device, Stream stream, const Params& params, int64_t count,
                  void (*body)(const Params& params, int64_t index)) {
  enqueue(device, stream,
          [=](ThreadPool& pool) { pool.parallel_for(count, [&](int64_t index) { body(params, index); }); });
}

}  // namespace shunt::cpu
