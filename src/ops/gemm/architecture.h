// What the plans need to know of a GPU architecture's GEMM kernel. Each architecture fills in one of these.
#pragma once

#include <cstdint>

#include "capi.h"
#include "core/formats/formats.h"
#include "core/gemm/config.h"

namespace shunt {

// What the host knows of a launch. The groups' real sizes are on the device.
struct GemmShape {
  Format format;             // of B
  int32_t num_matrices = 1;  // [n, k] each, that multiply the same A: 2 for a gate and an up
  int64_t n = 0;
  int64_t k = 0;
  int64_t num_groups = 1;
  int64_t expected_rows = 0;  // of all groups together
  int64_t most_rows = 0;      // that one group is likely to have; more only take more tiles
  int32_t max_split_k = 1;
};

struct GemmArchitecture {
  int32_t general_group_bytes;  // of workspace, for each group of the general layout
  int32_t (*max_pipeline_stages)(Format weights, int32_t tile_m, int32_t shared_bytes);
  // Keeps each field of `override` that is not 0, and chooses the rest.
  GemmConfig (*choose_config)(const GemmShape& shape, const shunt_context_info& device,
                              const shunt_gemm_config& override);
};

}  // namespace shunt
