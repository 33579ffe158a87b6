#include "transport/connect/hand_over.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "core/base/per_process.h"

namespace shunt {
namespace {

using Clock = std::chrono::steady_clock;

// Ranks of one process take turns, which spares them the data race.
struct Turns {
  std::mutex mutex;
};

}  // namespace

size_t hand_over_bytes(int num_ranks) { return num_ranks * sizeof(Notice); }

std::vector<WindowRecord> hand_over_records(Device& device, Health& health,
                                            std::span<const std::shared_ptr<Block>> boards,
                                            std::span<const WindowRecord> listed, int own, const WindowRecord& record) {
  std::unique_lock turn(PerProcess<Turns>::get().mutex);
  for (size_t at = 0; at < boards.size(); ++at) {
    const Notice mine = Notice::on(listed[at], record);
    device.upload(boards[at]->data() + own * sizeof mine, &mine, sizeof mine);
  }

  std::vector<Notice> notices(boards.size());
  const Clock::time_point deadline = Clock::now() + health.connect_limit();
  for (;; turn.lock()) {
    device.download(notices.data(), boards[own]->data(), notices.size() * sizeof(Notice));
    turn.unlock();
    if (std::ranges::all_of(notices, [&](const Notice& notice) { return notice.is_whole_on(listed[own]); })) break;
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
