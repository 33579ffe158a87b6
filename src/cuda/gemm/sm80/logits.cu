// The router's product by mma.sync. It has few columns, so a block's warps divide each tile's K, and read their
// operands straight into registers. They do so alike in tiles of any size, so a logit's bits never depend on the batch.
#include "cuda/code_paths.h"
#include "cuda/gemm/bf16_terms.cuh"
#include "cuda/launch.h"

namespace shunt::cuda::sm80 {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMmaExperts = 16;
constexpr int kMmaTokens = 8;

// A tile is kSide by kSide mmas.
SHUNT_HD int64_t count_tiles(const LogitsParams& params, int side) {
  return int64_t{ceil_div(params.num_experts, side * kMmaExperts)} * ceil_div(params.num_tokens, side * kMmaTokens);
}

// A quad takes four items of its rows in each step. Rows past the last repeat it, and their sums are dropped.
template <shunt_dtype kInput, shunt_dtype kMatrix, int kSide>
SHUNT_DEVICE void multiply(const LogitsParams& params, int first_expert, int first_token,
                           float4 (&sums)[kSide][kSide]) {
  constexpr int kInFlight = (kInput == SHUNT_DTYPE_BF16 && kMatrix == SHUNT_DTYPE_BF16 ? 8 : 4) / kSide;
  constexpr int kStride = 4 * kWarps;
  const int n_items = params.hidden / kItemElements;
  const std::byte* tokens[kSide];
  const std::byte* experts[2 * kSide];
#pragma unroll
  for (int i = 0; i < 2 * kSide; ++i) {
    if (i < kSide) tokens[i] = params.input.row(smaller(first_token + 8 * i + lane_index() / 4, params.num_tokens - 1));
    experts[i] = params.matrix.row(smaller(first_expert + 8 * i + lane_index() / 4, params.num_experts - 1));
  }
#pragma unroll 1
  for (int first = 4 * warp_index(); first < n_items; first += kInFlight * kStride) {
    StoredItem<kInput> inputs[kInFlight][kSide] = {};
    StoredItem<kMatrix> weights[kInFlight][2 * kSide] = {};
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
      const int item = first + step * kStride + lane_index() % 4;
      if (item >= n_items) continue;
#pragma unroll
      for (int i = 0; i < 2 * kSide; ++i) {
        if (i < kSide) inputs[step][i] = StoredItem<kInput>::load(tokens[i], item);
        weights[step][i] = StoredItem<kMatrix>::load(experts[i], item);
      }
    }
#pragma unroll
    for (int step = 0; step < kInFlight; ++step) {
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i) {
        const StoredItem<kMatrix>* rows = weights[step] + i / kSide * 2;
        add_term_products(sums[i / kSide][i % kSide], Bf16Terms(inputs[step][i % kSide]), Bf16Terms(rows[0]),
                          Bf16Terms(rows[1]));
      }
    }
  }
}

template <int kSide>
__global__ void __launch_bounds__(kThreads, 1) router_logits(const __grid_constant__ LogitsParams params) {
  constexpr int kSums = kSide * kSide * kMmaExperts * kMmaTokens;
  extern __shared__ float4 partials[];  // [warp, mma, lane]
  const int expert_tiles = ceil_div(params.num_experts, kSide * kMmaExperts);
#pragma unroll 1
  for (int64_t tile = block_index(); tile < count_tiles(params, kSide); tile += grid_blocks()) {
    const auto first_expert = static_cast<int>(tile % expert_tiles) * kSide * kMmaExperts;
    const auto first_token = static_cast<int>(tile / expert_tiles) * kSide * kMmaTokens;
    float4 sums[kSide][kSide] = {};
    if constexpr (kSide == 2) {
      with_dtype(params.input.dtype, [&]<shunt_dtype kInput> {
        with_dtype(params.matrix.dtype,
                   [&]<shunt_dtype kMatrix> { multiply<kInput, kMatrix>(params, first_expert, first_token, sums); });
      });
    } else {
      multiply<SHUNT_DTYPE_BF16, SHUNT_DTYPE_BF16>(params, first_expert, first_token, sums);
    }
#pragma unroll
    for (int i = 0; i < kSide * kSide; ++i) {
      partials[(warp_index() * kSide * kSide + i) * kWarpSize + lane_index()] = sums[i / kSide][i % kSide];
    }
    __syncthreads();
#pragma unroll 1
    for (int index = thread_index(); index < kSums; index += kThreads) {
      const int mma = index / (kMmaExperts * kMmaTokens);
      const int expert = first_expert + mma / kSide * kMmaExperts + index / 16 % 8 + index / 2 % 2 * 8;
      const int token = first_token + mma % kSide * kMmaTokens + index / 4 % 4 * 2 + index % 2;
      if (expert >= params.num_experts || token >= params.num_tokens) continue;
      float sum = 0.0F;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += reinterpret_cast<const float*>(partials)[warp * kSums + index];
      reinterpret_cast<float*>(params.logits.row(token))[expert] =
          sum + (params.bias != nullptr ? params.bias[expert] : 0.0F);
    }
    __syncthreads();
  }
}

constexpr int partials_bytes(int side) { return side * side * kThreads * static_cast<int>(sizeof(float4)); }

const KernelEntry kSmall(router_logits<1>, partials_bytes(1), Architecture::kSm80);
const KernelEntry kMedium(router_logits<2>, partials_bytes(2), Architecture::kSm80);
const KernelEntry kLarge(router_logits<4>, partials_bytes(4), Architecture::kSm80);

// Larger tiles load less, as long as they keep most SMs busy. Only the medium one splits other dtypes into terms.
int choose_side(const LogitsParams& params, int sms) {
  if (params.input.dtype != SHUNT_DTYPE_BF16 || params.matrix.dtype != SHUNT_DTYPE_BF16) return 2;
  int side = 4;
  while (side > 1 && 3 * count_tiles(params, side) < sms) side /= 2;
  return side;
}

}  // namespace

void launch(Device& device, Stream stream, const LogitsParams& params) {
  const int sms = device.info().sm_budget;
  const int side = choose_side(params, sms);
  launch_on(device, stream, side == 1 ? kSmall : (side == 2 ? kMedium : kLarge),
            {.blocks = static_cast<int>(std::min<int64_t>(count_tiles(params, side), sms)),
             .threads = kThreads,
             .shared_bytes = static_cast<size_t>(partials_bytes(side))},
            params);
}

}  // namespace shunt::cuda::sm80
