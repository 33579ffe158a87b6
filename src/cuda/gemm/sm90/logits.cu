// The router's product on the tensor cores. It has few columns, so a cluster of blocks divides each tile's K and adds
// the parts through distributed shared memory.
// Operands in F16 or F32 are split into planes of BF16 terms.
#include <algorithm>
#include <array>
#include <atomic>
#include <limits>

#include "cuda/code_paths.h"
#include "cuda/gemm/bf16_terms.cuh"
#include "cuda/gemm/sm90/tensor_map.h"
#include "cuda/launch.h"
#include "cuda/ptx/global.cuh"
#include "cuda/ptx/numbers.cuh"
#include "cuda/ptx/tma.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {
namespace {

constexpr int kThreads = 2 * kWarpgroupSize;
constexpr int kTileTokens = 2 * wgmma::kM;
constexpr int kStepElements = 64;  // of K, in a stage
constexpr int kPlaneRowBytes = kStepElements * bytes_of(SHUNT_DTYPE_BF16);
constexpr int kMaxStages = 8;
constexpr int kMaxParts = 8;  // of K; the largest portable cluster
constexpr int kBufferBytes = 226 * 1024;
constexpr int kSharedBytes = kBufferBytes + 2 * kMaxStages * sizeof(Barrier);

// The tokens or the matrix, in shared memory. BF16 is multiplied where TMA puts it.
struct Operand {
  shunt_dtype dtype;
  int32_t tile_rows;
  int32_t box_rows;
  int32_t stage_offset = 0;
  int32_t planes_offset = 0;

  SHUNT_HD bool is_split() const { return dtype != SHUNT_DTYPE_BF16; }
  SHUNT_HD int terms() const { return count_bf16_terms(dtype); }
  SHUNT_HD int row_bytes() const { return kStepElements * bytes_of(dtype); }
  SHUNT_HD int plane_bytes() const { return tile_rows * kPlaneRowBytes; }
  SHUNT_HD int planes_bytes() const { return is_split() ? terms() * plane_bytes() : 0; }
};

struct Tiling {
  Operand tokens;
  Operand matrix;
  int32_t stage_bytes = 0;
  int32_t stages = 0;
  int32_t expert_tiles = 0;
  int32_t tiles = 0;
  int32_t steps = 0;
  int32_t parts = 1;

  Tiling(const LogitsParams& params, int tile_experts)
      : tokens{params.input.dtype, kTileTokens, std::min(kTileTokens, params.num_tokens)},
        matrix{params.matrix.dtype, tile_experts, std::min(tile_experts, params.num_experts)},
        expert_tiles(ceil_div(params.num_experts, tile_experts)),
        tiles(expert_tiles * ceil_div(params.num_tokens, kTileTokens)),
        steps(ceil_div(params.hidden, kStepElements)) {
    matrix.stage_offset = tokens.tile_rows * tokens.row_bytes();
    stage_bytes = matrix.stage_offset + matrix.tile_rows * matrix.row_bytes();
    matrix.planes_offset = kBufferBytes - matrix.planes_bytes();
    tokens.planes_offset = matrix.planes_offset - tokens.planes_bytes();
    stages = std::min(tokens.planes_offset / stage_bytes, kMaxStages);
  }

  SHUNT_HD int loaded_bytes() const {
    return tokens.box_rows * tokens.row_bytes() + matrix.box_rows * matrix.row_bytes();
  }
};

struct Parameters {
  CUtensorMap tokens_map;
  CUtensorMap matrix_map;
  LogitsParams logits;
  Tiling tiling;
};

SHUNT_DEVICE std::byte* buffer() {
  extern __shared__ __align__(1024) std::byte logits_shared[];
  return logits_shared;
}

SHUNT_DEVICE Barrier& full(int slot) { return reinterpret_cast<Barrier*>(buffer() + kBufferBytes)[slot]; }
SHUNT_DEVICE Barrier& empty(int slot) { return full(kMaxStages + slot); }

// The planes are swizzled as TMA would have them.
SHUNT_DEVICE void split(const Operand& operand, const std::byte* stage) {
  constexpr int kRowItems = kStepElements / kItemElements;
#pragma unroll 2
  for (int index = thread_index(); index < operand.box_rows * kRowItems; index += kThreads) {
    const int row = index / kRowItems;
    Item rest = load_item(stage + operand.stage_offset, index, operand.dtype);
    std::byte* plane = buffer() + operand.planes_offset + (index ^ row % 8) * kVectorBytes;
#pragma unroll
    for (int term = 0; term < kMostBf16Terms; ++term, plane += operand.plane_bytes()) {
      if (term == operand.terms()) break;
      *reinterpret_cast<uint4*>(plane) = take_bf16_term(rest);
    }
  }
}

// A warpgroup has 64 tokens by kHalves times kN experts.
template <int kN, int kHalves>
class TileProduct {
 public:
  static constexpr int kColumns = kN * kHalves;
  static constexpr int kRowFloats = kColumns + 8;  // the padding spreads a warp's rows over the banks

