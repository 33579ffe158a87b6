// Bounds a wait inside NCCL. Its calls block, and cannot be interrupted, where the caller's communicator is a blocking
// one or NCCL_COMM_BLOCKING=1 overrides Shunt's choice.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "transport/health.h"
#include "transport/peer_memory.h"

namespace shunt::nccl {

// Runs `job` on a thread of its own, and passes on what it throws. The job should end by itself once `limit` has passed
// or the mesh is finished. If it lingers after that, this returns false and the job goes on alone: it must own all it
// touches.
[[nodiscard]] bool bounded_call(const std::shared_ptr<PeerMemory>& memory, const Health& health,
                                std::chrono::milliseconds limit, std::function<void()> job);

}  // namespace shunt::nccl
