// Checks a caller's GEMM configuration, and has the device's architecture choose the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ops/gemm/architecture.h"

namespace shunt {

// The most parts into which an override may split K, and the reason for a limit below kMaxSplitK.
struct SplitLimit {
  int32_t parts = kMaxSplitK;
  std::string_view reason;
};

// Reads a caller's override, which may be null. Sizes are queried with no device, so this allows what any card could,
// and check_gemm_fits refuses what one card cannot run.
shunt_gemm_config checked_gemm_override(const shunt_gemm_config* config, Format format, SplitLimit split,
                                        std::string_view name);
void check_gemm_fits(const shunt_gemm_config& override, Format format, const shunt_context_info& device,
                     std::string_view name);

// Enough for any architecture.
size_t general_workspace_bytes(int32_t num_groups);

GemmConfig choose_gemm_config(const GemmShape& shape, const shunt_context_info& device,
                              const shunt_gemm_config& override = {});

shunt_gemm_config to_public(const GemmConfig& config);

}  // namespace shunt
