// How bytes cross between hosts: as sets of messages that travel together, in stream order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/device/device.h"

namespace shunt {

// Between two ranks, sends and receives match in order, and in size. One of no bytes is left out.
struct Message {
  enum class Direction : uint8_t { kSend, kReceive };

  Direction direction = Direction::kSend;
  int32_t rank = 0;  // in the mesh
  std::byte* data = nullptr;
  size_t bytes = 0;

  bool is_send() const { return direction == Direction::kSend; }
};

// One window's way to other hosts. Its runs must be ordered on the device. If a run fails, or brings data from a rank
// that has given up, the mesh is finished and this rank gives up too: see SpinLimit.
class Exchange {
 public:
  virtual ~Exchange() = default;
  virtual void queue(Stream stream, std::span<const Message> messages) = 0;
};

}  // namespace shunt