  // The tensor cores truncate as they add. So each stage is summed alone, smallest terms first, and then added in F32.
  template <bool kSplits>
  SHUNT_DEVICE void add_stage(const Tiling& tiling, const std::byte* stage) {
    const auto plane = [&](const Operand& operand, int term) {
      return shared_address(operand.is_split() ? buffer() + operand.planes_offset + term * operand.plane_bytes()
                                               : stage + operand.stage_offset);
    };
    const int own_rows = warp_index() / 4 * wgmma::kM * kPlaneRowBytes;
    const auto multiply = [&](SharedAddress tokens_plane, SharedAddress matrix_plane, bool has_sums) {
      const wgmma::Operand tokens(tokens_plane + own_rows);
      const wgmma::Operand matrix(matrix_plane);
      wgmma::begin();
#pragma unroll
      for (int offset = 0; offset < kPlaneRowBytes; offset += wgmma::kStepBytes) {
        wgmma::issue<typename wgmma::Instructions<kN>::Bf16>(partial_, has_sums || offset > 0,
                                                             tokens.descriptor(offset), matrix.descriptor(offset));
      }
      wgmma::commit();
    };
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int offset = half * kN * kPlaneRowBytes;
      wgmma::pin<kN / 2>(partial_);
      if constexpr (kSplits) {
        bool has_sums = false;
#pragma unroll 1
        for (int a = tiling.tokens.terms() - 1; a >= 0; --a) {
#pragma unroll 1
          for (int b = last_partner(tiling.matrix.dtype, a); b >= 0; --b, has_sums = true) {
            multiply(plane(tiling.tokens, a), plane(tiling.matrix, b) + offset, has_sums);
          }
        }
      } else {
        multiply(shared_address(stage), shared_address(stage) + tiling.matrix.stage_offset + offset, false);
      }
      wgmma::wait<0>();
      wgmma::pin<kN / 2>(partial_);
#pragma unroll
      for (int i = 0; i < kN / 2; ++i) sums_[half][i] += partial_[i];
    }
  }

  // As rows of kRowFloats, over the stages.
  SHUNT_DEVICE void store() const {
    float* first = reinterpret_cast<float*>(buffer()) + (warp_index() * 16 + lane_index() / 4) * kRowFloats;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
#pragma unroll
      for (int i = 0; i < kN / 2; i += 2) {
        float* place = first + i / 2 % 2 * 8 * kRowFloats + half * kN + i / 4 * 8 + lane_index() % 4 * 2;
        *reinterpret_cast<float2*>(place) = {sums_[half][i], sums_[half][i + 1]};
      }
    }
  }

 private:
  float sums_[kHalves][kN / 2] = {};
  float partial_[kN / 2] = {};
};

// Each block of the cluster adds up some rows of all parts, in order.
template <class Product>
SHUNT_DEVICE void write_logits(const LogitsParams& params, int parts, int first_token, int first_expert) {
  constexpr int kRowVectors = Product::kColumns / 4;
  const int rows = smaller(params.num_tokens - first_token, kTileTokens);
  const int column = thread_index() % kRowVectors * 4;
  const int columns = params.num_experts - first_expert - column;
  if (columns <= 0) return;
  float bias[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    bias[i] = params.bias != nullptr && i < columns ? params.bias[first_expert + column + i] : 0.0F;
#pragma unroll 2
  for (int row = thread_index() / kRowVectors * parts + block_in_cluster(); row < rows;
       row += kThreads / kRowVectors * parts) {
    float* own = reinterpret_cast<float*>(buffer()) + row * Product::kRowFloats + column;
    float4 terms[kMaxParts];
#pragma unroll
    for (int part = 0; part < kMaxParts; ++part) {
      terms[part] = part < parts ? *static_cast<const float4*>(__cluster_map_shared_rank(own, part)) : float4{};
    }
    float sums[4] = {};
#pragma unroll
    for (const float4& term : terms) {
      sums[0] += term.x;
      sums[1] += term.y;
      sums[2] += term.z;
      sums[3] += term.w;
    }
    float* logits = reinterpret_cast<float*>(params.logits.row(first_token + row)) + first_expert + column;
    if (params.num_experts % 4 == 0) {
      *reinterpret_cast<float4*>(logits) = {sums[0] + bias[0], sums[1] + bias[1], sums[2] + bias[2], sums[3] + bias[3]};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i < columns) logits[i] = sums[i] + bias[i];
      }
    }
  }
}

