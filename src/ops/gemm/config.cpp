#include "ops/gemm/config.h"

#include <algorithm>
#include <limits>

#include "core/base/arguments.h"
#include "core/device/code_path.h"
#include "ops/gemm/sm80_config.h"
#include "ops/gemm/sm90_config.h"

namespace shunt {
namespace {

const GemmArchitecture& gemm_of(const shunt_context_info& device) {
  switch (architecture_of(device)) {
    case Architecture::kSm80: return sm80::kGemmArchitecture;
    case Architecture::kSm90: return sm90::kGemmArchitecture;
  }
  __builtin_unreachable();
}

int32_t most_stages(const shunt_gemm_config& given, Format format, const GemmArchitecture& gemm, int32_t shared_bytes) {
  // Two always fit, since the portable path lowers its tiles until they do.
  return std::max(gemm.max_pipeline_stages(format, std::max(given.tile_m, kRowQuantum), shared_bytes), 2);
}

void check_stages(const shunt_gemm_config& given, int32_t most, std::string_view name) {
  if (given.pipeline_stages == 0) return;
  check_range(given.pipeline_stages, 2, most, text("{}.pipeline_stages", name),
              "loading and multiplying need one each, and no more of this format and tile_m fit in shared memory");
}

}  // namespace

shunt_gemm_config checked_gemm_override(const shunt_gemm_config* config, Format format, SplitLimit split,
                                        std::string_view name) {
  const shunt_gemm_config given = read_optional_struct(config, name);
  const auto field = [&](const char* field_name) { return text("{}.{}", name, field_name); };
  check_range(given.tile_m, 0, kMaxTileM, field("tile_m"));
  check_multiple(given.tile_m, kRowQuantum, field("tile_m"));
  check_range(given.cta_group, 0, 2, field("cta_group"));
  check_stages(given,
               std::max(most_stages(given, format, sm80::kGemmArchitecture, kHopperSharedBytes),
                        most_stages(given, format, sm90::kGemmArchitecture, kHopperSharedBytes)),
               name);
  check_range(given.split_k, 0, split.parts, field("split_k"), split.reason);
  check_range(given.band, 0, std::numeric_limits<int32_t>::max(), field("band"));
  check_range(given.grid, 0, kMaxGrid, field("grid"));
  check_multiple(given.grid, std::max(given.cta_group, 1), field("grid"),
                 "blocks are launched in clusters of cta_group");
  return given;
}

void check_gemm_fits(const shunt_gemm_config& override, Format format, const shunt_context_info& device,
                     std::string_view name) {
  check_stages(override, most_stages(override, format, gemm_of(device), device.shared_bytes), name);
  if (device.backend != SHUNT_BACKEND_CUDA) return;
  require(override.grid <= device.sm_budget, "{}.grid is {}, above the SM budget of {}", name, override.grid,
          device.sm_budget);
  require(override.cta_group <= device.sm_budget, "{}.cta_group is {}, above the SM budget of {}", name,
          override.cta_group, device.sm_budget);
}

size_t general_workspace_bytes(int32_t num_groups) {
  return static_cast<size_t>(num_groups) *
         std::max(sm80::kGemmArchitecture.general_group_bytes, sm90::kGemmArchitecture.general_group_bytes);
}

GemmConfig choose_gemm_config(const GemmShape& shape, const shunt_context_info& device,
                              const shunt_gemm_config& override) {
  return gemm_of(device).choose_config(shape, device, override);
}

shunt_gemm_config to_public(const GemmConfig& config) {
  return {.struct_size = sizeof(shunt_gemm_config),
          .tile_m = config.tile_m,
          .cta_group = config.cta_group,
          .pipeline_stages = config.pipeline_stages,
          .split_k = config.split_k,
          .band = config.band,
          .grid = config.grid};
}

}  // namespace shunt
