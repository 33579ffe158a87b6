// The CPU backend's peer memory.
#pragma once

#include <memory>

#include "transport/peer_memory.h"

namespace shunt::cpu {

// Blocks are nameless files, which other processes open through /proc. So a page costs nothing until it is touched, and
// nothing is left behind however a process ends.
std::shared_ptr<PeerMemory> make_peer_memory(std::shared_ptr<Device> device);

}  // namespace shunt::cpu
