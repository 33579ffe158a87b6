#include "mesh/nccl_calls.h"

#include <array>
#include <cstdlib>
#include <thread>
#include <vector>

namespace shunt::test {

void* nccl_library() {
  const char* chosen = std::getenv("SHUNT_NCCL_LIBRARY");
  return dlopen(chosen != nullptr ? chosen : "libnccl.so.2", RTLD_NOW);
}

void* make_nccl_comm(Process& process) {
  constexpr int kNcclInProgress = 7;
  std::array<char, 128> mine{};
  std::vector<std::array<char, 128>> ids(process.count());
  if (process.index() == 0) call_nccl("ncclGetUniqueId", &mine);
  process.all_gather(&mine, ids.data(), sizeof mine);
  void* comm = nullptr;
  int state = try_nccl("ncclCommInitRank", &comm, process.count(), ids[0], process.index());
  while (state == kNcclInProgress) {
    std::this_thread::yield();
    call_nccl("ncclCommGetAsyncError", comm, &state);
  }
  if (state != 0) throw std::runtime_error("ncclCommInitRank gave " + std::to_string(state));
  return comm;
}

}  // namespace shunt::test
