// The GPUs of this host that CUDA does not show to the process. NVML still lists them, and CUDA IPC can map their
// memory.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace shunt {

using GpuUuid = std::array<uint8_t, 16>;

struct HiddenGpu {
  GpuUuid uuid{};
  bool is_reachable = false;  // with reads, writes and atomics

  bool operator==(const HiddenGpu&) const = default;
};

// `visible` includes `own`. The list is empty if NVML cannot be opened, or does not know `own`, as under MIG.
std::vector<HiddenGpu> find_hidden_gpus(const GpuUuid& own, const std::vector<GpuUuid>& visible,
                                        const std::string& library = "libnvidia-ml.so.1");

}  // namespace shunt
