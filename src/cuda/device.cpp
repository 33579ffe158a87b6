#include "cuda/device.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/arguments.h"
#include "core/device/allocation_table.h"
#include "core/device/capture.h"
#include "cuda/code_paths.h"
#include "cuda/runtime.h"

namespace shunt::cuda {
namespace {

cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream); }

// Clears a failure from the runtime's last error, where it would mislead the caller's own CUDA code.
void ignore(cudaError_t result) noexcept {
  if (result != cudaSuccess) cudaGetLastError();
}

// An invalidated capture counts too, since the stream is unusable until the capture is ended.
bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(native(stream), &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

// While it lives, this thread may allocate and wait without invalidating another stream's graph capture. Construct it
// after CurrentDevice: on a thread with no CUDA context, it would create one on device 0.
class OutsideCapture {
 public:
  OutsideCapture() noexcept { ignore(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~OutsideCapture() { ignore(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(int device) : device_(device) {
    const CurrentDevice current(device_);
    check(cudaEventCreate(&event_), "cudaEventCreate");
  }
  ~CudaEvent() override {
    clean_up_on(device_, [&] { ignore(cudaEventDestroy(event_)); });
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void record(Stream stream) override {
    const CurrentDevice current(device_);
    check_not_capturing(is_capturing(stream), "record an event");
    check(cudaEventRecord(event_, native(stream)), "cudaEventRecord");
    recorded_ = true;
  }

  void hold_back(Stream stream) override {
    const CurrentDevice current(device_);
    check_not_capturing(is_capturing(stream), "wait for an event");
    check(cudaStreamWaitEvent(native(stream), event_), "cudaStreamWaitEvent");
  }

  double microseconds_until(Event& end) override {
    const CurrentDevice current(device_);
    const OutsideCapture outside;
    cudaEvent_t first = happened("start");
    cudaEvent_t last = dynamic_cast<CudaEvent&>(end).happened("end");
    float milliseconds = 0.0F;
    check(cudaEventElapsedTime(&milliseconds, first, last), "cudaEventElapsedTime");
    return milliseconds * 1e3;
  }

 private:
  cudaEvent_t happened(std::string_view name) const {
    require(recorded_, "{} has not been recorded", name);
    check(cudaEventSynchronize(event_), "cudaEventSynchronize");
    return event_;
  }

  int device_;
  cudaEvent_t event_ = nullptr;
  std::atomic<bool> recorded_ = false;
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(int device, cudaGraph_t graph) : device_(device) {
    check(cudaGraphInstantiate(&executable_, graph), "cudaGraphInstantiate");
  }
  ~CudaGraph() override {
    clean_up_on(device_, [&] { ignore(cudaGraphExecDestroy(executable_)); });
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  void launch(Stream stream) override {
    const CurrentDevice current(device_);
    check_not_capturing(is_capturing(stream), "launch a graph");
    const std::scoped_lock lock(mutex_);
    check(cudaGraphLaunch(executable_, native(stream)), "cudaGraphLaunch");
  }

 private:
  int device_;
  std::mutex mutex_;  // CUDA's graph objects are not thread-safe
  cudaGraphExec_t executable_ = nullptr;
};

void free_block(const AllocationTable::Block& block) noexcept {
  const OutsideCapture outside;
  ignore(block.kind == SHUNT_MEMORY_DEVICE ? cudaFree(block.pointer) : cudaFreeHost(block.pointer));
}

// Abandons the stream's capture, if one is open, and waits for its work.
void close_stream(Stream stream) noexcept {
  const OutsideCapture outside;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  ignore(cudaStreamIsCapturing(native(stream), &status));
  cudaGraph_t graph = nullptr;
  if (status != cudaStreamCaptureStatusNone) ignore(cudaStreamEndCapture(native(stream), &graph));
  if (graph != nullptr) ignore(cudaGraphDestroy(graph));
  ignore(cudaStreamSynchronize(native(stream)));
  ignore(cudaStreamDestroy(native(stream)));
}

int32_t shared_bytes_of(const cudaDeviceProp& card) { return static_cast<int32_t>(card.sharedMemPerBlockOptin); }

class CudaDevice final : public Device {
 public:
  CudaDevice(const shunt_context_desc& desc, const cudaDeviceProp& card, shunt_code_path path)
      : name_(card.name),
        info_{.name = name_.c_str(),
              .memory_bytes = card.totalGlobalMem,
              .backend = SHUNT_BACKEND_CUDA,
              .device = desc.device,
              .sm_count = card.multiProcessorCount,
              .sm_budget = desc.sm_budget > 0 ? desc.sm_budget : card.multiProcessorCount,
              .fallback_reason = "",
              .code_path = path,
              .shared_bytes = checked_shared_bytes(desc, path, shared_bytes_of(card))} {
    const CurrentDevice current(info_.device);
    const OutsideCapture outside;
    KernelEntry::load_all(architecture_of(info_), shared_bytes_of(card));
  }

  ~CudaDevice() override {
    clean_up_on(info_.device, [&] {
      for (Stream stream : streams_) close_stream(stream);
      allocations_.free_all();
    });
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  const shunt_context_info& info() const override { return info_; }

  void* allocate(shunt_memory kind, size_t bytes) override {
    if (bytes == 0) return nullptr;
    const CurrentDevice current(info_.device);
    const OutsideCapture outside;
    void* pointer = nullptr;
    const bool on_device = kind == SHUNT_MEMORY_DEVICE;
    cudaError_t result = cudaErrorMemoryAllocation;
    if (!on_device) {
      result = cudaHostAlloc(&pointer, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    } else if (bytes <= info_.memory_bytes) {
      result = cudaMalloc(&pointer, bytes);
    }
    // A size that is absurd, not merely too large, comes back as an invalid value.
    if (result == cudaErrorMemoryAllocation || result == cudaErrorInvalidValue) {
      ignore(result);
      fail(SHUNT_ERROR_OUT_OF_MEMORY, "could not allocate {} bytes of {} memory for {}", bytes,
           on_device ? "device" : "pinned host", name_);
    }
    check(result, on_device ? "cudaMalloc" : "cudaHostAlloc");
    allocations_.add({.pointer = pointer, .bytes = bytes, .kind = kind});
    return pointer;
  }

  void release(void* pointer) override {
    if (pointer == nullptr) return;
    const CurrentDevice current(info_.device);
    allocations_.free(pointer);
  }

  void copy(void* destination, const void* source, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    allocations_.check_fits(destination, bytes, "destination");
    allocations_.check_fits(source, bytes, "source");
    const CurrentDevice current(info_.device);
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, native(stream)), "cudaMemcpyAsync");
  }

  void fill(void* destination, int byte, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    allocations_.check_fits(destination, bytes, "destination");
    const CurrentDevice current(info_.device);
    check(cudaMemsetAsync(destination, byte, bytes, native(stream)), "cudaMemsetAsync");
  }

  void upload(void* destination, const void* source, size_t bytes) override {
    if (bytes == 0) return;
    const CurrentDevice current(info_.device);
    const OutsideCapture outside;
    std::call_once(upload_stream_made_, [&] { upload_stream_ = create_stream(); });
    if (bytes < kLeastStagedBytes) return copy_and_wait(destination, source, bytes);

    // The driver stages pageable memory on one thread at a time. Threads that stage for themselves do so side by side.
    allocations_.check_fits(destination, bytes, "destination");
    void* stage = take_stage();
    for (size_t done = 0; done < bytes; done += kStageBytes) {
      const size_t count = std::min(kStageBytes, bytes - done);
      std::memcpy(stage, static_cast<const std::byte*>(source) + done, count);
      copy_and_wait(static_cast<std::byte*>(destination) + done, stage, count);
    }
    const std::scoped_lock lock(mutex_);
    idle_stages_.push_back(stage);
  }

  // The few bytes are below kLeastStagedBytes, and the copy finds its own direction.
  void download(void* destination, const void* source, size_t bytes) override { upload(destination, source, bytes); }

  bool is_capturing(Stream stream) const override {
    const CurrentDevice current(info_.device);
    return cuda::is_capturing(stream);
  }

  Stream create_stream() override {
    const CurrentDevice current(info_.device);
    OwnedStream stream = open_stream();
    const std::scoped_lock lock(mutex_);
    streams_.insert(stream.get());
    return stream.release();
  }

  void destroy_stream(Stream stream) override {
    const CurrentDevice current(info_.device);
    {
      const std::scoped_lock lock(mutex_);
      require(streams_.erase(stream) == 1, "stream is {}, which this context did not create or has already destroyed",
              stream);
    }
    close_stream(stream);
  }

  void synchronize(Stream stream) override {
    const CurrentDevice current(info_.device);
    check_not_capturing(is_capturing(stream), "be synchronised");
    const OutsideCapture outside;
    check(cudaStreamSynchronize(native(stream)), "cudaStreamSynchronize");
  }

  void call_host(shunt_host_function function, void* user_data, Stream stream) override {
    const CurrentDevice current(info_.device);
    check(cudaLaunchHostFunc(native(stream), function, user_data), "cudaLaunchHostFunc");
  }

  std::unique_ptr<Event> create_event() override { return std::make_unique<CudaEvent>(info_.device); }

  void begin_capture(Stream stream) override {
    const CurrentDevice current(info_.device);
    check_not_capturing(is_capturing(stream), "begin another capture");
    check(cudaStreamBeginCapture(native(stream), cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  }

  std::unique_ptr<Graph> end_capture(Stream stream) override {
    const CurrentDevice current(info_.device);
    check_capturing(is_capturing(stream));
    cudaGraph_t captured = nullptr;
    check(cudaStreamEndCapture(native(stream), &captured), "cudaStreamEndCapture");
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(captured, cudaGraphDestroy);
    const OutsideCapture outside;
    return std::make_unique<CudaGraph>(info_.device, graph.get());
  }

 private:
  static constexpr size_t kLeastStagedBytes = size_t{128} << 10;
  static constexpr size_t kStageBytes = size_t{4} << 20;

  void copy_and_wait(void* destination, const void* source, size_t bytes) {
    copy(destination, source, bytes, upload_stream_);
    check(cudaStreamSynchronize(native(upload_stream_)), "cudaStreamSynchronize");
  }

  // Freeing pinned memory waits for the whole GPU, so a stage stays until the context goes.
  void* take_stage() {
    std::unique_lock lock(mutex_);
    if (idle_stages_.empty()) {
      lock.unlock();
      return allocate(SHUNT_MEMORY_PINNED_HOST, kStageBytes);
    }
    void* stage = idle_stages_.back();
    idle_stages_.pop_back();
    return stage;
  }

  using OwnedStream = std::unique_ptr<void, decltype(&close_stream)>;

  static OwnedStream open_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return {stream, close_stream};
  }

  std::string name_;
  shunt_context_info info_;
  AllocationTable allocations_{free_block};
  std::mutex mutex_;
  std::set<Stream> streams_;
  std::vector<void*> idle_stages_;
  // All uploads share one stream. The driver assigns hardware queues to new streams round-robin, so a stream for each
  // upload could put two ranks' streams on one queue, where they would deadlock until the time-out.
  Stream upload_stream_ = nullptr;
  std::once_flag upload_stream_made_;
};

cudaDeviceProp properties(int ordinal) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, ordinal), "cudaGetDeviceProperties");
  return card;
}

int driver_version() {
  int version = 0;
  ignore(cudaDriverGetVersion(&version));
  return version;
}

std::string describe_old_driver() {
  const int version = driver_version();
  if (version == 0) return "no NVIDIA driver is installed";
  return text("the NVIDIA driver is for CUDA {}.{}; Shunt needs one for CUDA 13.0, which is release 580 or later",
              version / 1000, version % 1000 / 10);
}

// Starts CUDA, and says why it has no GPU to offer, or else returns nothing. Only the errors listed here mean that.
// Any other comes from a GPU that is there but cannot start, such as one whose fabric manager is not running (802).
std::string why_no_gpu(int& count) {
  const cudaError_t result = cudaGetDeviceCount(&count);
  ignore(result);
  switch (result) {
    case cudaErrorInsufficientDriver: return describe_old_driver();
    case cudaErrorStubLibrary: return "libcuda is the CUDA toolkit's stub, not a driver";
    case cudaErrorNoDevice: return "no NVIDIA GPU is visible to this process";
    // Only data-centre cards support forward compatibility.
    case cudaErrorCompatNotSupportedOnDevice:
      return "the NVIDIA driver is older than release 580, and this card cannot use CUDA's compatibility package";
    default: check(result, "starting CUDA"); return {};
  }
}

// sm_90a code runs on no other compute capability.
bool is_hopper(const cudaDeviceProp& card) { return card.major == 9 && card.minor == 0; }

shunt_code_path choose_path(const shunt_context_desc& desc, const cudaDeviceProp& card) {
  if (desc.code_path != SHUNT_CODE_PATH_AUTO) return desc.code_path;
  return is_hopper(card) && is_built(Architecture::kSm90) ? SHUNT_CODE_PATH_HOPPER : SHUNT_CODE_PATH_PORTABLE;
}

// What the card, or this build, lacks for `desc`.
std::string_view unmet_need(const shunt_context_desc& desc, const cudaDeviceProp& card) {
  if (card.major < 8) return "the CUDA backend needs 8.0 (Ampere) or later";
  if (choose_path(desc, card) == SHUNT_CODE_PATH_HOPPER) {
    if (!is_hopper(card)) return "SHUNT_CODE_PATH_HOPPER needs 9.0";
    return is_built(Architecture::kSm90) ? "" : "this library was built without sm_90a among its architectures";
  }
  if (!is_built(Architecture::kSm80)) return "this library was built without sm_80 among its architectures";
  if (shared_bytes_of(card) < kLeastSharedBytes) return "the CUDA backend needs 99 KiB of shared memory for a block";
  if (card.major > 9 && driver_version() < CUDART_VERSION) {
    return "it compiles this library's PTX, which needs a driver at least as new as the CUDA toolkit that built it";
  }
  // A program of version 1.0 may rely on getting the CPU there.
  if (desc.backend == SHUNT_BACKEND_AUTO && !is_hopper(card)) {
    return "SHUNT_BACKEND_AUTO takes only Hopper (9.0), and SHUNT_BACKEND_CUDA takes this card too";
  }
  return {};
}

}  // namespace

int count_devices() {
  int count = 0;
  return why_no_gpu(count).empty() ? count : 0;
}

std::string why_unsupported(const shunt_context_desc& desc) {
  int count = 0;
  if (std::string reason = why_no_gpu(count); !reason.empty()) return reason;
  check_range(desc.device, 0, count - 1, "desc.device", "CUDA sees no other GPU");
  const cudaDeviceProp card = properties(desc.device);
  const std::string_view need = unmet_need(desc, card);
  if (need.empty()) return {};
  return text("device {} is {}, of compute capability {}.{}; {}", desc.device, card.name, card.major, card.minor, need);
}

std::shared_ptr<Device> make_device(const shunt_context_desc& desc) {
  const cudaDeviceProp card = properties(desc.device);
  check_range(desc.sm_budget, 0, card.multiProcessorCount, "desc.sm_budget", "the card has no more SMs");
  return std::make_shared<CudaDevice>(desc, card, choose_path(desc, card));
}

}  // namespace shunt::cuda
