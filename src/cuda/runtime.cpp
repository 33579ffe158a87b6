#include "cuda/runtime.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/error.h"

namespace shunt::cuda {
namespace {

// The oldest driver that runs this library; it fixes which version of each driver function is meant.
constexpr unsigned kDriverVersion = 13000;

// Constant-initialised, so it is ready for the entries of any translation unit.
const KernelEntry* first_kernel = nullptr;

template <class Function>
Function* find_in_driver(const char* name) {
  return reinterpret_cast<Function*>(driver_function(name));
}

struct ContextCalls {
  decltype(cuCtxGetCurrent)* get = find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set = find_in_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const ContextCalls& current_context() {
  static const ContextCalls calls;
  return calls;
}

using LaunchAttributes = std::array<cudaLaunchAttribute, 2>;

// The result points to `attributes`.
cudaLaunchConfig_t configure(const LaunchShape& shape, void* stream, LaunchAttributes& attributes) {
  unsigned count = 0;
  if (shape.overlaps_previous) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  return {.gridDim = dim3(shape.blocks),
          .blockDim = dim3(shape.threads),
          .dynamicSmemBytes = shape.shared_bytes,
          .stream = static_cast<cudaStream_t>(stream),
          .attrs = attributes.data(),
          .numAttrs = count};
}

}  // namespace

void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) [[likely]] {
    return;
  }
  cudaGetLastError();  // or a later, innocent call would report it
  const shunt_status status = result == cudaErrorMemoryAllocation ? SHUNT_ERROR_OUT_OF_MEMORY : SHUNT_ERROR_BACKEND;
  fail(status, "{} failed: {} ({})", call, cudaGetErrorString(result), cudaGetErrorName(result));
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) [[likely]] {
    return;
  }
  const char* reason = nullptr;
  find_in_driver<decltype(cuGetErrorString)>("cuGetErrorString")(result, &reason);
  const shunt_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? SHUNT_ERROR_OUT_OF_MEMORY : SHUNT_ERROR_BACKEND;
  fail(status, "{} failed: {} (CUresult {})", call, reason != nullptr ? reason : "unknown error",
       static_cast<int>(result));
}

void* driver_function(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  check(cudaGetDriverEntryPointByVersion(name, &function, kDriverVersion, cudaEnableLegacyStream, &found),
        "cudaGetDriverEntryPointByVersion");
  if (found != cudaDriverEntryPointSuccess) fail(SHUNT_ERROR_UNSUPPORTED, "the CUDA driver has no {}", name);
  return function;
}

// What is restored is the context, not the ordinal: going back to the ordinal 0 of a thread that has no context would
// create one on a card that the process may never use.
CurrentDevice::CurrentDevice(int device) {
  check(current_context().get(&previous_), "cuCtxGetCurrent");
  int current = 0;
  if (previous_ != nullptr) {
    check(cudaGetDevice(&current), "cudaGetDevice");
    if (current == device) return;
  }
  check(cudaSetDevice(device), "cudaSetDevice");
  if (current != device) restore_ = current_context().set;
}

CurrentDevice::~CurrentDevice() {
  if (restore_ != nullptr) restore_(previous_);
}

KernelEntry::KernelEntry(const void* function, int max_dynamic_shared_bytes,
                         std::optional<Architecture> only_on) noexcept
    : function_(function), max_dynamic_shared_bytes_(max_dynamic_shared_bytes), only_on_(only_on), next_(first_kernel) {
  first_kernel = this;
}

void KernelEntry::load_all(Architecture architecture, int card_shared_bytes) {
  for (const KernelEntry* kernel = first_kernel; kernel != nullptr; kernel = kernel->next_) {
    if (kernel->only_on_.value_or(architecture) != architecture) continue;
    cudaFuncAttributes attributes{};  // asking for them loads the kernel
    check(cudaFuncGetAttributes(&attributes, kernel->function_), "cudaFuncGetAttributes");
    if (kernel->max_dynamic_shared_bytes_ == 0) continue;
    const int room = card_shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel->function_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               std::min(kernel->max_dynamic_shared_bytes_, room)),
          "cudaFuncSetAttribute");
  }
}

int count_resident_clusters(int device, const KernelEntry& kernel, const LaunchShape& shape) {
  LaunchAttributes attributes{};
  const cudaLaunchConfig_t config = configure(shape, nullptr, attributes);
  const CurrentDevice current(device);
  int count = 0;
  check(cudaOccupancyMaxActiveClusters(&count, kernel.function(), &config), "cudaOccupancyMaxActiveClusters");
  return count;
}

void launch_kernel(const shunt_context_info& device, void* stream, const KernelEntry& kernel, const LaunchShape& shape,
                   const void* parameter) {
  // So that a large card, when it stands in for a small one, refuses what that would.
  if (std::cmp_greater(shape.shared_bytes, device.shared_bytes)) {
    fail(SHUNT_ERROR_INTERNAL, "a kernel asks for {} bytes of shared memory, of {}", shape.shared_bytes,
         device.shared_bytes);
  }
  LaunchAttributes attributes{};
  const cudaLaunchConfig_t config = configure(shape, stream, attributes);
  void* argument = const_cast<void*>(parameter);
  const CurrentDevice current(device.device);
  check(cudaLaunchKernelExC(&config, kernel.function(), &argument), "cudaLaunchKernelExC");
}

}  // namespace shunt::cuda
