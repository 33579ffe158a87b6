#include "transport/connect/hand_over.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "core/base/per_process.h"
#include "transport/connect/identity.h"

namespace shunt {
namespace {

using Clock = std::chrono::steady_clock;

// A notice may be read while another process writes it. The checksum tells a whole one from a torn one, and from what
// the board held before.
struct Notice {
  WindowRecord record;
  uint64_t checksum;

  bool is_whole() const { return checksum == digest(&record, sizeof record); }
};

// Ranks of one process take turns, which spares them the data race.
struct Turns {
  std::mutex mutex;
};

}  // namespace

size_t hand_over_bytes(int num_ranks) { return num_ranks * sizeof(Notice); }

std::vector<WindowRecord> hand_over_records(Device& device, Health& health,
                                            std::span<const std::shared_ptr<Block>> boards, int own,
                                            const WindowRecord& record) {
  std::unique_lock turn(PerProcess<Turns>::get().mutex);
  const Notice mine{record, digest(&record, sizeof record)};
  for (const auto& board : boards) device.upload(board->data() + own * sizeof mine, &mine, sizeof mine);

  std::vector<Notice> notices(boards.size());
  const Clock::time_point deadline = Clock::now() + health.connect_limit();
  for (;; turn.lock()) {
    device.download(notices.data(), boards[own]->data(), notices.size() * sizeof mine);
    turn.unlock();
    if (std::ranges::all_of(notices, &Notice::is_whole)) break;
    if (Clock::now() > deadline) {
      health.finish({SHUNT_ERROR_TIMEOUT, text("a peer on this host did not connect within {} ms; the mesh is finished",
                                               health.connect_limit().count())});
    }
    health.check();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::vector<WindowRecord> records(notices.size());
  std::ranges::transform(notices, records.begin(), &Notice::record);
  return records;
}

}  // namespace shunt
