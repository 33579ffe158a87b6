// The CUDA backend's peer memory: peer access within a process, and CUDA IPC between processes.
#pragma once

#include <memory>

#include "core/device/device.h"
#include "transport/peer_memory.h"

namespace shunt::cuda {

std::shared_ptr<PeerMemory> make_peer_memory(std::shared_ptr<Device> device);

}  // namespace shunt::cuda
