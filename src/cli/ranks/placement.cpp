#include "ranks/placement.h"

#include <algorithm>
#include <thread>

#include "support/errors.h"
#include "support/library.h"

namespace shunt::cli {
namespace {

// Under AUTO the library takes the CPU by itself, and so can say why.
shunt_context_desc on_cpu(const TeamOptions& options, int sharers) {
  if (options.sm_budget != 0) fail<UsageError>("--sm-budget needs the CUDA backend, and this run is on the CPU");
  const int threads = std::max(1, static_cast<int>(std::thread::hardware_concurrency()) / sharers);
  return sized<shunt_context_desc>(
      {.backend = options.backend, .cpu_threads = sharers > 1 ? threads : 0, .code_path = options.code_path});
}

// Finds up to `wanted` usable GPUs, starting at device `first`. An empty result selects the CPU. That never happens
// because a GPU has failed: if no other is usable, this throws.
std::vector<int> usable_gpus(const TeamOptions& options, int first, int wanted) {
  if (options.backend == SHUNT_BACKEND_CPU) return {};
  const int count = std::max(count_gpus(), 1);
  std::vector<int> gpus;
  std::string failure;
  for (int step = 0; step < count && std::ssize(gpus) < wanted; ++step) {
    const int device = (first + step) % count;
    const GpuTrial trial = try_gpu(device, options);
    if (trial.is_usable()) gpus.push_back(device);
    if (trial.has_failed && failure.empty()) failure = text("GPU {} cannot be used: {}", device, trial.reason);
  }
  if (gpus.empty() && !failure.empty()) fail("{}; --backend cpu runs without it", failure);
  if (gpus.empty() && options.backend == SHUNT_BACKEND_CUDA)
    fail("backend is CUDA, but {}", try_gpu(0, options).reason);
  return gpus;
}

}  // namespace

// AUTO leaves out the cards that only CUDA takes, but for any other it gives the reason alone.
GpuTrial try_gpu(int device, const TeamOptions& options) {
  auto desc = sized<shunt_context_desc>(
      {.backend = SHUNT_BACKEND_CUDA, .device = device, .cpu_threads = 1, .code_path = options.code_path});
  try {
    shunt_context* on_card = nullptr;
    const shunt_status status = shunt_context_create(&desc, &on_card);
    shunt_context_destroy(on_card);
    if (status != SHUNT_ERROR_UNSUPPORTED) {
      check(status);
      return {};
    }
    desc.backend = SHUNT_BACKEND_AUTO;
    const Context context(shunt_context_create, &desc);
    return {query<shunt_context_info>(shunt_context_get_info, context.get()).fallback_reason};
  } catch (const LibraryError& error) {
    return {error.what(), true};
  }
}

int count_gpus() {
  int32_t count = 0;
  return shunt_device_count(&count) == SHUNT_OK ? count : 0;
}

shunt_context_desc on_gpu(int device, const TeamOptions& options) {
  return sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CUDA,
                                    .device = device,
                                    .sm_budget = options.sm_budget,
                                    .code_path = options.code_path});
}

std::vector<shunt_context_desc> place_ranks(const TeamOptions& options, int count) {
  const std::vector<int> gpus = usable_gpus(options, 0, count);
  std::vector<shunt_context_desc> places;
  if (gpus.empty()) places.assign(count, on_cpu(options, count));
  if (count > std::ssize(gpus) * SHUNT_MAX_RANKS_PER_GPU && !gpus.empty()) {
    fail<UsageError>("{} ranks do not fit on {} GPU(s), at {} each; --backend cpu takes more", count, gpus.size(),
                     SHUNT_MAX_RANKS_PER_GPU);
  }
  for (int at = 0; at < std::ssize(gpus); ++at) {
    const auto sharers = static_cast<int>(share_of(count, at, static_cast<int>(gpus.size())).count);
    shunt_context_desc place = on_gpu(gpus[at], options);
    if (sharers > 1 && options.sm_budget == 0) {
      const Context whole(shunt_context_create, &place);
      // The budget is even, since a cluster takes two SMs.
      place.sm_budget = query<shunt_context_info>(shunt_context_get_info, whole.get()).sm_count / sharers / 2 * 2;
    }
    places.insert(places.end(), sharers, place);
  }
  return places;
}

shunt_context_desc place_process(const TeamOptions& options, int local_rank) {
  const std::vector<int> gpus = usable_gpus(options, local_rank, 1);
  return gpus.empty() ? on_cpu(options, 1) : on_gpu(gpus[0], options);
}

}  // namespace shunt::cli
