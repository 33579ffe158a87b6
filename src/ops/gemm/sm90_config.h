// Chooses how the GEMM kernel runs, from shapes and the card's properties.
#pragma once

#include <cstdint>
#include <string_view>

#include "capi.h"
#include "core/gemm/sm90_geometry.h"

namespace shunt {

// What the host knows of a launch. The groups' real sizes are on the device.
struct GemmShape {
  Format format;  // of B
  bool gated = false;
  int64_t n = 0;
  int64_t k = 0;
  int64_t num_groups = 1;
  int64_t expected_rows = 0;  // of all groups together
  int64_t most_rows = 0;      // that one group is likely to have; more only take more tiles
  int32_t max_split_k = 1;
};

// Reads a caller's override, which may be null, and refuses what the kernel or the card cannot do.
shunt_gemm_config checked_gemm_override(const shunt_gemm_config* config, Format format, int32_t max_split_k,
                                        std::string_view name);
void check_gemm_grid(const shunt_gemm_config& override, const shunt_context_info& device, std::string_view name);

GemmConfig choose_gemm_config(const GemmShape& shape, const shunt_context_info& device,
                              const shunt_gemm_config& override = {});

shunt_gemm_config to_public(const GemmConfig& config);

}  // namespace shunt
