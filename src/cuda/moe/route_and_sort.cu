// The routing and sorting kernels.
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/moe/route.cuh"
#include "cuda/moe/sort.cuh"

namespace shunt::cuda {
namespace {

constexpr int kMaxWarps = kWideBlock / kWarpSize;
constexpr int kMaxSharedBytes = 160 * 1024;

extern __shared__ uint32_t shared_words[];

struct SortParameters {
  SortParams params;
  int placers;
};

__global__ void __launch_bounds__(kWideBlock) route(const __grid_constant__ RouteParams params) {
  follow_previous_kernel();
  uint32_t* keys = shared_words + warp_index() * TokenRouter::shared_words(params.rule);
  for (int token = grid_warp_index(); token < params.num_tokens; token += grid_warps()) {
    TokenRouter(params, token, keys).run(/*records=*/true);
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kWideBlock) sort(const __grid_constant__ SortParameters parameters) {
  ChoiceSorter sorter(parameters.params, parameters.placers, reinterpret_cast<int32_t*>(shared_words));
  follow_previous_kernel();
  sorter.run();
}

const KernelEntry kRoute(route, kMaxSharedBytes);
const KernelEntry kSort(sort, kMaxSharedBytes);

int most_shared_words(const Device& device) {
  return std::min(kMaxSharedBytes, device.info().shared_bytes) / static_cast<int>(sizeof(uint32_t));
}

int most_routing_warps(const Device& device, const RoutingRule& rule) {
  return std::min(most_shared_words(device) / TokenRouter::shared_words(rule), kMaxWarps);
}

int expected_rounds(const SortParams& params) {
  return params.choices.num_sources() * ceil_div(params.expected_tokens * params.choices.layout.top_k, kWarpSize);
}

// A block has a placing warp for each round, as far as shared memory has room for their counts.
int choose_placers(const Device& device, const SortParams& params) {
  int placers = std::clamp(expected_rounds(params), 1, kMaxWarps);
  while (ChoiceSorter::shared_words(params, placers) > most_shared_words(device)) placers /= 2;
  return placers;
}

}  // namespace

void launch(Device& device, Stream stream, const RouteParams& params) {
  if (params.num_tokens == 0) return;
  const int budget = device.info().sm_budget;
  const int warps = std::min(ceil_div(params.num_tokens, budget), most_routing_warps(device, params.rule));
  launch_on(device, stream, kRoute,
            {.blocks = std::min(ceil_div(params.num_tokens, warps), 2 * budget),
             .threads = warps * kWarpSize,
             .shared_bytes = warps * TokenRouter::shared_words(params.rule) * sizeof(uint32_t)},
            params);
}

void launch(Device& device, Stream stream, const SortParams& params) {
  const int placers = choose_placers(device, params);
  launch_on(device, stream, kSort,
            {.blocks = std::clamp(ceil_div(expected_rounds(params), placers), 1, device.info().sm_budget),
             .threads = kWideBlock,
             .shared_bytes = ChoiceSorter::shared_words(params, placers) * sizeof(uint32_t)},
            SortParameters{params, placers});
}

}  // namespace shunt::cuda