// L2 is coherent, so this may come before the previous kernel has ended, even if that kernel writes the matrix.
SHUNT_DEVICE void prefetch_matrix(const LogitsParams& params) {
  if (lane_index() != 0) return;
#pragma unroll 1
  for (int expert = thread_index() / kWarpSize * grid_blocks() + block_index(); expert < params.num_experts;
       expert += grid_warps()) {
    prefetch_range(params.matrix.row(expert), params.hidden * bytes_of(params.matrix.dtype));
  }
}

template <int kN, int kHalves>
__global__ void __launch_bounds__(kThreads, 1) router_logits(const __grid_constant__ Parameters parameters) {
  using Product = TileProduct<kN, kHalves>;
  const Tiling& tiling = parameters.tiling;
  if (thread_index() < tiling.stages) {
    full(thread_index()).init(1);
    empty(thread_index()).init(kThreads);
  }
  if (thread_index() < kWarpSize) {
    Barrier::publish_inits();
  } else if (thread_index() == kWarpSize) {
    prefetch_map(parameters.tokens_map);
    prefetch_map(parameters.matrix_map);
  }
  prefetch_matrix(parameters.logits);
  __syncthreads();
  follow_previous_kernel();

  const int first_step = tiling.steps * block_in_cluster() / tiling.parts;
  const int end_step = tiling.steps * (block_in_cluster() + 1) / tiling.parts;
  RingCursor loading;
  RingCursor reading;
#pragma unroll 1
  for (int tile = block_index() / tiling.parts; tile < tiling.tiles; tile += grid_blocks() / tiling.parts) {
    const int first_token = tile / tiling.expert_tiles * kTileTokens;
    const int first_expert = tile % tiling.expert_tiles * Product::kColumns;
    const auto load = [&](int step) {
      if (step >= end_step || warp_index() != 0) return;
      const SharedAddress stage = shared_address(buffer()) + loading.slot * tiling.stage_bytes;
      Barrier& landed = full(loading.slot);
      empty(loading.slot).wait(loading.empty_parity());
      if (elect_one()) {
        landed.arrive_expecting(tiling.loaded_bytes());
        load_box(stage, parameters.tokens_map, step * tiling.tokens.row_bytes(), first_token, landed);
        load_box(stage + tiling.matrix.stage_offset, parameters.matrix_map, step * tiling.matrix.row_bytes(),
                 first_expert, landed);
      }
      __syncwarp();
      loading.advance(tiling.stages);
    };
#pragma unroll 1
    for (int step = first_step; step < first_step + tiling.stages; ++step) load(step);

    Product product;
    const bool has_tokens = first_token + warp_index() / 4 * wgmma::kM < parameters.logits.num_tokens;
    const auto run_steps = [&]<bool kSplits> {
#pragma unroll 1
      for (int step = first_step; step < end_step; ++step, reading.advance(tiling.stages)) {
        const std::byte* stage = buffer() + reading.slot * tiling.stage_bytes;
        full(reading.slot).wait(reading.full_parity());
        if constexpr (kSplits) {
          __syncthreads();  // the last step's planes have been read
          if (tiling.tokens.is_split()) split(tiling.tokens, stage);
          if (tiling.matrix.is_split()) split(tiling.matrix, stage);
          fence_shared_for_tma();
          __syncthreads();
        }
        if (has_tokens) product.template add_stage<kSplits>(tiling, stage);
        empty(reading.slot).arrive();
        // Refilling a step late lets the warpgroups drift apart, so that one multiplies while the other adds.
        constexpr int kLag = kSplits ? 0 : 1;
        if (step - kLag >= first_step) load(step - kLag + tiling.stages);
      }
    };
    if (tiling.tokens.is_split() || tiling.matrix.is_split()) {
      run_steps.template operator()<true>();
    } else {
      run_steps.template operator()<false>();
    }
    __syncthreads();
    if (has_tokens) product.store();
    sync_cluster();
    write_logits<Product>(parameters.logits, tiling.parts, first_token, first_expert);
    fence_shared_for_tma();
    sync_cluster();  // the other blocks have read this one's part
  }
}

struct Variant {
  int tile_experts;
  KernelEntry kernel;
};

