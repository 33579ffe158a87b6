// What a backend offers so that ranks can reach each other's memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "capi.h"
#include "core/device/device.h"
#include "core/peer/rank_group.h"
#include "core/peer/trailers.h"
#include "transport/exchange.h"

namespace shunt {

// Names a block to other processes. Only the backend that wrote it reads it. All zero if the block cannot be shared.
using BlockHandle = std::array<std::byte, 64>;

// Where a rank's memory is. The numbers are digests, and mean the same in every process.
struct Location {
  uint64_t host = 0;                   // equal where processes can open each other's handles
  uint64_t gpu = 0;                    // 0 on the CPU
  std::array<uint64_t, 32> visible{};  // the other GPUs that the process sees, through CUDA or else NVML
  uint64_t reachable = 0;              // bit i is set if `gpu` can address visible[i]'s memory, atomics included

  bool sees(uint64_t other) const { return std::ranges::find(visible, other) != visible.end(); }
  bool reaches(uint64_t other) const {
    return (reachable >> (std::ranges::find(visible, other) - visible.begin()) & 1U) != 0;
  }
};

// Memory mapped into this process, for as long as the object lives. It is at least 256-byte aligned.
class Block {
 public:
  virtual ~Block() = default;
  virtual std::byte* data() const = 0;

  // Of a block that this process allocated.
  virtual BlockHandle handle() const = 0;
  // No other process will open the block, so whatever stands behind its handle can go.
  virtual void withdraw_handle() {}
};

class PeerMemory {
 public:
  virtual ~PeerMemory() = default;

  virtual Location location() const = 0;

  virtual std::shared_ptr<Block> allocate(size_t bytes) = 0;
  // Another process's block. The mapping must outlast that process's freeing it, or dying. Under CUDA the driver sees
  // to that, though its manual does not promise it.
  virtual std::shared_ptr<Block> open(const BlockHandle& handle, size_t bytes) = 0;
  // Lets this rank address the blocks of a rank of the same process.
  virtual void enable_access(const Location& peer) = 0;

  // False if the pointer is known to be of another kind of memory.
  virtual bool may_be(shunt_memory kind, const void* pointer) const = 0;

  // The CPU backend has no NCCL. It carries messages between its make-believe hosts through pipes, which take these
  // bytes at the start of each member's block.
  virtual size_t pipe_bytes(int /*num_members*/) const { return 0; }
  virtual std::unique_ptr<Exchange> open_pipes(std::span<const std::shared_ptr<Block>> /*members*/,
                                               const RankGroup& /*group*/, const SpinLimit& /*spin_limit*/) {
    return nullptr;
  }

  // The rest serves NCCL, which only the CUDA backend uses.

  // Calls `body` with this rank's GPU current.
  virtual void with_device(const std::function<void()>& body) { body(); }
  // Makes it current for good, on a thread of Shunt's own. NCCL would otherwise make a context on device 0 there.
  virtual void bind_thread() noexcept {}
  // Queues the launch that ends an exchange.
  virtual void launch(Stream /*stream*/, const TrailerParams& /*params*/) {}
};

}  // namespace shunt
