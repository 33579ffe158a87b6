// The routing and sorting kernels.
#include "cuda/kernels/launch.h"
#include "cuda/kernels/route.cuh"
#include "cuda/kernels/sort.cuh"
#include "cuda/stages.h"

namespace shunt::cuda {
namespace {

constexpr int kMaxWarps = kWideBlock / kWarpSize;
constexpr int kMaxSharedWords = 40 * 1024;
constexpr int kMaxSharedBytes = kMaxSharedWords * sizeof(uint32_t);

extern __shared__ uint32_t shared_words[];

struct SortParameters {
  SortStage stage;
  int placers;
};

__global__ void __launch_bounds__(kWideBlock) route(const __grid_constant__ RouteStage stage) {
  follow_previous_kernel();
  uint32_t* keys = shared_words + warp_index() * TokenRouter::shared_words(stage.rule);
  for (int token = grid_warp_index(); token < stage.num_tokens; token += grid_warps()) {
    TokenRouter(stage, token, keys).run(/*records=*/true);
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kWideBlock) sort(const __grid_constant__ SortParameters parameters) {
  follow_previous_kernel();
  ChoiceSorter(parameters.stage, parameters.placers, reinterpret_cast<int32_t*>(shared_words)).run();
}

const KernelEntry kRoute(route, kMaxSharedBytes);
const KernelEntry kSort(sort, kMaxSharedBytes);

int most_routing_warps(const RoutingRule& rule) {
  return std::min(kMaxSharedWords / TokenRouter::shared_words(rule), kMaxWarps);
}

int expected_rounds(const SortStage& stage) {
  return stage.choices.num_sources() * ceil_div(stage.expected_tokens * stage.choices.layout.top_k, kWarpSize);
}

// As many as there are rounds, and as shared memory holds counts for.
int choose_placers(const SortStage& stage) {
  int placers = std::clamp(expected_rounds(stage), 1, kMaxWarps);
  while (ChoiceSorter::shared_words(stage, placers) > kMaxSharedWords) placers /= 2;
  return placers;
}

}  // namespace

void launch(Device& device, Stream stream, const RouteStage& stage) {
  if (stage.num_tokens == 0) return;
  const int budget = device.info().sm_budget;
  const int warps = std::min(ceil_div(stage.num_tokens, budget), most_routing_warps(stage.rule));
  launch_on(device, stream, kRoute,
            {.blocks = std::min(ceil_div(stage.num_tokens, warps), 2 * budget),
             .threads = warps * kWarpSize,
             .shared_bytes = warps * TokenRouter::shared_words(stage.rule) * sizeof(uint32_t)},
            stage);
}

void launch(Device& device, Stream stream, const SortStage& stage) {
  const int placers = choose_placers(stage);
  launch_on(device, stream, kSort,
            {.blocks = std::clamp(ceil_div(expected_rounds(stage), placers), 1, device.info().sm_budget),
             .threads = kWideBlock,
             .shared_bytes = ChoiceSorter::shared_words(stage, placers) * sizeof(uint32_t)},
            SortParameters{stage, placers});
}

}  // namespace shunt::cuda
