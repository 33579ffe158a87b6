// How the ranks of a host tell each other of blocks that they allocate after their tickets have gone out.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/device/device.h"
#include "transport/connect/identity.h"
#include "transport/connect/ticket.h"
#include "transport/health.h"
#include "transport/peer_memory.h"

namespace shunt {

// A notice may be read while another process writes it. The checksum tells a whole one from a torn one. It covers the
// board's serial, since a board may lie in the memory of an earlier one.
struct Notice {
  WindowRecord record;
  uint64_t checksum;

  static Notice on(const WindowRecord& board, const WindowRecord& record) {
    return {record, digest(&record, sizeof record, board.block_serial) | 1U};  // a board of zeros holds no notice
  }
  bool is_whole_on(const WindowRecord& board) const { return checksum == on(board, record).checksum; }
};

// What a block needs in order to serve so many ranks as a notice board.
size_t hand_over_bytes(int num_ranks);

// Collective among the owners of `boards`, which are old blocks that all of them have mapped and none still needs, and
// which `listed` describes. This rank owns boards[own]. It posts `record` on every board, and returns all the records
// once they are on its own. No peer touches that board afterwards, so it may be freed.
std::vector<WindowRecord> hand_over_records(Device& device, Health& health,
                                            std::span<const std::shared_ptr<Block>> boards,
                                            std::span<const WindowRecord> listed, int own, const WindowRecord& record);

}  // namespace shunt
