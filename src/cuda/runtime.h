// What launchers need of the CUDA runtime. It includes no fmt, so that nvcc need not parse it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>

#include "core/device/code_path.h"

namespace shunt::cuda {

// Throws an Error that names the call.
void check(cudaError_t result, const char* call);
void check(CUresult result, const char* call);

// A driver function, looked up through the runtime so that the library does not link libcuda. Throws if it is missing.
void* driver_function(const char* name);

// Makes a device current for a scope.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  CUcontext previous_ = nullptr;
  decltype(cuCtxSetCurrent)* restore_ = nullptr;  // null if there is nothing to restore
};

// For destructors. Even a call that only destroys would make a context on device 0, if the thread has none.
template <class Body>
void clean_up_on(int device, const Body& body) noexcept {
  try {
    const CurrentDevice current(device);
    body();
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody to tell; mostly, the driver is shutting down
  }
}

// Lists a kernel for loading when a context is made: loading on first launch can wait for a kernel that spins on a
// peer. Define one at namespace scope for each kernel, and name its architecture unless it serves all.
class KernelEntry {
 public:
  template <class... Parameters>
  explicit KernelEntry(void (*kernel)(Parameters...), int max_dynamic_shared_bytes = 0,
                       std::optional<Architecture> only_on = {}) noexcept
      : KernelEntry(reinterpret_cast<const void*>(kernel), max_dynamic_shared_bytes, only_on) {}
  KernelEntry(const KernelEntry&) = delete;
  KernelEntry& operator=(const KernelEntry&) = delete;

  const void* function() const { return function_; }

  // Loads an architecture's kernels on the current device, and raises their shared memory as far as the card allows.
  static void load_all(Architecture architecture, int card_shared_bytes);

 private:
  KernelEntry(const void* function, int max_dynamic_shared_bytes, std::optional<Architecture> only_on) noexcept;

  const void* function_;
  int max_dynamic_shared_bytes_;
  std::optional<Architecture> only_on_;
  const KernelEntry* next_;
};

struct LaunchShape {
  int blocks = 1;
  int threads = 0;
  size_t shared_bytes = 0;
  int cluster = 1;
  // Programmatic dependent launch: the kernel may start before its predecessor ends, and must call
  // wait_for_previous_kernel() before it touches memory that earlier work writes or reads.
  bool overlaps_previous = true;
};

// How many clusters of that shape the device holds at once.
int count_resident_clusters(int device, const KernelEntry& kernel, const LaunchShape& shape);

// Launches a kernel whose one parameter is `*parameter`.
void launch_kernel(const shunt_context_info& device, void* stream, const KernelEntry& kernel, const LaunchShape& shape,
                   const void* parameter);

}  // namespace shunt::cuda
