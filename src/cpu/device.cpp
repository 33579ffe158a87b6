#include "cpu/device.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/device/allocation_table.h"
#include "core/device/capture.h"
#include "core/device/code_path.h"
#include "cpu/event.h"
#include "cpu/streams.h"

namespace shunt::cpu {
namespace {

constexpr size_t kAlignment = 256;

// Those that this process may run on.
int count_cores() {
  cpu_set_t cores;
  const int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : get_nprocs();
  return std::clamp(count, 1, kMaxThreads);
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

size_t memory_bytes() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return size_t{machine.totalram} * machine.mem_unit;
}

class CpuGraph final : public Graph {
 public:
  CpuGraph(const Streams& streams, std::vector<Task> tasks)
      : streams_(streams), tasks_(std::make_shared<const std::vector<Task>>(std::move(tasks))) {}

  void launch(Stream stream) override {
    const auto queue = streams_.find(stream);
    check_not_capturing(queue->is_capturing(), "launch a graph");
    const auto replay = [tasks = tasks_.get()](ThreadPool& pool) {
      for (const Task& task : *tasks) task(pool);
    };
    queue->push(Task(replay, tasks_));
  }

 private:
  const Streams& streams_;
  std::shared_ptr<const std::vector<Task>> tasks_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, shunt_code_path path, int32_t shared_bytes, std::string fallback_reason)
      : fallback_reason_(std::move(fallback_reason)),
        info_{.name = name_.c_str(),
              .memory_bytes = memory_bytes(),
              .backend = SHUNT_BACKEND_CPU,
              .sm_budget = threads,
              .fallback_reason = fallback_reason_.c_str(),
              .code_path = path,
              .shared_bytes = shared_bytes},
        streams_(threads) {}

  const shunt_context_info& info() const override { return info_; }

  void* allocate(shunt_memory kind, size_t bytes) override {
    if (bytes == 0) return nullptr;
    void* pointer = nullptr;
    if (bytes > info_.memory_bytes || posix_memalign(&pointer, kAlignment, bytes) != 0) {
      fail(SHUNT_ERROR_OUT_OF_MEMORY, "could not allocate {} bytes; this machine has {}", bytes, info_.memory_bytes);
    }
    allocations_.add({.pointer = pointer, .bytes = bytes, .kind = kind});
    return pointer;
  }

  // Waits as cudaFree does, so that no queued work loses its memory.
  void release(void* pointer) override {
    if (pointer == nullptr) return;
    streams_.drain_all();
    allocations_.free(pointer);
  }

  void copy(void* destination, const void* source, size_t bytes, Stream stream) override {
    allocations_.check_fits(destination, bytes, "destination");
    allocations_.check_fits(source, bytes, "source");
    enqueue(*this, stream, [=](ThreadPool& /*pool*/) { copy_bytes(destination, source, bytes); });
  }

  void fill(void* destination, int byte, size_t bytes, Stream stream) override {
    allocations_.check_fits(destination, bytes, "destination");
    enqueue(*this, stream, [=](ThreadPool& /*pool*/) {
      std::fill_n(static_cast<uint8_t*>(destination), bytes, static_cast<uint8_t>(byte));
    });
  }

  void upload(void* destination, const void* source, size_t bytes) override { copy_bytes(destination, source, bytes); }
  void download(void* destination, const void* source, size_t bytes) override { upload(destination, source, bytes); }

  Stream create_stream() override { return streams_.create(); }
  bool is_capturing(Stream stream) const override { return streams_.find(stream)->is_capturing(); }
  void destroy_stream(Stream stream) override { streams_.destroy(stream); }

  void synchronize(Stream stream) override {
    const auto queue = streams_.find(stream);
    check_not_capturing(queue->is_capturing(), "be synchronised");
    queue->synchronize();
  }

  void call_host(shunt_host_function function, void* user_data, Stream stream) override {
    enqueue(*this, stream, [=](ThreadPool& /*pool*/) { function(user_data); });
  }

  std::unique_ptr<Event> create_event() override { return make_event(streams_); }

  void begin_capture(Stream stream) override {
    const auto queue = streams_.find(stream);
    check_not_capturing(queue->is_capturing(), "begin another capture");
    queue->begin_capture();
  }

  std::unique_ptr<Graph> end_capture(Stream stream) override {
    const auto queue = streams_.find(stream);
    check_capturing(queue->is_capturing());
    return std::make_unique<CpuGraph>(streams_, queue->end_capture());
  }

  const Streams& streams() const { return streams_; }

 private:
  static void copy_bytes(void* destination, const void* source, size_t bytes) {
    if (bytes > 0) std::memcpy(destination, source, bytes);
  }

  std::string name_ = processor_name();
  std::string fallback_reason_;
  shunt_context_info info_;
  AllocationTable allocations_{[](const AllocationTable::Block& block) noexcept { std::free(block.pointer); }};
  Streams streams_;  // last, so that its work ends before the memory goes
};

}  // namespace

std::shared_ptr<Device> make_device(const shunt_context_desc& desc, std::string fallback_reason) {
  const int threads = desc.cpu_threads > 0 ? desc.cpu_threads : count_cores();
  const shunt_code_path path = desc.code_path == SHUNT_CODE_PATH_AUTO ? SHUNT_CODE_PATH_HOPPER : desc.code_path;
  return std::make_shared<CpuDevice>(threads, path, checked_shared_bytes(desc, path, kHopperSharedBytes),
                                     std::move(fallback_reason));
}

void enqueue(Device& device, Stream stream, const Task& task) {
  dynamic_cast<CpuDevice&>(device).streams().find(stream)->push(task);
}

}  // namespace shunt::cpu
