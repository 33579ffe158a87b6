// Stands for NVML on a host with five GPUs. GPU 2 lacks atomics, GPU 3 may not be opened, and GPU 4 has no peer access.
#include <array>
#include <cstdio>

namespace {

std::array<int, 5> gpus = {0, 1, 2, 3, 4};
int starts = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NVML's names
extern "C" {

int nvmlInit_v2() { return ++starts > 0 ? 0 : 1; }
int nvmlShutdown() { return --starts >= 0 ? 0 : 1; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = gpus.size();
  return starts > 0 ? 0 : 1;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** gpu) {
  *gpu = &gpus.at(index);
  return index == 3 ? 4 : 0;
}

int nvmlDeviceGetUUID(void* gpu, char* uuid, unsigned bytes) {
  return std::snprintf(uuid, bytes, "GPU-a%d000000-0000-0000-0000-0000000000ff", *static_cast<int*>(gpu)) > 0 ? 0 : 1;
}

int nvmlDeviceGetP2PStatus(void* /*from*/, void* to, int capability, int* status) {
  const int gpu = *static_cast<int*>(to);
  *status = gpu == 4 || (gpu == 2 && capability == 3) ? 5 : 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
