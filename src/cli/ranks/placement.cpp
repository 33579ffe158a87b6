#include "ranks/placement.h"

#include <algorithm>
#include <thread>

#include "support/errors.h"
#include "support/library.h"

namespace shunt::cli {
namespace {

shunt_context_desc on_gpu(int device, int sm_budget = 0) {
  return sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CUDA, .device = device, .sm_budget = sm_budget});
}

shunt_context_desc on_cpu(const TeamOptions& options, int sharers) {
  if (options.sm_budget != 0) fail<UsageError>("--sm-budget needs the CUDA backend, and this run is on the CPU");
  const int threads = std::max(1, static_cast<int>(std::thread::hardware_concurrency()) / sharers);
  return sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CPU, .cpu_threads = sharers > 1 ? threads : 0});
}

// Up to `wanted` of them, looking from device `first` on. None means the CPU, which never stands in for a GPU that
// merely fails.
std::vector<int> hopper_gpus(shunt_backend backend, int first, int wanted) {
  if (backend == SHUNT_BACKEND_CPU) return {};
  int32_t count = 0;
  check(shunt_device_count(&count));
  std::vector<int> gpus;
  std::string failure;
  for (int step = 0; step < count && std::ssize(gpus) < wanted; ++step) {
    const int device = (first + step) % count;
    const CudaTrial trial = try_cuda(device);
    if (trial.status == SHUNT_OK) gpus.push_back(device);
    if (trial.has_failed() && failure.empty()) failure = text("GPU {} cannot be used: {}", device, trial.message);
  }
  if (gpus.empty() && !failure.empty()) fail("{}; --backend cpu runs without it", failure);
  if (gpus.empty() && backend == SHUNT_BACKEND_CUDA) fail("{}", try_cuda(0).message);
  return gpus;
}

}  // namespace

CudaTrial try_cuda(int device) {
  const shunt_context_desc desc = on_gpu(device);
  shunt_context* context = nullptr;
  if (const shunt_status status = shunt_context_create(&desc, &context); status != SHUNT_OK)
    return {status, shunt_last_error()};
  shunt_context_destroy(context);
  return {};
}

std::vector<shunt_context_desc> place_ranks(const TeamOptions& options, int count) {
  const std::vector<int> gpus = hopper_gpus(options.backend, 0, count);
  std::vector<shunt_context_desc> places;
  if (gpus.empty()) places.assign(count, on_cpu(options, count));
  if (count > std::ssize(gpus) * SHUNT_MAX_RANKS_PER_GPU && !gpus.empty()) {
    fail<UsageError>("{} ranks do not fit on {} GPU(s), at {} each; --backend cpu takes more", count, gpus.size(),
                     SHUNT_MAX_RANKS_PER_GPU);
  }
  for (int at = 0; at < std::ssize(gpus); ++at) {
    const auto sharers = static_cast<int>(share_of(count, at, static_cast<int>(gpus.size())).count);
    shunt_context_desc place = on_gpu(gpus[at], options.sm_budget);
    if (sharers > 1 && options.sm_budget == 0) {
      const Context whole(shunt_context_create, &place);
      // Even, since a cluster takes two SMs.
      place.sm_budget = query<shunt_context_info>(shunt_context_get_info, whole.get()).sm_count / sharers / 2 * 2;
    }
    places.insert(places.end(), sharers, place);
  }
  return places;
}

shunt_context_desc place_process(const TeamOptions& options, int local_rank) {
  const std::vector<int> gpus = hopper_gpus(options.backend, local_rank, 1);
  return gpus.empty() ? on_cpu(options, 1) : on_gpu(gpus[0], options.sm_budget);
}

}  // namespace shunt::cli
