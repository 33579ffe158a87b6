#include "check/nccl.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>

#include "support/errors.h"

namespace shunt::cli {
namespace {

using NcclId = std::array<char, 128>;

constexpr int kNcclBf16 = 9;
constexpr int kNcclSum = 0;

template <class Result, class... Arguments>
Result call_symbol(void* library, const char* name, Arguments... arguments) {
  void* symbol = ::dlsym(library, name);
  if (symbol == nullptr) fail("{} was not found", name);
  return reinterpret_cast<Result (*)(Arguments...)>(symbol)(arguments...);
}

}  // namespace

template <class... Arguments>
void NcclRanks::call_nccl(const char* name, Arguments... arguments) const {
  if (const int result = call_symbol<int>(nccl_, name, arguments...); result != 0) {
    fail("{} failed: {}", name, call_symbol<const char*>(nccl_, "ncclGetErrorString", result));
  }
}

template <class... Arguments>
void NcclRanks::call_driver(const char* name, Arguments... arguments) const {
  if (const int result = call_symbol<int>(driver_, name, arguments...); result != 0) {
    fail("{} failed with CUDA's error {}", name, result);
  }
}

NcclRanks::NcclRanks(Team& team) : team_(team), members_(team.size()) {
  if (!team.on_gpu() || team.size() == 1) {
    obstacle_ = team.on_gpu() ? "there is one rank" : "the ranks are on the CPU";
    return;
  }
  const char* chosen = std::getenv("SHUNT_NCCL_LIBRARY");
  const char* name = chosen != nullptr && *chosen != 0 ? chosen : "libnccl.so.2";
  nccl_ = ::dlopen(name, RTLD_NOW);
  driver_ = ::dlopen("libcuda.so.1", RTLD_NOW);

  PerRank<std::vector<NcclId>> ids(team.size());
  attempt([&](const Rank& rank) {
    if (team.shares_a_gpu(rank)) fail("it takes one rank per GPU");
    if (nccl_ == nullptr || driver_ == nullptr) fail("{} cannot be opened", nccl_ == nullptr ? name : "the driver");
    int device = 0;
    call_driver("cuDeviceGet", &device, rank.info().device);
    call_driver("cuDevicePrimaryCtxRetain", &members_[rank.index()].context, device);
    call_driver("cuCtxSetCurrent", members_[rank.index()].context);
    if (rank.index() == 0) call_nccl("ncclGetUniqueId", &ids[0].emplace_back());
  });
  if (!obstacle_.empty()) return;
  team.share(ids);
  attempt([&](const Rank& rank) {
    Member& member = members_[rank.index()];
    call_driver("cuCtxSetCurrent", member.context);
    call_nccl("ncclCommInitRank", &member.communicator, team.size(), ids[0][0], rank.index());
  });
}

void NcclRanks::attempt(const std::function<void(const Rank&)>& step) {
  PerRank<std::vector<char>> failures(team_.size());
  team_.each([&](const Rank& rank) {
    try {
      step(rank);
    } catch (const std::runtime_error& error) {
      const std::string_view message = error.what();
      failures[rank.index()].assign(message.begin(), message.end());
    }
  });
  team_.share(failures);
  const auto first = std::ranges::find_if(failures, [](const auto& failure) { return !failure.empty(); });
  if (first != failures.end()) obstacle_.assign(first->begin(), first->end());
}

void NcclRanks::queue(const Rank& rank, Collective collective, const void* input, void* output,
                      int64_t elements) const {
  const auto [context, communicator] = members_[rank.index()];
  const auto whole = static_cast<size_t>(elements);
  const size_t part = whole / members_.size();
  call_driver("cuCtxSetCurrent", context);
  switch (collective) {
    case Collective::kReduceScatter:
      return call_nccl("ncclReduceScatter", input, output, part, kNcclBf16, kNcclSum, communicator, rank.stream());
    case Collective::kAllGather:
      return call_nccl("ncclAllGather", input, output, part, kNcclBf16, communicator, rank.stream());
    case Collective::kAllReduce:
      return call_nccl("ncclAllReduce", input, output, whole, kNcclBf16, kNcclSum, communicator, rank.stream());
  }
}

void NcclRanks::close() {
  if (!obstacle_.empty()) return;
  team_.each([&](const Rank& rank) {
    call_driver("cuCtxSetCurrent", members_[rank.index()].context);
    call_nccl("ncclCommDestroy", members_[rank.index()].communicator);
  });
}

}  // namespace shunt::cli
