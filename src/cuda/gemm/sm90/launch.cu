// Launches Hopper's grouped GEMM. The host encodes its tensor maps, except in the general layout, where a kernel does.
#include <array>
#include <cuda/ptx>

#include "core/formats/per_format.h"
#include "cuda/code_paths.h"
#include "cuda/gemm/kernel_format.h"
#include "cuda/gemm/sm90/block.cuh"
#include "cuda/gemm/sm90/kernels.h"
#include "cuda/gemm/sm90/tensor_map.h"
#include "cuda/launch.h"

namespace shunt::cuda::sm90 {
namespace {

// A is mapped as bytes, whatever its format.
CUtensorMap map_tokens(const EncodedRows& a, int32_t rows, int32_t k, const Ring& ring) {
  return encode_map<2>(CU_TENSOR_MAP_DATA_TYPE_UINT8, a.data, {a.format.code_bytes(k), rows}, {a.stride_bytes},
                       {kSwizzleBytes, ring.a_box_rows()});
}

// Packing has done the swizzle's work.
CUtensorMap map_weights(const Weights& b, int32_t experts, int32_t n, int32_t k, const Ring& ring) {
  const int band = b.format.band_rows();
  const bool is_narrow = band * ring.b_row_bytes() < kSwizzleBytes;
  const CUtensorMapSwizzle swizzle = is_narrow ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  return encode_map<3>(ring.b_element_bytes() == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT32,
                       b.data, {ring.b_map_width(k), n / band, experts}, {band * b.row_stride, b.expert_stride},
                       {ring.b_box_width(), kHalfN / band, 1},
                       b.format.is_packed() ? CU_TENSOR_MAP_SWIZZLE_NONE : swizzle);
}

CUtensorMap map_output(const Matrix& c, int64_t rows, int32_t n) {
  constexpr std::array kTypes = {CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
                                 CU_TENSOR_MAP_DATA_TYPE_FLOAT32};
  const Staging staging{bytes_of(c.dtype)};
  return encode_map<2>(kTypes[c.dtype], c.data, {n, rows}, {c.stride_bytes}, {staging.stage_n(), staging.tma_bm()});
}

template <int kDim>
SHUNT_DEVICE void set_extent(CUtensorMap& map, int64_t extent) {
  ::cuda::ptx::tensormap_replace_global_dim(::cuda::ptx::space_global, &map, ::cuda::ptx::n32_t<kDim>{},
                                            static_cast<uint32_t>(extent));
}

template <int kDim>
SHUNT_DEVICE void set_outer_dimension(CUtensorMap& map, int64_t extent, int64_t stride_bytes) {
  set_extent<kDim>(map, extent);
  ::cuda::ptx::tensormap_replace_global_stride(::cuda::ptx::space_global, &map, ::cuda::ptx::n32_t<kDim - 1>{},
                                               static_cast<uint64_t>(stride_bytes));
}

// A thread for each group checks its operands, and patches them into copies of the parameters' maps.
__global__ void prepare_general_groups(const __grid_constant__ Parameters parameters) {
  follow_previous_kernel();
  const GemmParams& gemm = parameters.gemm;
  const int group = block_index() * block_threads() + thread_index();
  if (group >= gemm.groups.num_groups) return;
  const Problem problem = gemm.groups[group];
  if (problem.m == 0 || problem.n == 0) return;
  const GeneralGroup operands = general_group(gemm, group, problem);
  PreparedGroup& prepared = reinterpret_cast<PreparedGroup*>(gemm.group_records)[group];
  prepared.a_map = parameters.maps[0].a;
  prepared.b_map = parameters.maps[0].b[0];
  prepared.operands = operands;
  if (!operands.valid || problem.k == 0) return;

  const int64_t batches = problem.l / gemm.groups.split_k;
  ::cuda::ptx::tensormap_replace_global_address(::cuda::ptx::space_global, &prepared.a_map, operands.a.data);
  set_extent<0>(prepared.a_map, operands.a.format.code_bytes(problem.k));
  set_outer_dimension<1>(prepared.a_map, batches * problem.m, operands.a.stride_bytes);
  ::cuda::ptx::tensormap_replace_global_address(::cuda::ptx::space_global, &prepared.b_map, operands.b.data);
  const int band = operands.b.format.band_rows();
  set_extent<0>(prepared.b_map, Ring{operands.b.format}.b_map_width(problem.k));
  set_outer_dimension<1>(prepared.b_map, problem.n / band, band * operands.b.row_stride);
  set_outer_dimension<2>(prepared.b_map, batches, operands.b.expert_stride);
  // Pairs with acquire_map in the loader warps.
  ::cuda::ptx::fence_proxy_tensormap_generic(::cuda::ptx::sem_release, ::cuda::ptx::scope_gpu);
}

const KernelEntry kPrepareGeneralGroups(prepare_general_groups, 0, Architecture::kSm90);

// Maps for prepare_general_groups to copy and patch. Nothing is read through them.
void encode_templates(const GemmParams& gemm, const Ring& ring, Maps& maps) {
  constexpr int32_t kExtent = 256;
  EncodedRows a = gemm.a;
  a.data = gemm.group_records;
  a.stride_bytes = a.format.code_bytes(kExtent);
  Weights b = gemm.b;
  b.data = gemm.group_records;
  b.row_stride = b.format.code_bytes(kExtent);
  b.expert_stride = kExtent * b.row_stride;
  maps.a = map_tokens(a, kExtent, kExtent, ring);
  maps.b[0] = maps.b[1] = map_weights(b, 2, kExtent, kExtent, ring);
}

bool has_c_map(const GemmOperands& operands) {
  const LinearOutput& output = operands.linear;
  return !operands.is_activated() && output.row_addresses == nullptr && output.part_addresses == nullptr;
}

bool has_zero_points(const GemmOperands& operands) {
  return operands.b.zero_points != nullptr || operands.up.zero_points != nullptr;
}

void encode_maps(const GemmOperands& operands, const Groups& groups, bool gathers, const Ring& ring, Maps& maps) {
  if (groups.k > 0) {
    const int32_t experts = groups.layout == GroupLayout::kPartitioned ? 1 : groups.num_groups;
    if (!gathers) maps.a = map_tokens(operands.a, groups.total_rows(), groups.k, ring);
    maps.b[0] = map_weights(operands.b, experts, groups.n, groups.k, ring);
    maps.b[1] = operands.has_up() ? map_weights(operands.up, experts, groups.n, groups.k, ring) : maps.b[0];
  }
  if (has_c_map(operands)) {
    const int64_t rows = groups.total_rows() + int64_t{groups.split_k - 1} * operands.linear.part_rows;
    maps.c = map_output(operands.linear.c, rows, groups.n);
  }
}

constexpr PerFormat<const Kernels*> kKernels([]<shunt_format kFormat>(FormatConstant<kFormat>) {
  // NOLINTNEXTLINE(clang-diagnostic-undefined-var-template): each format's own file defines it
  return &KernelsFor<kernel_format({kFormat})>::kKernels;
});

}  // namespace

void launch(Device& device, Stream stream, const GemmParams& params) {
  const GemmConfig& config = params.config;
  const Ring ring{params.b.format, config.tile_m};
  const Staging staging{bytes_of(params.linear.c.dtype)};
  Parameters parameters{.gemm = params,
                        .tiling = params.tiling(),
                        .stage_bytes = ring.stage_bytes(),
                        .scale_bytes = ring.scale_bytes(),
                        .scales_offset = config.pipeline_stages * ring.stage_bytes(),
                        .panels_offset = config.pipeline_stages * (ring.stage_bytes() + ring.scale_bytes()),
                        .a_box_rows = ring.a_box_rows(),
                        .a_span_bytes = ring.a_span_bytes(),
                        .staging = staging,
                        .chunk_rows = staging.tma_bm(),
                        .int4_stage_bytes = ring.panel_bytes_per_stage(),
                        .int4_panel_bytes = has_zero_points(params) || has_zero_points(params.extra.operands)
                                                ? Panel::kScaleBytesBesideZeroPoints
                                                : Panel::kScaleBytes};
  const CurrentDevice current(device.info().device);  // the driver encodes only with a current context
  if (params.groups.layout == GroupLayout::kGeneral) {
    constexpr int kThreads = 64;
    encode_templates(params, ring, parameters.maps[0]);
    launch_on(device, stream, kPrepareGeneralGroups,
              {.blocks = ceil_div(params.groups.num_groups, kThreads), .threads = kThreads}, parameters);
  } else {
    encode_maps(params, params.groups, params.gathers(), ring, parameters.maps[0]);
    parameters.has_c_map[0] = has_c_map(params);
  }
  if (const auto& [problem, operands] = params.extra; problem.m > 0) {
    encode_maps(operands, Groups::dense(problem.m, problem.n, problem.k), params.gathers(), ring, parameters.maps[1]);
    parameters.has_c_map[1] = has_c_map(operands);
  }
  const Kernels& kernels = *kKernels[params.b.format];
  launch_on(device, stream, params.is_activated() ? kernels.gated : kernels.linear,
            {.blocks = config.grid,
             .threads = kBlockThreads,
             .shared_bytes = Ring::kSharedBytes,
             .cluster = config.cta_group},
            parameters);
}

}  // namespace shunt::cuda::sm90
