// What a backend offers besides kernels: memory, streams, events and graphs. A shunt_context holds one Device.
#pragma once

#include <cstddef>
#include <memory>

#include "capi.h"

namespace shunt {

using Stream = void*;

class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Stream stream) = 0;
  virtual void hold_back(Stream stream) = 0;
  virtual double microseconds_until(Event& end) = 0;
};

class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch(Stream stream) = 0;
};

// Every method may be called from any thread, and leaves that thread's current CUDA device as it was.
class Device {
 public:
  virtual ~Device() = default;

  virtual const shunt_context_info& info() const = 0;
  shunt_backend backend() const { return info().backend; }

  virtual void* allocate(shunt_memory kind, size_t bytes) = 0;
  virtual void release(void* pointer) = 0;
  virtual void copy(void* destination, const void* source, size_t bytes, Stream stream) = 0;
  virtual void fill(void* destination, int byte, size_t bytes, Stream stream) = 0;
  // From host memory, on a private stream; the bytes are in place on return.
  virtual void upload(void* destination, const void* source, size_t bytes) = 0;
  // The same for a few bytes, to host memory.
  virtual void download(void* destination, const void* source, size_t bytes) = 0;

  virtual Stream create_stream() = 0;
  virtual bool is_capturing(Stream stream) const = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual void call_host(shunt_host_function function, void* user_data, Stream stream) = 0;
  virtual void destroy_stream(Stream stream) = 0;

  virtual std::unique_ptr<Event> create_event() = 0;
  virtual void begin_capture(Stream stream) = 0;
  virtual std::unique_ptr<Graph> end_capture(Stream stream) = 0;
};

// Owns a block of a device's memory, and keeps the device alive.
class Allocation {
 public:
  Allocation() = default;
  Allocation(const std::shared_ptr<Device>& device, shunt_memory kind, size_t bytes)
      : block_(device->allocate(kind, bytes), Release{device}) {}

  template <class T = std::byte>
  T* get() const {
    return static_cast<T*>(block_.get());
  }

 private:
  struct Release {
    std::shared_ptr<Device> device;
    void operator()(void* pointer) const noexcept {
      try {
        device->release(pointer);
      } catch (...) {  // NOLINT(bugprone-empty-catch): a destructor has nobody to tell
      }
    }
  };
  std::unique_ptr<void, Release> block_;
};

}  // namespace shunt
