// Routes, sorts and encodes a decoding batch in one kernel. Every block routes and sorts all of it, which is quicker
// than handing the result on. Meanwhile block t encodes token t. One more block writes the tables.
#include <climits>

#include "core/formats/per_format.h"
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/moe/encode.cuh"
#include "cuda/moe/route.cuh"

namespace shunt::cuda {
namespace {

constexpr int kMaxChoices = SmallDispatchParams::kMaxChoices;

// With so few choices, a choice's row is simply the number of those that sort before it.
struct ChoiceKeys {
  static constexpr int32_t kElsewhere = INT_MAX;

  alignas(kVectorBytes) int32_t keys[kMaxChoices];

  SHUNT_DEVICE static int32_t key(int slot, int choice) { return slot >= 0 ? slot * kMaxChoices + choice : kElsewhere; }

  SHUNT_DEVICE int32_t count_below(int32_t key, int choices) const {
    int32_t count = 0;
#pragma unroll 4
    for (int i = 0; i < ceil_div(choices, 4); ++i) {
      const int4 four = reinterpret_cast<const int4*>(keys)[i];
      count += (four.x < key) + (four.y < key) + (four.z < key) + (four.w < key);
    }
    return count;
  }

  SHUNT_DEVICE int32_t row(int choice, int choices) const {
    return keys[choice] != kElsewhere ? count_below(keys[choice], choices) : -1;
  }
};

template <shunt_format kFormat>
__global__ void __launch_bounds__(kWideBlock) small_dispatch(const __grid_constant__ SmallDispatchParams params) {
  extern __shared__ __align__(kVectorBytes) uint32_t router_words[];
  __shared__ ChoiceKeys sorted;
  const EncodeParams& encode = params.encode;
  const int top_k = encode.top_k;
  const int choices = encode.num_tokens * top_k;
  const int token = block_index();
  const bool records = token == encode.num_tokens;
  if (thread_index() >= choices && thread_index() < kMaxChoices) sorted.keys[thread_index()] = ChoiceKeys::kElsewhere;
  follow_previous_kernel();

  if (token < params.clear.num_rows) {
    auto* sums = reinterpret_cast<uint4*>(params.clear.rows.row(token));
#pragma unroll 1
    for (int vector = thread_index(); vector < params.clear.row_vectors(); vector += block_threads()) sums[vector] = {};
  }

  // A warp encodes 32 items at a time. Routing warps take the last, and so have any only if the block is full.
  const int n_items = records ? 0 : encode.roles.n_items();
  const float tensor_scale = encode.rows.tensor_scale != nullptr ? *encode.rows.tensor_scale : 1.0F;
  const auto encode_from = [&](int first) {
    return EncodedItems<kFormat, 1>(encode.input, token, first + lane_index(), 0, n_items, tensor_scale);
  };
  const int warp = warp_index();
  int first = (warp - encode.num_tokens + (warp < encode.num_tokens ? block_warps() : 0)) * kWarpSize;
  EncodedItems<kFormat, 1> items;
  if (first < n_items) items = encode_from(first);
  if (warp < encode.num_tokens) {
    uint32_t* words = router_words + warp * TokenRouter::shared_words(params.route.rule);
    const int32_t route = TokenRouter(params.route, warp, words).run(records);
    const int choice = warp * top_k + lane_index();
    if (lane_index() < top_k) sorted.keys[choice] = ChoiceKeys::key(params.sort.local_slot(route), choice);
  }
  __syncthreads();

  if (records) {
    for (int slot = thread_index(); slot <= params.sort.local_slots(); slot += block_threads()) {
      params.sort.offsets[slot] = sorted.count_below(ChoiceKeys::key(slot, 0), choices);
    }
    params.sort.clear_gemm_signals(thread_index());
    const int choice = thread_index();
    if (choice < choices) params.sort.record(0, choice / top_k, choice % top_k, sorted.row(choice, choices));
    return;
  }
  if (first >= n_items) return;
  const Target mine =
      Target::of(encode.rows, lane_index() < top_k ? sorted.row(token * top_k + lane_index(), choices) : -1);
  while (true) {
    items.store_if_wanted(encode.tokens, token);
    for_each_target(mine, [&](const Target& target) { items.store(target, encode.rows.scale_block_bytes); });
    first += block_threads();
    if (first >= n_items) return;
    items = encode_from(first);
  }
}

constexpr RoutingRule kLargestRule{.num_experts = SmallDispatchParams::kMaxExperts,
                                   .num_groups = SmallDispatchParams::kMaxGroups};
constexpr int kMaxSharedBytes =
    SmallDispatchParams::kMaxTokens * TokenRouter::shared_words(kLargestRule) * sizeof(uint32_t);
static_assert(kMaxSharedBytes + sizeof(ChoiceKeys) <= kLeastSharedBytes);

const PerActivationFormat<KernelEntry> kSmallDispatch([]<shunt_format kFormat>(FormatConstant<kFormat>) {
  return KernelEntry(small_dispatch<kFormat>, kMaxSharedBytes);
});

}  // namespace

void launch(Device& device, Stream stream, const SmallDispatchParams& params) {
  // As far as a block holds them: a warp for each token and each 32 items, a thread for each choice, and a spare warp
  // to let the next kernel start.
  const int tokens = params.route.num_tokens;
  const int warps = std::clamp(tokens + ceil_div(params.encode.roles.n_items(), kWarpSize) + 1,
                               kMaxChoices / kWarpSize + 1, kWideBlock / kWarpSize);
  launch_on(device, stream, kSmallDispatch[params.encode.rows.format],
            {.blocks = tokens + 1,
             .threads = warps * kWarpSize,
             .shared_bytes = tokens * TokenRouter::shared_words(params.route.rule) * sizeof(uint32_t)},
            params);
}

}  // namespace shunt::cuda
