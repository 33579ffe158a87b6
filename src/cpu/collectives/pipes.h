// The CPU backend's stand-in for a network: a pipe in shared memory for each pair of ranks and each direction.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "transport/peer_memory.h"

namespace shunt::cpu {

// Of the pipes that lead to one member. They start out as zeros.
size_t pipe_bytes(int num_members);

// Each member's block starts with the pipes that lead to it. The blocks and the device outlive the exchange.
std::unique_ptr<Exchange> open_pipes(Device& device, std::span<const std::shared_ptr<Block>> members,
                                     const RankGroup& group, const SpinLimit& spin_limit);

}  // namespace shunt::cpu
