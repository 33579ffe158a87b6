#include "cuda/collectives/ipc_memory.h"

#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/base/arithmetic.h"
#include "cuda/collectives/launchers.h"
#include "cuda/runtime.h"
#include "transport/connect/hidden_gpus.h"
#include "transport/connect/identity.h"

namespace shunt::cuda {
namespace {

// cudaMalloc packs smaller blocks together, and a handle would share the neighbours too.
constexpr size_t kPageBytes = size_t{2} << 20;

class OwnBlock final : public Block {
 public:
  OwnBlock(const std::shared_ptr<Device>& device, size_t bytes)
      : ordinal_(device->info().device), memory_(device, SHUNT_MEMORY_DEVICE, round_up(bytes, kPageBytes)) {}

  std::byte* data() const override { return memory_.get(); }

  // Where IPC is unavailable the handle stays zero, and ranks of several processes then use NCCL.
  BlockHandle handle() const override {
    const CurrentDevice current(ordinal_);
    cudaIpcMemHandle_t handle{};
    if (cudaIpcGetMemHandle(&handle, data()) != cudaSuccess) cudaGetLastError();
    return std::bit_cast<BlockHandle>(handle);
  }

 private:
  int ordinal_;
  Allocation memory_;
};

class OpenedBlock final : public Block {
 public:
  OpenedBlock(int ordinal, const BlockHandle& handle) : ordinal_(ordinal), handle_(handle) {
    const CurrentDevice current(ordinal_);
    check(cudaIpcOpenMemHandle(&data_, std::bit_cast<cudaIpcMemHandle_t>(handle), cudaIpcMemLazyEnablePeerAccess),
          "cudaIpcOpenMemHandle");
  }
  OpenedBlock(const OpenedBlock&) = delete;
  OpenedBlock& operator=(const OpenedBlock&) = delete;

  ~OpenedBlock() override {
    clean_up_on(ordinal_, [&] { check(cudaIpcCloseMemHandle(data_), "cudaIpcCloseMemHandle"); });
  }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }
  BlockHandle handle() const override { return handle_; }

 private:
  int ordinal_;
  BlockHandle handle_;
  void* data_ = nullptr;
};

// Ordinals differ between processes; UUIDs do not.
GpuUuid uuid_of(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return std::bit_cast<GpuUuid>(properties.uuid);
}

uint64_t gpu_identity(const GpuUuid& uuid) { return digest(uuid.data(), uuid.size()); }

// Starting NVML is slow, so it is asked once for each GPU, and only where something can be hidden.
std::vector<HiddenGpu> hidden_gpus(int ordinal, const std::vector<GpuUuid>& visible) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): Shunt sets no variable
  if (std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) return {};
  static std::mutex mutex;
  static std::map<int, std::vector<HiddenGpu>> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(ordinal)) known[ordinal] = find_hidden_gpus(visible[ordinal], visible);
  return known[ordinal];
}

// System-scope atomics, and so the flags and TMA's adds, hold between two GPUs only with native atomics: over NVLink.
bool can_reach(int from, int to) {
  const auto has = [&](cudaDeviceP2PAttr attribute) {
    int value = 0;
    check(cudaDeviceGetP2PAttribute(&value, attribute, from, to), "cudaDeviceGetP2PAttribute");
    return value != 0;
  };
  return has(cudaDevP2PAttrAccessSupported) && has(cudaDevP2PAttrNativeAtomicSupported);
}

class IpcMemory final : public PeerMemory {
 public:
  explicit IpcMemory(std::shared_ptr<Device> device) : device_(std::move(device)), ordinal_(device_->info().device) {
    location_ = {.host = host_identity(), .gpu = gpu_identity(uuid_of(ordinal_))};
    // Processes that NCCL is told are on different hosts are so for Shunt too.
    if (const char* host = std::getenv("NCCL_HOSTID")) {  // NOLINT(concurrency-mt-unsafe): Shunt sets no variable
      location_.host = digest(host, std::strlen(host), location_.host);
    }
    int count = 0;
    check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    size_t listed = 0;
    const auto list = [&](const GpuUuid& uuid, bool is_reachable) {
      if (listed == location_.visible.size()) return false;
      if (is_reachable) location_.reachable |= uint64_t{1} << listed;
      location_.visible[listed++] = gpu_identity(uuid);
      return true;
    };
    std::vector<GpuUuid> uuids;
    for (int other = 0; other < count; ++other) {
      uuids.push_back(uuid_of(other));
      if (other != ordinal_ && list(uuids.back(), can_reach(ordinal_, other))) visible_.push_back(other);
    }
    // Opening a handle from one of these enables the access to it.
    for (const HiddenGpu& gpu : hidden_gpus(ordinal_, uuids)) list(gpu.uuid, gpu.is_reachable);
  }

  Location location() const override { return location_; }

  std::shared_ptr<Block> allocate(size_t bytes) override { return std::make_shared<OwnBlock>(device_, bytes); }

  std::shared_ptr<Block> open(const BlockHandle& handle, size_t /*bytes*/) override {
    return std::make_shared<OpenedBlock>(ordinal_, handle);
  }

  void enable_access(const Location& peer) override {
    for (size_t at = 0; at < visible_.size(); ++at) {
      if (location_.visible[at] != peer.gpu) continue;
      const CurrentDevice current(ordinal_);
      const cudaError_t result = cudaDeviceEnablePeerAccess(visible_[at], 0);
      if (result == cudaErrorPeerAccessAlreadyEnabled) {
        cudaGetLastError();
      } else {
        check(result, "cudaDeviceEnablePeerAccess");
      }
    }
  }

  bool may_be(shunt_memory kind, const void* pointer) const override {
    const CurrentDevice current(ordinal_);
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, pointer), "cudaPointerGetAttributes");
    if (kind == SHUNT_MEMORY_PINNED_HOST) return attributes.type == cudaMemoryTypeHost;
    return attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
  }

  void with_device(const std::function<void()>& body) override {
    const CurrentDevice current(ordinal_);
    body();
  }

  void bind_thread() noexcept override {
    if (cudaSetDevice(ordinal_) != cudaSuccess) cudaGetLastError();
  }

  void launch(Stream stream, const TrailerParams& params) override { cuda::launch(*device_, stream, params); }

 private:
  std::shared_ptr<Device> device_;
  int ordinal_;
  Location location_;
  std::vector<int> visible_;  // the ordinals of those in location_.visible that CUDA shows, which come first
};

}  // namespace

std::shared_ptr<PeerMemory> make_peer_memory(std::shared_ptr<Device> device) {
  return std::make_shared<IpcMemory>(std::move(device));
}

}  // namespace shunt::cuda