const Variant kVariants[] = {{32, KernelEntry(router_logits<32, 1>, kSharedBytes, Architecture::kSm90)},
                             {64, KernelEntry(router_logits<64, 1>, kSharedBytes, Architecture::kSm90)},
                             {128, KernelEntry(router_logits<128, 1>, kSharedBytes, Architecture::kSm90)},
                             {256, KernelEntry(router_logits<128, 2>, kSharedBytes, Architecture::kSm90)}};

// A cluster lies within one GPC, and GPCs differ in size, so large clusters leave SMs over.
int count_clusters(const shunt_context_info& device, int parts) {
  constexpr int kKnownDevices = 64;
  static std::array<std::array<std::atomic<int>, kMaxParts>, kKnownDevices> known{};
  if (parts <= 2) return device.sm_budget / parts;
  if (device.sm_budget < device.sm_count || device.device >= kKnownDevices) return 0;  // other ranks may hold any SM
  std::atomic<int>& count = known[device.device][parts - 1];
  if (count == 0) {
    count =
        count_resident_clusters(device.device, kVariants[0].kernel,
                                {.blocks = parts, .threads = kThreads, .shared_bytes = kSharedBytes, .cluster = parts});
  }
  return count;
}

// In cycles. It only ranks the choices, so it need not be exact.
double estimate_cycles(const Tiling& tiling, int clusters) {
  constexpr double kSmBytes = 56;    // that one SM loads in a cycle
  constexpr double kL2Bytes = 3500;  // and all together
  const int blocks = std::min(clusters, tiling.tiles) * tiling.parts;
  const int products = std::min(tiling.tokens.terms() * tiling.matrix.terms(), 6);
  const double math = 200 + 4.0 * products * std::max(tiling.matrix.tile_rows, 48) +
                      (tiling.tokens.planes_bytes() + tiling.matrix.planes_bytes()) / 64.0;
  const double step = std::max(math, tiling.loaded_bytes() / std::min(kSmBytes, kL2Bytes / blocks));
  const double epilogue = 2500 + tiling.tokens.box_rows * tiling.matrix.box_rows / 4.0;
  return ceil_div(tiling.tiles, clusters) * (ceil_div(tiling.steps, tiling.parts) * step + epilogue);
}

CUtensorMap map_operand(const Matrix& matrix, int32_t rows, int32_t width, const Operand& operand) {
  return encode_map<2>(CU_TENSOR_MAP_DATA_TYPE_UINT8, matrix.data, {int64_t{width} * bytes_of(matrix.dtype), rows},
                       {matrix.stride_bytes}, {operand.row_bytes(), operand.box_rows},
                       operand.is_split() ? CU_TENSOR_MAP_SWIZZLE_NONE : CU_TENSOR_MAP_SWIZZLE_128B);
}

}  // namespace

void launch(Device& device, Stream stream, const LogitsParams& params) {
  const shunt_context_info& info = device.info();
  // A logit's bits depend on the parts of K, and on nothing else that is chosen here.
  const int fixed_parts = std::min({2, info.sm_budget, ceil_div(params.hidden, kStepElements)});
  const Variant* best = kVariants;
  Tiling best_tiling(params, best->tile_experts);
  double best_cycles = std::numeric_limits<double>::infinity();
  for (const Variant& variant : kVariants) {
    Tiling tiling(params, variant.tile_experts);
    if (tiling.stages < 2) continue;
    for (; tiling.parts <= std::min(kMaxParts, tiling.steps); ++tiling.parts) {
      const int clusters = count_clusters(info, tiling.parts);
      if (clusters == 0 || (params.is_batch_invariant && tiling.parts != fixed_parts)) continue;
      const double cycles = estimate_cycles(tiling, clusters);
      if (cycles >= best_cycles) continue;
      best = &variant;
      best_tiling = tiling;
      best_cycles = cycles;
    }
  }
  const CurrentDevice current(info.device);  // the driver encodes only with a current context
  const Parameters parameters{map_operand(params.input, params.num_tokens, params.hidden, best_tiling.tokens),
                              map_operand(params.matrix, params.num_experts, params.hidden, best_tiling.matrix), params,
                              best_tiling};
  launch_on(device, stream, best->kernel,
            {.blocks = std::min(best_tiling.tiles, count_clusters(info, best_tiling.parts)) * best_tiling.parts,
             .threads = kThreads,
             .shared_bytes = kSharedBytes,
             .cluster = best_tiling.parts},
            parameters);
}

}  // namespace shunt::cuda::sm90
