// Reads the three building blocks through the C API.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/status.h"

namespace shunt::test {

using Scheduler = Handle<shunt_scheduler, shunt_scheduler_destroy>;

// Group, m, n, l, k_tile_count and group_changed.
using Item = std::array<int32_t, 6>;

// These set the description's struct_size.
shunt_partition_info partition_of(const shunt_partition_desc& desc, int32_t rank, int64_t thread = 0);
shunt_role_split_info role_of(const shunt_role_split_desc& desc, int32_t thread = 0);
int64_t count_tiles(const shunt_scheduler_desc& desc);
// Everything that one block does.
std::vector<Item> walk(const shunt_scheduler_desc& desc, int32_t block);

}  // namespace shunt::test
